import time

import pytest

from harness import wait_for
from operate_support import rule


def test_an_override_outlives_reloads_and_restarts_until_it_is_ended(node):
    server = node(rule(rate="2/h"))
    assert server.passing("/limit?user=a") == 2
    override = server.override("5/h")
    assert server.passing("/limit?user=a", 1) == 1
    server.reload(rule("new"), rule(rate="1/h"))
    assert server.passing("/limit?user=a", 1) == 1
    assert server.restart().passing("/limit?user=a") == 1
    assert [each["id"] for each in server.get("status")["overrides"]] == [override["id"]]
    assert server.admin(f"/v1/overrides/{override['id']}", "DELETE").status == 200
    assert server.admin(f"/v1/overrides/{override['id']}", "DELETE").status == 404
    assert [server.passing("/limit?user=a"), server.passing("/limit?user=b")] == [0, 1]
    assert 'event=override_started rule="limit"' in server.log() and "event=override_ended" in server.log()
    assert server.restart().get("status")["overrides"] == []


def test_an_override_ends_by_itself_also_while_the_server_is_stopped(node):
    server = node(rule(), rule("other"))
    until = server.override("0/s", "1s")["until"]
    wait_for(lambda: server.limit_of() == "2/h")
    assert time.time() >= until and "event=override_ended" in server.log()
    server.override("0/s", "1s", rule="other")
    server.stop()
    time.sleep(1)
    assert server.start().passing("/other") == 2


def test_an_override_of_one_key_covers_its_spellings_and_beats_the_files(node):
    server = node(rule(overrides={"sku-*": "1/h"}), rule("pair", key=["query.user", "ip"]))
    server.override("9/h", key=["SKU-42"])
    server.override("4/h", key=[" sku-42"])
    server.override("3/h", rule="pair", key=["a", "::ffff:127.0.0.1"])
    assert [(each["key"], each["limit"]) for each in server.get("status")["overrides"]] == [
        ("sku-42", "4/h"), ("a,127.0.0.1", "3/h")]
    paths = ["limit?user=Sku-42", "limit?user=sku-7", "limit?user=b", "pair?user=a", "pair?user=b"]
    assert [server.passing(f"/{path}") for path in paths] == [4, 1, 2, 3, 2]


def test_concurrency_can_be_overridden_and_a_breaker_forced(node):
    server = node({"name": "permits", "match": {"path": "/permits"}, "concurrency": 5},
                  {"name": "pay", "match": {"path": "/pay"}, "breaker": {"failure_ratio": 0.5}})
    overrides = [server.override("0", rule="permits"), server.override(rule="pay", breaker="open")]
    server.restart()
    assert server.statuses(1, "/permits") + server.statuses(1, "/pay") == [429, 503]
    for override in overrides:
        server.admin(f"/v1/overrides/{override['id']}", "DELETE")
    assert server.statuses(1, "/permits") + server.statuses(1, "/pay") == [200, 200]


def test_an_override_whose_rule_is_gone_waits_for_its_return(node):
    server = node(rule())
    server.override("5/h")
    server.reload(rule("other"))
    assert server.get("status")["overrides"][0]["problem"] == "there is no rule named `limit`"
    server.reload(rule())
    assert server.passing("/limit") == 5


@pytest.mark.parametrize("fields, status, message", [
    ({"limit": "fast"}, 400, 'rate: "fast"'),
    ({"limit": "${HOME}/s"}, 400, '"${HOME}/s"'),
    ({"limit": "5/s", "capacity": "9"}, 400, "`capacity` is only for"),
    ({"limit": "5/s", "for": "10"}, 400, 'for: "10"'),
    ({"limit": "5/s", "for": "1year"}, 400, "31 days"),
    ({"limit": "5/s", "key": ["a", "b"]}, 400, "has 1 value, not 2"),
    ({"limit": "5/s", "key": "a"}, 400, "needs a text for query.user"),
    ({"limit": "5/s", "key": ["a" * 20000]}, 400, "too long"),
    ({"limit": "5/s", "rule": "limt"}, 404, "the nearest is `limit`"),
    ({"limit": "5/s", "keys": ["a"]}, 400, "keys"),
    ({"breaker": "open"}, 400, "has no breaker"),
    ({}, 400, "needs a `limit`"),
])
def test_a_bad_override_changes_nothing(node, fields, status, message):
    server = node(rule())
    assert message in server.post("overrides", status, **{"rule": "limit", "for": "1h", **fields})["detail"]
    assert server.get("status")["overrides"] == []


@pytest.fixture
def nodes(one_redis, node):
    def start(count, **sections):
        return [node(rule(), rule("own", scope="local"), redis={"url": one_redis.url, "timeout": "10s"}, **sections)
                for _ in range(count)]
    return start


@pytest.mark.threaded
def test_an_override_reaches_every_node_and_one_that_starts_later(one_redis, nodes):
    first, second = nodes(2, state_file="none")
    override = first.override("5/h")
    second.override("3/h", rule="own", key=["a"])
    wait_for(lambda: len(first.get("status")["overrides"]) == len(second.get("status")["overrides"]) == 2)
    late, = nodes(1, state_file="none")
    assert [late.passing("/limit", 3), second.passing("/limit"), first.passing("/own?user=a")] == [3, 2, 3]
    late.admin(f"/v1/overrides/{override['id']}", "DELETE")
    wait_for(lambda: first.limit_of() == second.limit_of() == "2/h")
    assert all(f"event=override_{event}" in each.log() for event in ("started", "ended") for each in (first, second))
    wait_for(lambda: one_redis("ZCARD", "penstock:{fleet}overrides") == 2, "what was replaced to be taken off")
    assert all(one_redis("PTTL", key) > 0 for key in one_redis("KEYS", "*"))


def stored_anywhere(text, redis, *servers):
    board = repr(redis("ZRANGE", "penstock:{fleet}overrides", 0, -1))
    return text in board or any(text.encode() in server.state_path().read_bytes() for server in servers)


def test_an_override_of_a_secret_key_holds_everywhere_and_stores_only_a_hash(one_redis, node):
    secret = rule(key=["query.api_key"], scope="local")
    first, second = (node(secret, redis={"url": one_redis.url, "timeout": "10s"}) for _ in range(2))
    override = first.override("9/h", key=["Hunter2"])
    wait_for(lambda: second.get("status")["overrides"])
    assert second.override("5/h", key=["hunter2 "])["id"] == override["id"]
    wait_for(lambda: first.get("status")["overrides"][0]["limit"] == "5/h")
    for server in (first, second.restart()):
        assert [server.passing("/limit?api_key=HUNTER2"), server.passing("/limit?api_key=other", 3)] == [5, 2]
        assert server.get("status")["overrides"][0]["key"] == server.get("hot-keys/limit")["busiest"][0]["key"]
    assert not stored_anywhere("unter2", one_redis, first, second)
    first.reload({**secret, "exact_key": True})
    assert "set it again" in first.get("status")["overrides"][0]["problem"]


def test_a_stored_key_that_may_be_a_secret_is_replaced_by_its_hash(one_redis, node):
    admin = {"listen": "127.0.0.1:0"}
    server = node(rule(key=["query.api_key"]), redis={"url": one_redis.url, "timeout": "10s"},
                  admin={**admin, "show_keys": ["query.api_key"]})
    server.override("5/h", key=["hunter2"])
    wait_for(lambda: stored_anywhere("hunter2", one_redis))
    server.write(admin=admin)
    server.restart()
    wait_for(lambda: not stored_anywhere("hunter2", one_redis, server))
    assert server.passing("/limit?api_key=hunter2") == 5


def test_a_node_that_was_away_does_not_bring_an_ended_override_back(nodes):
    first, second = nodes(2)
    override = first.override("5/h")
    wait_for(lambda: second.limit_of() == "5/h")
    second.stop()
    first.admin(f"/v1/overrides/{override['id']}", "DELETE")
    first.override("3/h", rule="own")
    second.start()
    wait_for(lambda: (second.limit_of(), second.limit_of("own")) == ("2/h", "3/h"))
    assert first.limit_of() == "2/h"


def test_overrides_outlast_an_outage_and_an_empty_redis(one_redis, nodes):
    first, second = nodes(2)
    first.override("5/h")
    one_redis.kill()
    second.override("3/h", rule="own")
    assert second.passing("/own") == 3
    one_redis.start()
    one_redis("ZADD", "penstock:{fleet}overrides", int(time.time() * 1000) + 60000, '{"format": 3}')
    wait_for(lambda: [(each.limit_of(), each.limit_of("own")) for each in (first, second)] == [("5/h", "3/h")] * 2)
