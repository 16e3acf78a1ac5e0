import json
import re
import shlex
from pathlib import Path

import pytest

from edge_support import Authority
from harness import free_port, wait_for
from operate_support import penstock, rule

TOKEN = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
DATA_PATHS = [("GET", "/v1/status"), ("GET", "/v1/history"), ("GET", "/v1/hot-keys/limit"), ("GET", "/metrics"),
              ("POST", "/v1/reload"), ("POST", "/v1/reset"), ("POST", "/v1/key"), ("POST", "/v1/explain"),
              ("POST", "/v1/overrides"), ("DELETE", "/v1/overrides/1")]


def test_a_key_can_be_looked_up_and_reset(store, node):
    server = node({**rule(rate="3/h", key=["param.item"], block_for="1h"), "match": {"path": "/buy/{item}"}}, **store)

    def look():
        return server.post("key", rule="limit", key=["Teapot"])["rules"][0]
    assert server.passing("/buy/teapot", 2) == 2
    assert [(look()["remaining"], look()["limit"]) for _ in range(2)] == [("1", "3/h")] * 2
    assert server.passing("/buy/teapot") == 1 and server.passing("/buy/cup", 3) == 3
    wait_for(lambda: look()["verdict"] == "deny")
    server.post("reset", rule="limit", key=["teapot"])
    wait_for(lambda: server.request("/buy/teapot").status == 200)
    assert [server.passing("/buy/teapot"), server.passing("/buy/cup")] == [2, 0]
    assert 'event=key_reset rule="limit" msg="the key teapot was reset from 127.0.0.1"' in server.log()


def test_looking_up_a_key_leaves_it_in_its_tier(node):
    server = node(rule(rate="unlimited", tier="query.plan", tiers={"free": "3/h"}))
    assert server.passing("/limit?user=a&plan=free", 2) == 2
    assert server.post("key", rule="limit", key=["a"])["rules"][0]["remaining"] == "1"
    assert server.post("key", rule="limit", key=["b"], tier="free")["rules"][0]["remaining"] == "3"
    assert server.passing("/limit?user=a&plan=free") == 1


def test_explain_gives_each_rules_reason_and_charges_nothing(store, node):
    server = node(rule(rate="100/day", cost="query.amount", decimals=2),
                  {**rule("trial", "1/h", mode="shadow"), "match": {"path": "/limit"}}, **store)

    def explain(amount):
        answer = server.post("explain", attributes={"path": f"/limit?user=a&amount={amount}"})
        return answer.get("rule"), [(each["verdict"], each.get("note")) for each in answer["rules"]], answer
    assert server.passing("/limit?user=a&amount=60", 1) == 1
    used_up = ("deny", "the key has used up its limit")
    for _ in range(2):
        refuser, reasons, answer = explain("40")
        assert (refuser, reasons, answer["rules"][0]["remaining"]) == (None, [("allow", None), used_up], "40.00")
    refuser, reasons, answer = explain("40.01")
    assert (refuser, reasons[0]) == ("limit", used_up) and answer["retry_after"] > 86000
    assert explain("101")[1][0] == ("never", "the cost is more than the limit ever allows")
    assert "query.amount is missing" in server.post("explain", 400, attributes={"path": "/limit"})["detail"]
    assert server.post("explain", attributes={"path": "/other"})["rules"] == []
    assert server.get("status")["requests"]["allow"] == 1 and server.passing("/limit?user=a&amount=40") == 1


@pytest.mark.parametrize("attribute, headers, value", [
    ("header.authorization", {"Authorization": "hunter2"}, "hunter2"),
    ("cookie.shop", {"Cookie": "shop=hunter2"}, "hunter2"),
    ("header.x-api-key", {"X-Api-Key": "hunter2"}, "hunter2"),
    ("header.x-client", {"X-Client": "hunter2"}, "hunter2"),
    ("header.x-user-hash", {"X-User-Hash": "hunter2"}, "hunter2"),
    ("header.x-user-id", {"X-User-Id": TOKEN}, TOKEN),
])
def test_keys_that_may_be_secrets_are_masked_everywhere(node, attribute, headers, value):
    server = node(rule(key=[attribute]))
    server.statuses(3, "/limit", headers=headers)
    hot = server.get("hot-keys/limit")
    answers = [hot, server.override("5/h", key=[value]), server.get("status"), server.metrics(), server.log(),
               server.post("key", rule="limit", key=[value]), server.post("reset", rule="limit", key=[value]),
               server.post("explain", attributes={"path": "/limit", attribute: value}), server.log()]
    assert value.lower()[-7:] not in json.dumps(answers).lower()
    assert hot["busiest"] == [{"key": answers[1]["key"], "masked": True, "count": 3}]


def test_a_key_is_shown_if_its_name_is_harmless_or_listed(node):
    server = node(rule(key=["header.x-tenant-id", "header.x-till"]),
                  admin={"listen": "127.0.0.1:0", "show_keys": "header.X-Till"})
    server.statuses(1, "/limit", headers={"X-Tenant-Id": "acme", "X-Till": "7"})
    assert server.get("hot-keys/limit")["busiest"] == [{"key": "acme,7", "masked": False, "count": 1}]


def test_hot_keys_are_text_whatever_their_bytes(node):
    server = node(rule())
    server.request("/limit?user=%ff%1b%00%22%e8%8c%b6")
    assert server.get("hot-keys/limit")["busiest"][0]["key"] == '\ufffd?\ufffd"茶'


@pytest.mark.parametrize("headers", [
    {"Origin": "https://shop.example"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"},
    {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"},
    {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
])
def test_another_website_gets_nothing(node, headers):
    server = node(rule())
    for method, path in DATA_PATHS + [("OPTIONS", "/v1/reset")]:
        response = server.admin(path, method, headers=headers)
        assert response.status == 403 and not [name for name in response.headers if "Access-Control" in name]
    assert server.admin("/healthz", headers=headers).status == 200


def test_a_token_guards_all_but_health_and_the_page_and_can_be_changed(node):
    server = node(rule(), admin={"listen": "127.0.0.1:0", "token": "first"})
    for headers in ({}, {"Authorization": "Bearer firs"}, {"Authorization": "Basic first"}):
        assert {server.admin(path, method, headers=headers).status for method, path in DATA_PATHS} == {401}
    assert [server.admin(path, headers={}).status for path in ("/healthz", "/", "/main.js")] == [200] * 3
    assert server.admin("/metrics", headers={"Authorization": "Bearer first", "Host": "limiter.example"}).status == 200
    server.write(admin={"listen": "127.0.0.1:0", "token": "second"})
    server.hang_up()
    results = [server.command("status", env={"PENSTOCK_ADMIN_TOKEN": token}) for token in ("first", "second")]
    assert [result.returncode for result in results] == [2, 0] and "PENSTOCK_ADMIN_TOKEN" in results[0].stderr


def test_beyond_loopback_the_listener_needs_a_token_or_certificates(tmp_path):
    (tmp_path / "rules.yaml").write_text("admin: {listen: '0.0.0.0:9090'}")
    result = penstock("check", tmp_path / "rules.yaml")
    assert result.returncode == 2 and "beyond loopback it needs a `token`" in result.stderr


def test_the_command_presents_a_client_certificate(node, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("127.0.0.1")
    (tmp_path / "operator").write_text("".join(path.read_text() for path in authority.issue("operator")))
    tls = {"certificate": str(certificate), "key": str(key), "client_ca": str(authority.path)}
    words = ["admin", "status", "--ca", authority.path,
             "--url", f"https://127.0.0.1:{node(admin={'listen': '127.0.0.1:0', 'tls': tls}).admin_port}"]
    assert [penstock(*words, *more).returncode for more in (["--cert", tmp_path / "operator"], [])] == [0, 1]


def test_bad_requests_say_what_is_wrong(node):
    server = node(rule())
    for path, method, body, status, message in [
        ("/v1/key", "POST", "{", 400, "not valid JSON"), ("/v1/key", "POST", "[]", 400, "object"),
        ("/v1/key", "POST", "[" * 60000, 400, "not valid JSON"), ("/v1/key", "POST", " " * 70000, 413, "64 KiB"),
        ("/v1/explain", "POST", '{"attributes": {"a": 1}}', 400, "a text for each name"),
        ("/v1/reload", "GET", None, 405, "use POST"), ("/v1/hot-keys/%ff%00", "GET", None, 404, "no rule"),
        ("/nothing", "GET", None, 404, "dashboard"),
    ]:
        response = server.admin(path, method, body)
        assert response.status == status and message in response.json()["detail"]


def test_the_command_refuses_wrong_calls_and_tells_of_a_server_that_is_away(node):
    server = node(rule())
    for words, message in [([], "needs an action"), (["stats"], "unknown action"), (["key"], "key takes RULE"),
                           (["override", "limit", "5/s"], "--for DURATION"), (["explain", "path"], "NAME=VALUE"),
                           (["status", "--for", "1h"], "--for does not go with status"),
                           (["reset", "limit"], "needs a text for query.user"), (["end", "1"], "no override")]:
        result = server.command(*words)
        assert (result.returncode, result.stdout) == (2, "") and message in result.stderr
    assert json.loads(server.command("status", "--json").stdout)["rules"][0]["name"] == "limit"
    for port in (free_port(), server.port):
        assert penstock("admin", "status", env={"PENSTOCK_ADMIN_URL": f"http://127.0.0.1:{port}"}).returncode == 1


def test_the_manuals_session_runs_as_it_is_written(node):
    """Times, ids and addresses differ from run to run."""
    def plain(text):
        return re.sub(r"\d{4}-\d\d-\d\d \S+|\d+\.\d{3} s|(?<=version )\w+", "", text).strip()

    manual = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    server = node({**rule("orders", "5/h", key=["header.x-user-id"]), "match": {"path": "/buy/*"}},
                  {"name": "payments", "match": {"path": "/pay"}, "breaker": {"failure_ratio": 0.5}})
    server.statuses(7, "/buy/teapot", headers={"X-User-Id": "u42"})
    server.statuses(2, "/buy/teapot", headers={"X-User-Id": "u7"})
    steps = re.search(r"```console\n(.*?)```", manual, re.DOTALL)[1].split("$ penstock admin ")[1:]
    assert len(steps) >= 8
    for step in steps:
        line, expected = step.split("\n", 1)
        result = server.command(*shlex.split(line))
        assert (result.returncode, plain(result.stdout)) == (0, plain(expected)), line
    assert re.search(r"orders +sliding-window +5/h +7 +0 +2\n.*breaker forced open", server.command("status").stdout)


def test_memory_goes_back_when_a_flood_has_ended(node):
    server = node(rule(rate="5000/h", slots=4000))

    def table_bytes():
        return server.metrics()['penstock_key_memory_bytes{rule="limit"}']
    assert all(server.request(f"/limit?user={user}").status == 200 for user in range(200))
    assert table_bytes() > 12e6
    server.reload(rule(rate="5000/10ms", slots=4000))
    wait_for(lambda: table_bytes() < 3e6, "the table to shrink")
