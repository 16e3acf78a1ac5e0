"""Envoy's rate limit service, through gRPC's own client library and grpcurl."""
import json
import shutil
import socket
import subprocess
import time
from pathlib import Path

import grpc
import pytest

from edge_support import Authority
from harness import PATIENCE, wait_for
from redis_fleet import section
from service_support import (OK, OVER_LIMIT, SHOULD_RATE_LIMIT, RateLimitResponse, descriptor, field,
                             rate_limit_request, rule)

HEALTH = "/grpc.health.v1.Health/Check"
MINUTE, HOUR, YEAR = 2, 3, 6
TEN = rule("algorithm: sliding-window, rate: 10/h")
USER = descriptor(user="u")


@pytest.fixture(params=["local", "shared"])
def store(request, start_redis):
    return section(start_redis().url) if request.param == "shared" else ""


def failure(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code().name


def test_a_descriptor_that_no_rule_covers_is_ok_byte_for_byte(service):
    assert service("").method()(bytes.fromhex("0a0164 1208 0a06 0a016b 120176")) == bytes.fromhex("0801 1202 0801")


def test_a_status_has_the_limit_and_a_refusal_has_a_retry_time(service):
    node = service(TEN)
    status, = node.ask(USER, hits=10).statuses
    assert (status.code, status.limit, status.remaining) == (OK, (10, HOUR, "limit"), 0) and status.reset > 3500
    refused = node.ask(USER)
    assert refused.code == refused.statuses[0].code == OVER_LIMIT
    assert 3500 < int(refused.headers["retry-after"]) == refused.statuses[0].reset
    assert service(rule("algorithm: token-bucket, rate: 7/3s")).ask(USER).statuses[0].limit[:2] == (140, MINUTE)


def test_costs_looks_and_refunds(store, service):
    node = service(TEN + store)
    for asked, request_hits, expected in [({}, 0, 9), ({}, 2, 7), ({"hits": 3}, 2, 4), ({"hits": 0}, 2, 4),
                                          ({"hits": 2, "refund": True}, None, 6), ({"refund": True}, 99, 10)]:
        status, = node.ask(descriptor(user="u", **asked), hits=request_hits).statuses
        assert (status.code, status.remaining) == (OK, expected)


def test_a_refusal_charges_none_of_the_descriptors(store, service):
    node = service(TEN + store)
    others = [descriptor(user="other", hits=4), descriptor(plan="free", limit=(5, YEAR))]
    refused = node.ask(*others, descriptor(user="u", hits=11))
    assert refused.code == OVER_LIMIT
    assert [(status.code, status.remaining) for status in refused.statuses] == [(OK, 10), (OK, 5), (OVER_LIMIT, 10)]
    assert [status.remaining for status in node.ask(*others).statuses] == [6, 4]


def test_an_override_takes_the_place_of_the_rules(store, service):
    node = service(rule("algorithm: fixed-window, rate: 0/s") + store)

    def ask(count, domain="shop", **more):
        status, = node.ask(descriptor(user="u", limit=(count, YEAR), **more), domain=domain).statuses
        assert status.limit[:2] == (count, YEAR)
        return status.code, status.remaining
    assert [ask(2), ask(2), ask(2), ask(2, "other")] == [(OK, 1), (OK, 0), (OVER_LIMIT, 0), (OK, 1)]
    assert [ask(5), ask(5, refund=True), ask(0)] == [(OK, 2), (OK, 3), (OVER_LIMIT, 0)]


def test_charge_refused_records_a_cost_that_was_spent_already(store, service):
    node = service(TEN + store, envoy="charge_refused: true")
    for limit in (None, (10, YEAR)):
        assert [node.ask(descriptor(user="u", hits=7, limit=limit)).code for _ in "12"] == [OK, OVER_LIMIT]
        assert node.ask(descriptor(user="u", limit=limit)).code == OVER_LIMIT


def test_what_rules_see_of_a_descriptor(service):
    node = service("""
        rules:
          - {name: shape, algorithm: fixed-window, rate: 1/h,
             match: {envoy.domain: shop, envoy.keys: "generic_key,generic_key", generic_key: a, generic_key.2: b}}
          - {name: network, match: {ip: 192.0.2.0/24}, algorithm: fixed-window, rate: 2/h}
          - {name: trial, match: {plan: "*"}, algorithm: fixed-window, rate: 0/h, mode: shadow}""")
    statuses = node.ask(descriptor(("generic_key", "a"), ("generic_key", "b")), descriptor(remote_address="192.0.2.7"),
                        descriptor(plan="free"), descriptor(("generic_key", "b"), ("generic_key", "a"))).statuses
    assert [status.limit and status.limit[2] for status in statuses] == ["shape", "network", "trial", None]
    assert (statuses[2].code, statuses[2].shadow_over_limit) == (OK, True)


def test_a_descriptor_that_the_rules_object_to_does_not_pass(service):
    node = service(rule("algorithm: token-bucket, rate: 3/h, cost: amount"))
    assert node.ask(descriptor(user="u", amount="-1")).code == OVER_LIMIT
    assert "amount is negative" in node.server.log()


def test_a_wait_is_held_unless_it_would_outlast_the_callers_deadline(service):
    node = service(rule("algorithm: leaky-bucket, rate: 1/300ms, capacity: 5"))
    started = time.monotonic()
    assert [node.ask(USER).code for _ in "12"] == [OK, OK] and time.monotonic() - started >= 0.3
    node = service(rule("algorithm: leaky-bucket, rate: 1/h, capacity: 5"))
    assert [node.ask(USER).code for _ in "12"] == [OK, OVER_LIMIT]
    assert node.remaining() == 4


@pytest.mark.threaded
def test_many_calls_at_once_on_one_connection(store, service):
    method = service(rule("algorithm: sliding-window, rate: 500/h") + store, workers=2).method()
    calls = [method.future(rate_limit_request(descriptor(user="u", pad="x" * (n % 7 * 5000))), PATIENCE)
             for n in range(1200)]
    assert [RateLimitResponse(call.result()).code for call in calls].count(OK) == 500


def test_wrong_calls_get_grpcs_own_errors(service):
    node = service(TEN)
    assert failure(node.ask) == failure(node.ask, USER, domain="") == failure(node.ask, b"") == "INVALID_ARGUMENT"
    assert failure(node.ask, USER, descriptor(user="u", limit=(1, 99))) == "INVALID_ARGUMENT"
    assert failure(node.ask, descriptor(user="x" * 300000)) == "RESOURCE_EXHAUSTED"
    assert failure(node.method(), b"\xff") == "INTERNAL"
    assert failure(node.method("/other/Method"), b"") == "UNIMPLEMENTED"
    assert failure(node.method(), rate_limit_request(descriptor(user="u" * 999)),
                   compression=grpc.Compression.Gzip) == "UNIMPLEMENTED"
    assert RateLimitResponse(node.method()(rate_limit_request(USER) + field(99, "new"))).statuses[0].remaining == 9


def test_the_token_guards_everything_but_health(service):
    node = service(TEN, "token: secret")
    assert failure(node.ask, USER) == failure(node.ask, USER, metadata=[("authorization", "x")]) == "UNAUTHENTICATED"
    assert node.ask(USER, metadata=[("authorization", "Bearer secret")]).statuses[0].remaining == 9
    assert node.method(HEALTH)(b"") == node.method(HEALTH)(field(1, "ratelimit")) == field(1, 1)
    assert failure(node.method(HEALTH), field(1, "other")) == "NOT_FOUND"


def test_a_connection_that_never_shows_the_token_is_told_to_go_away(service):
    node = service(TEN, envoy="token: secret, timeouts: {client: 100ms}")
    with socket.create_connection(("127.0.0.1", node.envoy), PATIENCE) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes.fromhex("000000 04 00 00000000"))
        assert connection.makefile("rb").read().endswith(bytes.fromhex("000008 07 00 00000000 00000000 00000000"))


def test_tls(service, tmp_path):
    authority = Authority(tmp_path)
    node = service(TEN, envoy="tls: {{certificate: {}, key: {}}}".format(*authority.issue("127.0.0.1")))
    node.channel = node.keep(grpc.secure_channel(f"127.0.0.1:{node.envoy}", grpc.ssl_channel_credentials(
        authority.path.read_bytes()), [("grpc.enable_http_proxy", 0)]))
    assert node.ask(USER).code == OK


def test_stopping_answers_the_calls_that_are_held(service):
    node = service(rule("algorithm: leaky-bucket, rate: 1/2s, capacity: 5"))
    node.ask(USER)
    held = node.method().future(rate_limit_request(USER), PATIENCE)
    wait_for(lambda: node.remaining() == 3 or held.done())
    node.server.process.terminate()
    assert RateLimitResponse(held.result()).code == OK
    node.server.wait()
    assert "timeouts.drain" not in node.server.log()


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH, and Debian does not have it")
def test_grpcurl(service):
    node = service(TEN)

    def call(proto, method, message):
        folder = Path(__file__).resolve().parents[2] / "src/server/service/envoy"
        return json.loads(subprocess.run(
            ["grpcurl", "-plaintext", "-import-path", folder, "-proto", proto, "-d", json.dumps(message),
             f"127.0.0.1:{node.envoy}", method[1:]], stdout=subprocess.PIPE, timeout=PATIENCE, check=True).stdout)
    asked = {"domain": "shop", "descriptors": [{"entries": [{"key": "user", "value": "u"}], "hits_addend": 6}]}
    first, second = (call("rate_limit.proto", SHOULD_RATE_LIMIT, asked) for _ in "12")
    assert first["statuses"][0]["currentLimit"] == {"requestsPerUnit": 10, "unit": "HOUR", "name": "limit"}
    assert (first["overallCode"], second["overallCode"]) == ("OK", "OVER_LIMIT")
    assert call("health.proto", HEALTH, {}) == {"status": "SERVING"}
