"""The HTTP API: decisions, receipts and idempotency keys."""
import json
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import pytest
import yaml

from harness import PENSTOCK, request, wait_for
from redis_fleet import section
from redis_servers import Cluster
from service_support import rule, service_file
from wire import Wire

PACED = rule("algorithm: leaky-bucket, rate: 1/300ms, capacity: 5")
SLOWLY_PACED = rule("algorithm: leaky-bucket, rate: 1/h, capacity: 5")
DESCRIPTION = Path(__file__).resolve().parents[2] / "docs" / "openapi.yaml"


def start_check(node, **body):
    text = json.dumps({"attributes": {"user": "u"}, **body})
    wire = node.keep(Wire(socket.create_connection(("127.0.0.1", node.api))))
    return wire.send(f"POST /v1/check HTTP/1.1\r\nHost: x\r\nContent-Length: {len(text)}\r\n\r\n{text}")


def test_each_verdict_has_its_status_and_its_figures(service):
    node = service(rule())
    allowed, denied, never = node.check(cost=2), node.check(cost=2), node.check(cost=4)
    assert allowed.json() == {"verdict": "allow", "rule": "limit", "wait": 0, "retry_after": None, "remaining": 1}
    assert (allowed.status, allowed.headers["RateLimit-Policy"]) == (200, '"limit";q=3;w=3600')
    assert (denied.status, denied.json()["verdict"]) == (429, "deny")
    assert 1100 < denied.json()["retry_after"] <= int(denied.headers["Retry-After"]) <= 1200
    assert (never.status, never.json()["verdict"], never.headers["Retry-After"]) == (429, "never", None)
    assert node.remaining() == 1


def test_a_request_that_no_rule_covers_is_allowed(service):
    assert service("rules: []").post("/v1/check", {}).json() == {
        "verdict": "allow", "rule": None, "wait": 0, "retry_after": None, "remaining": None}


def test_decimal_costs_are_exact(service):
    node = service(rule("algorithm: sliding-window, rate: 0.30/h, decimals: 2"))
    assert [node.check(cost=cost).status for cost in (0.1, "0.20", 0.01)] == [200, 200, 429]
    assert b'"remaining":0.00' in node.check(cost=0).body


def test_a_batch_is_answered_in_order_and_each_item_stands_alone(service):
    node = service(rule())
    answer = node.post("/v1/check", [{"attributes": {"user": 'a,"]}'}, "cost": cost} for cost in (2, 2, 0.5, 1)])
    assert answer.status == 200
    assert [item.get("verdict", item.get("status")) for item in answer.json()] == ["allow", "deny", 400, "allow"]
    assert node.post("/v1/check", " [ ] ").json() == []


@pytest.mark.parametrize("body, cause", [
    ('{"cost": -1}', "'cost' is negative"),
    ('{"cost": null}', "'cost' is null"),
    ('{"cost": 1, "cost": 2}', "given twice"),
    ('{"cost": 0.5}', "cost"),
    ('{"atributes": {"user": "u"}}', "'atributes.user' is not a field"),
    ('{"attributes": "u"}', "must be an object"),
    ('{"attributes": {"user": ["u", "v"]}}', "sent twice"),
    ('{"hold": 0}', "true or false"),
    ('{"attributes": {"user": "u"}', "cut short"),
    ('[{"attributes": {"user": "u"}}, {"cost": -1}]', "Item 2: 'cost'"),
    ('[{"attributes": {"user": "u"}},]', "Item 2"),
    ('[{"attributes": {"user": "u"}}', "]"),
    ("[" + "{}," * 1000 + "{}]", "1000 items"),
    (json.dumps({"attributes": {str(n): n for n in range(257)}}), "256 attributes"),
    (" ", "JSON body"),
], ids=range(15))
def test_bad_input_names_its_cause_and_charges_nothing(service, body, cause):
    node = service(rule())
    answer = node.post("/v1/check", body)
    assert answer.status == 400 and cause in answer.json()["detail"]
    assert node.remaining() == 3


def test_other_wrong_calls(service):
    node = service(rule())
    assert request(node.api, "/v1/check").status == 405
    assert request(node.api, "/v2/check").status == 404
    assert node.post("/v1/check", {}, Origin="https://elsewhere.example").status == 403
    assert node.post("/v1/check", "", Content_Length=str(2 ** 20 + 1)).status == 413


def test_a_wait_is_held_unless_the_caller_takes_it_on(service):
    node = service(PACED)
    started = time.monotonic()
    assert [node.check().json()["wait"] for _ in range(2)] == [0, 0]
    assert time.monotonic() - started >= 0.3
    node = service(SLOWLY_PACED)
    assert [round(node.check(hold=False).json()["wait"], -2) for _ in range(3)] == [0, 3600, 7200]


def test_a_caller_that_leaves_while_held_gets_its_place_back(service):
    node = service(SLOWLY_PACED)
    node.check()
    wire = start_check(node)
    wait_for(lambda: node.remaining() == 3)
    wire.close()
    wait_for(lambda: node.remaining() == 4)


@pytest.mark.threaded
def test_a_receipt_counts_once_whichever_worker_it_comes_to(service):
    node = service(rule("algorithm: fixed-window, rate: 100/h, align: first-request"), workers=4)
    receipts = [node.check(cost=5, receipt=True).json()["receipt"] for _ in range(16)]
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda receipt: node.end("refund", receipt), sorted(receipts[:12] * 2)))
    assert sorted(statuses) == [204] * 12 + [404] * 12
    assert node.remaining() == 80
    assert node.end("settle", receipts[12], cost=0.5) == 400
    assert [node.end("settle", receipts[12], cost=1), node.end("settle", receipts[13], cost=20)] == [204, 204]
    assert node.end("release", receipts[14]) == 204
    assert node.remaining() == 69


def test_settling_can_replace_the_attribute_that_a_rule_took_its_cost_from(service):
    node = service(rule("algorithm: sliding-window, rate: 100/h, cost: tokens"))
    receipt = node.post("/v1/check", {"attributes": {"user": "u", "tokens": 50}, "receipt": True}).json()["receipt"]
    assert node.end("settle", receipt, attributes={"tokens": 12}) == 204
    assert node.post("/v1/check", {"attributes": {"user": "u", "tokens": 1}}).json()["remaining"] == 87


def test_a_permit_comes_with_a_receipt_and_returns_when_that_ends_or_expires(service):
    node = service(rule("concurrency: 1"))
    receipt = node.check().json()["receipt"]
    assert node.check().status == 429
    assert node.end("release", receipt) == 204
    assert node.check().status == 200

    node = service(rule("concurrency: 1"), api="receipt_ttl: 200ms")
    receipt = node.check().json()["receipt"]
    wait_for(lambda: node.check().status == 200)
    assert node.end("release", receipt) == 404


def test_a_caller_that_leaves_the_queue_for_a_permit_does_not_take_it_along(service):
    node = service(rule("concurrency: 1, max_wait: 20s"), api="receipt_ttl: 1h")
    receipt = node.check().json()["receipt"]
    start_check(node).close()
    node.check("someone else")
    assert node.end("release", receipt) == 204
    assert node.check().status == 200


def test_reported_outcomes_open_a_breaker_and_earn_refunds(service):
    node = service("rules: [{name: backend, breaker: {failure_ratio: 0.5, min_calls: 4, window: 1h, open_for: 1h}}]")
    for outcome in ("success", 200, "failure", 502):
        assert node.end("report", node.check().json()["receipt"], outcome=outcome, duration=0.01) == 204
    refused = node.check()
    assert (refused.status, refused.json()["verdict"]) == (503, "unavailable")
    assert int(refused.headers["Retry-After"]) > 3500

    node = service(rule("algorithm: sliding-window, rate: 3/h, refund: [2xx]"))
    for outcome in (200, 401, 200):
        node.end("report", node.check().json()["receipt"], outcome=outcome)
    assert node.remaining() == 2


@pytest.mark.parametrize("shared", [False, True])
def test_details_give_what_is_left_under_every_rule(start_redis, service, shared):
    node = service(f"""{section(start_redis().url) if shared else ""}rules:
      - {{name: each, scope: local, algorithm: fixed-window, rate: 300/day, decimals: 2}}
      - {{name: month, key: [user], algorithm: sliding-window, rate: 200000/30day, decimals: 2}}
      - {{name: trial, mode: shadow, algorithm: fixed-window, rate: 1/day, decimals: 2}}
      - {{name: other, match: {{a: b}}, concurrency: 1}}""")
    assert "rules" not in node.check(cost="199.99").json()
    assert node.check(cost=200, details=True).json()["rules"] == [
        {"rule": "each", "verdict": "deny", "limit": 300, "remaining": 100.01},
        {"rule": "month", "verdict": "allow", "limit": 200000, "remaining": 199800.01},
        {"rule": "trial", "verdict": "never", "limit": 1, "remaining": 1, "shadow": True}]
    assert node.wire()("PENSTOCK.CHECK", "DETAILS", "0.01", "user", "u")[6] == [
        ["each", "allow", "300.00", "100.00", None], ["month", "allow", "200000.00", "199800.00", None],
        ["trial", "allow", "1.00", "0.99", "shadow"]]


@pytest.mark.parametrize("shared", [False, True])
def test_max_wait_can_only_shorten_a_wait(start_redis, service, shared):
    node = service(rule("algorithm: token-bucket, rate: 1/h, max_wait: 90min")
                   + (section(start_redis().url) if shared else ""))
    assert [node.check(max_wait=seconds).status for seconds in (0, 0, 0.5, 3000, -1)] == [200, 429, 429, 429, 400]
    assert node.wire()("PENSTOCK.CHECK", "MAXWAIT", 3000, 1, "user", "u")[0] == "deny"
    assert node.check(max_wait=4000, hold=False).json()["wait"] > 3500
    assert node.check(max_wait=9000, hold=False).status == 429


def test_a_repeat_gets_the_first_answer(service):
    node = service(rule())
    first = node.post("/v1/check", {"attributes": {"user": "u", "shop": "s"}, "receipt": True}, Idempotency_Key="k")
    node.check()
    repeat = node.post("/v1/check", {"attributes": {"shop": "s", "user": "u"}, "cost": 1, "idempotency_key": "k"})
    assert repeat.json() == first.json() and repeat.headers["Idempotent-Replayed"] == "true"
    assert node.check(idempotency_key="k", cost=2).status == 422
    assert node.remaining() == 1


def test_a_batch_can_be_repeated_and_a_key_expires(service):
    node = service(rule(), api="idempotency_ttl: 1h")
    answers = [node.post("/v1/check", [{"attributes": {"user": "u"}}] * 2, Idempotency_Key="k").json() for _ in "12"]
    assert answers[0] == answers[1] and node.remaining() == 1
    node = service(rule(), api="idempotency_ttl: 50ms")
    wait_for(lambda: node.check(idempotency_key="k").json()["remaining"] == 1)


def test_a_keyed_call_whose_caller_leaves_and_its_repeat_are_charged_once(service):
    node = service(SLOWLY_PACED)
    node.check()
    wire = start_check(node, idempotency_key="k")
    wait_for(lambda: node.remaining() == 3)
    wire.close()
    assert node.check(idempotency_key="k", hold=False).json()["wait"] > 3500
    assert node.remaining() == 3


def test_keys_beyond_their_memory_are_unavailable_and_not_charged(service):
    node = service(rule("algorithm: sliding-window, rate: 100000/h"), api="memory: 1MiB")
    batch = [{"attributes": {"user": "u"}}] * 1000
    verdicts = [item["verdict"] for n in range(14) for item in node.post("/v1/check", batch, Idempotency_Key=n).json()]
    assert set(verdicts) == {"allow", "unavailable"}
    assert node.remaining() == 100000 - verdicts.count("allow")


@pytest.mark.threaded
@pytest.mark.parametrize("topology", ["one node", "redis", "cluster"])
def test_calls_that_race_with_one_key_are_charged_once(start_redis, service, topology):
    urls = {"one node": list, "redis": lambda: [start_redis().url], "cluster": lambda: Cluster(start_redis).urls}
    urls = urls[topology]()
    text = rule("algorithm: token-bucket, rate: 100/day") + (section(urls) if urls else "")
    nodes = [service(text, workers=2) for _ in range(2 if urls else 1)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: nodes[n % len(nodes)].check(idempotency_key=str(n // 8), receipt=True).body,
                                range(160)))
    assert [len(set(answers[n:n + 8])) for n in range(0, 160, 8)] == [1] * 20
    assert nodes[0].remaining() == 80


def test_a_receipt_can_be_ended_on_another_node(start_redis, service):
    store = start_redis()
    first, second = (service(rule() + section(store.url)) for _ in "12")
    receipt = first.check(cost=2, receipt=True, idempotency_key="k").json()["receipt"]
    assert [second.end("settle", receipt, cost=1) for _ in "12"] == [204, 404]
    assert second.remaining() == 2
    assert first.end("refund", receipt) == 404
    assert all(store("PTTL", key) != -1 for key in store("KEYS", "*"))


def test_without_redis_a_keyed_call_is_unavailable(start_redis, service):
    store = start_redis()
    node = service(rule("algorithm: token-bucket, rate: 3/h, on_store_failure: allow") + section(store.url))
    store.kill()
    assert (node.check(idempotency_key="k").status, node.check().status) == (503, 200)


@pytest.mark.threaded
def test_receipts_keys_and_usage_outlast_a_reload(service):
    node = service(rule(), workers=2)
    first = node.check(cost=2, receipt=True, idempotency_key="k").json()
    other = "rules: [{name: other, match: {a: b}, concurrency: 1}, " + rule()[8:]
    node.server.rules_path.write_text(service_file(other, workers=2))
    node.server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded" in node.server.log())
    assert node.check(cost=2, idempotency_key="k").json() == first
    assert node.end("settle", first["receipt"], cost=1) == 204
    assert node.remaining() == 2


def test_stopping_answers_the_calls_that_are_held(service):
    node = service(rule("algorithm: leaky-bucket, rate: 1/s, capacity: 5"))
    node.check()
    wire = start_check(node)
    node.remaining()
    node.server.process.terminate()
    assert wire.message().status == 200
    wire.close()
    node.server.wait()


def test_the_token_guards_everything_but_health(service):
    node = service(rule(), "token: secret")
    for headers in ({}, {"Authorization": "Bearer secre"}, {"Authorization": "Bearer secretsecret"}):
        assert node.post("/v1/check", {}, **headers).status == 401
    assert node.post("/v1/check", {}, Authorization="bearer secret").status == 200
    assert node.post("/v1/check", {}, X_Penstock_Token="secret").status == 200
    assert [request(node.api, path).status for path in ("/healthz", "/v1/auth", "/v1/openapi.yaml")] == [200, 401, 401]


@pytest.mark.parametrize("name", ["api", "resp", "envoy"])
@pytest.mark.parametrize("more, status", [("", 2), (", token: ''", 2), (", token: secret", 0)])
def test_beyond_loopback_a_listener_needs_a_token(tmp_path, name, more, status):
    (tmp_path / "rules.yaml").write_text(f"{name}: {{listen: '0.0.0.0:8081'{more}}}")
    result = subprocess.run([PENSTOCK, "check", tmp_path / "rules.yaml"], capture_output=True, text=True)
    assert result.returncode == status and ("token" in result.stderr) == bool(status)


def test_the_server_does_what_its_description_says(service):
    node = service("""
        rules: [{name: limit, key: [user], algorithm: token-bucket, rate: 9/h},
                {name: full, match: {user: busy}, concurrency: 1}]""")
    assert request(node.api, "/v1/openapi.yaml").body == DESCRIPTION.read_bytes()
    description = yaml.safe_load(DESCRIPTION.read_text())
    resolver = jsonschema.RefResolver.from_schema(description)
    seen = set()

    def resolved(item):
        return resolver.resolve(item["$ref"])[1] if "$ref" in item else item

    def fits(value, media):
        return jsonschema.Draft202012Validator(media["schema"], resolver=resolver).is_valid(value)

    def call(path, body=None, **headers):
        (method, operation), = description["paths"][path].items()
        answer = node.post(path, body) if method == "post" else request(node.api, path, headers=headers)
        if method == "post":
            assert fits(body, resolved(operation["requestBody"])["content"]["application/json"]) == (
                answer.status != 400), body
        promised = resolved(operation["responses"][str(answer.status)])
        assert bool(answer.body) == ("content" in promised)
        assert all(answer.headers[name] for name, about in promised.get("headers", {}).items() if about.get("required"))
        if answer.body and "schema" in (media := promised["content"][answer.headers["Content-Type"]]):
            assert fits(answer.json(), media), answer.body
        seen.add((path, answer.status))
        return answer

    for body in ({"cost": 10}, {"cost": -1}, {"costs": 1}, [{"cost": 0.5}, {"hold": False}], {"idempotency_key": "k"},
                 {"idempotency_key": "k", "cost": "2"}, *[{"attributes": {"user": "busy"}}] * 2):
        call("/v1/check", body)
    for path, more in (("refund", {}), ("release", {}), ("settle", {"cost": 2}), ("report", {"outcome": 404})):
        receipt = call("/v1/check", {"attributes": {"user": path}, "receipt": True}).json()["receipt"]
        for body in ({"receipt": receipt, **more}, {"receipt": receipt, **more}, {"receipt": "x", **more},
                     {"receipt": receipt}, more):
            call(f"/v1/{path}", body)
    for path in ["/healthz", "/v1/openapi.yaml", *["/v1/auth", "/v1/auth/nginx", "/v1/auth/accel"] * 6]:
        call(path)
    assert {path for path, _ in seen} == set(description["paths"])
    assert {status for _, status in seen} == {200, 204, 400, 403, 404, 422, 429, 503}
