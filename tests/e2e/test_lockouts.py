"""Lockouts that count failures, through the gateway and the decision service, alone and in a fleet."""
import time

import pytest

from guard_support import one_rule
from harness import wait_for
from redis_fleet import section
from redis_servers import Cluster
from service_support import rule

LOGIN = "key: header.user, exact_key: false, algorithm: sliding-window, block_for: 1h"


@pytest.fixture(params=["local", "redis"])
def nodes(request, start_redis, gateway, backend):
    """Two gateways on one Redis, or one gateway twice."""
    def start(settings):
        rules = one_rule(f"{LOGIN}, {settings}")
        if request.param == "local":
            return [gateway(backend.url, rules)] * 2
        shared = section(start_redis().url, "10s") + rules
        return [gateway(backend.url, shared) for _ in range(2)]
    return start


def log_in(node, user, status):
    return node.request(headers={"User": user, "X-Status": str(status)})


def wait_for_lockout(node, user):
    wait_for(lambda: 3500 < int(log_in(node, user, 401).headers["Retry-After"]) <= 3600, "the lockout")


def test_correct_logins_at_once_lock_nobody_out(nodes, backend, connect):
    first, second = nodes("rate: 3/15min, refund: 2xx")
    held = [connect(first).get("/hold", "User: ann") for _ in range(3)]
    wait_for(lambda: backend.inside == 3, "the backend")
    for node in first, second:
        refusal = log_in(node, "ann", 200)
        assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
    backend.let_go.set()
    assert [wire.message().status for wire in held] == [200] * 3
    wait_for(lambda: log_in(second, "ann", 200).status == 200, "the refunds", patience=0.9)


def test_the_last_failure_locks_every_spelling_out_though_nothing_was_refused(nodes):
    first, second = nodes("rate: 3/2s, refund: 2xx")
    assert [log_in(node, user, 401).status
            for node, user in [(first, "eve"), (second, "Eve"), (first, "EVE")]] == [401] * 3
    time.sleep(2.1)
    for node in first, second:
        wait_for_lockout(node, "eVe")
    assert log_in(second, "ann", 200).status == 200


def test_a_success_clears_the_failures_under_reset_on(nodes):
    first, second = nodes("rate: 3/15min, reset_on: 2xx")
    statuses = [401, 401, 200, 401, 401, 200, 401, 401, 401]
    assert [log_in(first, "eve", status).status for status in statuses] == statuses
    wait_for_lockout(second, "eve")


@pytest.mark.parametrize("topology", ["one node", "redis", "cluster"])
def test_outcomes_reported_to_another_node_lock_a_key_out(topology, start_redis, service):
    rules = rule("algorithm: sliding-window, rate: 3/15min, refund: 2xx, block_for: 1h")
    if topology != "one node":
        rules += section(Cluster(start_redis).urls if topology == "cluster" else start_redis().url)
    first = service(rules)
    second = first if topology == "one node" else service(rules)

    def three_at_once():
        receipts = [first.check("eve", receipt=True).json()["receipt"] for _ in range(3)]
        assert second.check("eve").json()["retry_after"] == 1
        return receipts

    for receipt in three_at_once():
        assert second.end("report", receipt, outcome=200) == 204
    receipts, wire = three_at_once(), second.wire()
    for receipt in receipts[:2] * 2:
        wire("PENSTOCK.REPORT", receipt, 401)
    assert first.check("eve").json()["retry_after"] == 1, "a report that is sent again is no second failure"
    assert wire("PENSTOCK.REPORT", receipts[2], 401) == 1
    wait_for(lambda: first.check("eve").json()["retry_after"] > 3500, "the lockout")


def test_what_a_spelling_used_in_redis_counts_once_the_key_is_folded(start_redis, service):
    redis, limit = section(start_redis().url), "algorithm: sliding-window, rate: 5/day"
    assert service(rule(limit) + redis).check("ACC-7", cost=4).status == 200
    node = service(rule(f"{limit}, exact_key: false") + redis)
    assert [node.check("ACC-7").status for _ in range(2)] == [200, 429]
