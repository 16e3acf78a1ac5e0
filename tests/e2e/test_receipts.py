"""Receipts and idempotency keys across nodes, restarts and failures of Redis."""
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for
from redis_fleet import Proxy, section
from redis_servers import Cluster
from service_support import rule

DAILY = rule("algorithm: sliding-window, rate: 50000/day, decimals: 2")
# The keys differ, so in a Cluster a request's charges are in several slots.
THREE_KEYS = "rules: " + json.dumps([{"name": name, "key": [name], "algorithm": algorithm, "rate": "1000/month"}
                                     for name, algorithm in [("user", "sliding-window"), ("card", "fixed-window"),
                                                             ("shop", "sliding-window")]]) + "\n"


@pytest.fixture
def redis_section(start_redis, topology):
    return {"one node": lambda: "", "redis": lambda: section(start_redis().url),
            "cluster": lambda: section(Cluster(start_redis).urls)}[topology]()


def pay(node, **more):
    return node.post("/v1/check", {"attributes": {"user": "u", "card": "c", "shop": "s"}, **more}).json()


def left(node):
    return [detail["remaining"] for detail in pay(node, cost=0, details=True)["rules"]]


def until_known(node, how, receipt):
    return wait_for(lambda: (status := node.end(how, receipt)) != 503 and status, "an answer other than 503")


@pytest.mark.parametrize("topology", ["one node", "redis", "cluster"])
def test_a_refunded_key_is_decided_afresh_on_any_node(redis_section, service):
    nodes = [service(DAILY + redis_section, workers=2) for _ in range(2 if redis_section else 1)]
    for _ in range(3):
        first = nodes[0].check(cost="50000.00", receipt=True, idempotency_key="k")
        assert first.status == 200 and "Idempotent-Replayed" not in first.headers
        assert nodes[-1].check(cost=50000, idempotency_key="k").json() == first.json()
        assert nodes[-1].check(cost="0.01").status == 429
        assert nodes[-1].end("refund", first.json()["receipt"]) == 204
    assert nodes[0].remaining() == 50000


@pytest.mark.threaded
@pytest.mark.parametrize("topology", ["redis", "cluster"])
def test_endings_that_race_are_made_once_after_the_issuer_has_gone(redis_section, service):
    issuer, *others = (service(THREE_KEYS + redis_section, workers=2) for _ in "123")
    receipts = [pay(issuer, cost=10, receipt=True)["receipt"] for _ in range(70)]
    issuer.server.kill()
    endings = [(node, how, receipt) for receipt in receipts for node in others for how in ("refund", "release")]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda ending: ending[0].end(*ending[1:]), endings))
    assert [sorted(statuses[n:n + 4]) for n in range(0, 280, 4)] == [[204, 404, 404, 404]] * 70
    released = sum(how == "release" and status == 204 for (_, how, _), status in zip(endings, statuses))
    assert left(others[0]) == [1000 - 10 * released] * 3


def test_an_ending_that_reached_only_some_slots_is_completed_by_the_next_attempt(start_redis, service):
    cluster = Cluster(start_redis)
    node = service(THREE_KEYS + section(cluster.urls))
    kept = pay(node, cost=500)
    receipts = [pay(node, cost=10, receipt=True)["receipt"] for _ in cluster.primaries]
    assert kept["verdict"] == "allow"
    statuses = []
    for primary, receipt in zip(cluster.primaries, receipts):
        primary("CONFIG", "SET", "min-replicas-to-write", 1)
        statuses.append(node.end("refund", receipt))
        primary("CONFIG", "SET", "min-replicas-to-write", 0)
        assert until_known(node, "refund", receipt) == (204 if statuses[-1] == 503 else 404)
    assert statuses.count(503) >= 2
    assert left(node) == [500] * 3


@pytest.mark.parametrize("topology", ["one node", "redis"])
@pytest.mark.parametrize("stop", ["stop", "kill"])
def test_a_receipt_is_ended_once_across_restarts(redis_section, service, stop):
    text = DAILY + "state_file: kept.state\n" + redis_section
    node = service(text)
    receipts = [node.check(cost=100, receipt=True, idempotency_key=str(n)).json()["receipt"] for n in range(3)]
    for ended in (1, 2):
        assert node.end("refund", receipts[ended]) == 204
        getattr(node.server, stop)()
        node = service(text)
        assert node.end("refund", receipts[ended]) == 404
        assert node.remaining() == 49700 + 100 * ended
    assert node.check(cost=100, idempotency_key="0").json()["receipt"] == receipts[0]
    assert "Idempotent-Replayed" not in node.check(cost=100, idempotency_key="1").headers


def test_permits_and_local_charges_are_ended_where_they_are_kept(start_redis, service):
    text = section(start_redis().url) + """rules:
      - {name: pool, match: {job: x}, concurrency: 1}
      - {name: local, key: [user], scope: local, algorithm: sliding-window, rate: 5/day}\n"""
    issuer, other = service(text + "state_file: kept.state", workers=2), service(text)
    job = {"attributes": {"user": "u", "job": "x"}}
    receipt = issuer.post("/v1/check", job).json()["receipt"]
    assert [node.end("refund", receipt) for node in (other, other, issuer)] == [204, 404, 404]
    assert issuer.remaining() == 5
    assert issuer.post("/v1/check", job).status == 200

    receipt = issuer.check(cost=3, receipt=True).json()["receipt"]
    issuer.server.stop()
    assert other.end("refund", receipt) == 503
    issuer = service(text + "state_file: kept.state")
    until_known(other, "refund", receipt)
    assert issuer.remaining() == 4


def test_an_ending_is_not_known_while_redis_is_silent_and_is_then_made_once(start_redis, service):
    store = start_redis()
    node = service(DAILY + section(store.url, timeout="300ms"))
    receipts = [wait_for(lambda: node.check(cost=100, receipt=True).json().get("receipt")) for _ in "123"]
    with store.frozen():
        assert node.end("refund", receipts[0]) == 503
        assert node.wire()("PENSTOCK.REFUND", receipts[1]).startswith("-UNAVAILABLE")
        assert node.end("refund", "invented") == 404
    assert {until_known(node, "refund", receipt) for receipt in receipts[:2]} <= {204, 404}
    assert wait_for(node.remaining) == 49900


def recovered(node):
    return wait_for(lambda: None not in (amounts := left(node)) and amounts, "the recovery")


@pytest.mark.parametrize("topology", ["redis", "cluster"])
def test_a_loss_in_redis_forgets_no_ending_and_no_key(start_redis, service, topology):
    servers = Cluster(start_redis).primaries if topology == "cluster" else [start_redis()]
    first, second = (service(THREE_KEYS + section([server.url for server in servers])) for _ in "12")
    answers = first.post("/v1/check", [{"attributes": {"user": "u", "card": "c", "shop": "s"}, "receipt": True,
                                        "idempotency_key": str(n)} for n in range(600)]).json()
    assert second.end("refund", answers[0]["receipt"]) == second.end("release", answers[1]["receipt"]) == 204
    for server in servers:
        server.kill()
        server.start()
    assert [until_known(first, "refund", answer["receipt"]) for answer in answers[:3]] == [404, 404, 204]
    assert recovered(second) == [402] * 3
    assert [pay(second, idempotency_key=str(n)) for n in range(3, 600, 20)] == answers[3::20]
    assert pay(second, idempotency_key="0")["remaining"] == 401


def test_a_refund_is_not_made_again_after_its_node_and_redis_are_lost(start_redis, service):
    store = start_redis()
    stays, goes = (service(THREE_KEYS + section(store.url, recovery_timeout="2s")) for _ in "12")
    receipt = pay(stays, cost=100, receipt=True)["receipt"]
    assert goes.end("refund", receipt) == 204
    assert pay(stays, cost=300)["remaining"] == 700
    time.sleep(1)  # the other nodes hear of a refund within half of that
    goes.server.kill()
    store("FLUSHALL")
    assert until_known(stays, "refund", receipt) == 404
    assert recovered(stays) == [700] * 3


@pytest.mark.parametrize("crash", [False, True])
def test_a_refund_whose_answer_is_lost_is_not_made_again_after_a_loss(start_redis, service, tmp_path, crash):
    store = start_redis()
    proxy = Proxy(store.port)
    text = THREE_KEYS + section(proxy.url) + f"state_file: {tmp_path}/refunding\n"
    other, refunding = service(THREE_KEYS + section(store.url)), service(text)
    receipts = [pay(other, cost=100, receipt=True)["receipt"] for _ in "12"]
    assert refunding.end("refund", pay(other, receipt=True)["receipt"]) == 204  # which loads the script
    time.sleep(0.7)  # until each node has heard of the other
    proxy.armed = True
    assert refunding.end("refund", receipts[0]) == 503
    if crash:
        refunding.server.kill()
    assert pay(other, cost=300)["remaining"] == 600  # its copies now include the refund
    store("FLUSHALL")
    if crash:
        service(text)
    assert [until_known(other, "refund", receipt) for receipt in receipts] == [404, 204]
    assert recovered(other) == [700] * 3
    proxy.listener.shutdown(socket.SHUT_RDWR)


def test_a_refund_that_a_loss_has_stopped_is_made_by_the_next_attempt(start_redis, service):
    store = start_redis()
    node = service(THREE_KEYS + section(store.url))
    receipt = pay(node, cost=100, receipt=True)["receipt"]
    store("FLUSHALL")
    assert until_known(node, "refund", receipt) == 204
    assert recovered(node) == [1000] * 3


def test_a_receipt_holds_only_keys_of_a_sensible_length(service):
    node = service(DAILY)
    assert len(node.check("ada@example.com", receipt=True).json()["receipt"]) < 250
    assert node.end("refund", node.check("k" * 2500, receipt=True).json()["receipt"]) == 204
    refused = node.check("k" * 4000, receipt=True)
    assert refused.status == 400 and "too long" in refused.json()["detail"]
    assert node.remaining("k" * 4000) == 50000
