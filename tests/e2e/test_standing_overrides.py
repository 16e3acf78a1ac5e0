"""Limits for single keys with no end: through the API and the command line, on one node and in a fleet."""
import json
import re
from pathlib import Path

import pytest

from harness import wait_for
from operate_support import rule
from redis_servers import Cluster

LOG = "penstock:{fleet}standing"


def set_limits(server, limits, name="limit", status=200):
    return server.post("standing-overrides", status, rule=name,
                       keys=[{"key": [key], "limit": limit} for key, limit in limits.items()])


def listed(server, name="limit", count=1000):
    rows, after = [], ""
    while after is not None:
        page = server.get(f"standing-overrides/{name}?count={count}&after={after}")
        rows += [(row.get("mask") or ",".join(row["key"]), row["limit"]) for row in page["keys"]]
        after = page["next"]
    return sorted(rows)


def count_of(server):
    return server.get("status")["rules"][0].get("standing_overrides", 0)


def test_a_key_keeps_its_own_limit_and_its_use_until_that_is_ended(node, store):
    server = node(rule(overrides={"a": "1/h"}), **store)
    assert server.passing("/limit?user=a") == 1
    answer = set_limits(server, {"A ": "4/h", "b": 0, "c": "unlimited"})
    assert (answer["set"], answer["done"]) == (3, True)
    assert [server.passing(f"/limit?user={user}", 6) for user in "abcd"] == [3, 0, 6, 2]
    server.reload(rule())
    set_limits(server, {"a": "7"})
    server.restart(crash=True)
    assert listed(server) == [("a", "7/h"), ("b", "0/h"), ("c", "unlimited")]
    timed = server.override("5/h", key=["a"])
    assert server.passing("/limit?user=a") == 1
    server.admin(f"/v1/overrides/{timed['id']}", "DELETE")
    assert server.passing("/limit?user=a") == 2
    assert set_limits(server, {"b": None, "never-set": None})["ended"] == 1
    assert server.restart().passing("/limit?user=b") == 2
    assert server.metrics()['penstock_standing_overrides{rule="limit"}'] == 2


def test_thousands_are_listed_once_each_and_setting_one_only_appends(node):
    server = node(rule())
    limits = {f"u{number}": f"{number + 1}/h" for number in range(3000)}
    set_limits(server, limits)
    assert listed(server, count=700) == sorted(limits.items())
    file = server.state_path().with_name(server.state_path().name + ".overrides")
    before = file.read_bytes()
    server.post("standing-overrides", rule="limit", key="u7", limit=1)
    assert file.read_bytes().startswith(before) and file.stat().st_size < len(before) + 100
    assert [server.passing(f"/limit?user={user}") for user in ("u7", "u4")] == [1, 5]


@pytest.mark.parametrize("row, message", [
    ({"key": ["b"], "limit": "5/day"}, "another period"),
    ({"key": ["b"], "limit": "1.5"}, "decimal places"),
    ({"key": ["b"], "limit": 1.5}, "a text in quotes"),
    ({"key": ["b"]}, "`limit` is missing"),
    ({"key": [" "], "limit": "5"}, "query.user is empty"),
    ({"key": ["b", "c"], "limit": "5"}, "has 1 value, not 2"),
    ({"key": ["b"], "limit": "5", "for": "1h"}, "no field named `for`"),
])
def test_one_bad_row_is_named_and_nothing_is_set(node, row, message):
    server = node(rule())
    problem = server.post("standing-overrides", 400, rule="limit", keys=[{"key": ["a"], "limit": "5"}, row])
    assert problem["index"] == 1 and problem["detail"].startswith("keys[1]: ") and message in problem["detail"]
    assert listed(server) == []


def test_those_that_no_longer_fit_the_rule_are_shown_and_can_be_ended(node):
    server = node(rule(), {"name": "permits", "key": ["ip"], "concurrency": 100})
    assert "has no rate" in set_limits(server, {"1.2.3.4": "5"}, "permits", 400)["detail"]
    set_limits(server, {"a": "5"})
    server.reload(rule(exact_key=True))
    assert server.passing("/limit?user=a") == 2
    assert "1 of limit: the rule's key or `key_secret` has changed" in server.command("status").stdout
    set_limits(server, {"b": "3"})
    assert "Ended 1 standing override" in server.command("unset-limit", "limit", "--stale").stdout
    assert listed(server) == [("b", "3/h")]


@pytest.mark.parametrize("text", [
    b"a,5\nb,1200\n",
    b"\xef\xbb\xbfCustomer,Limit\r\n\"a\",5/h\r\n\r\nb,\"1,200.00\"\r\n,\r\n",
    b"sep=;\nnote;limit;User\nVIP, old;5,0;a\n;1.200,00;b",
    b"key\tlimit\na\t5\nb\t1200\n",
    b'{"key": "a", "limit": 5}\n{"key": ["b"], "limit": "1200/h"}\n',
])
def test_the_command_line_reads_a_file_as_it_is_usually_saved(node, tmp_path, text):
    server = node(rule())
    (tmp_path / "limits").write_bytes(text)
    result = server.command("set-limit", "limit", "--file", tmp_path / "limits")
    assert (result.stdout, result.stderr) == ("Set the limits of 2 keys of limit.\n", "")
    assert listed(server) == [("a", "5/h"), ("b", "1200/h")]


def test_the_command_line_names_a_bad_line_and_reads_back_its_own_list(node, tmp_path):
    server, file = node(rule()), tmp_path / "limits.csv"
    for text, message in [(b"user,limit\na,5\n\nb,-1\n", ':4: the limit "-1" is negative'),
                          (b"a,5\nb,\n", ":2: the row has no limit"),
                          (b'a,"50,000"\n', ":1: 50,000 may have decimals or grouped digits"),
                          (b"a,5\nb,50,000\n", ":2: the row has 3 cells"),
                          (b"user,quota\na,5\n", ":1: a header needs a column named limit"),
                          (b"Jos\xe9,5\n", "is not UTF-8"),
                          ("a,5\n".encode("utf-16"), "UTF-16")]:
        file.write_bytes(text)
        result = server.command("set-limit", "limit", "--file", file)
        assert result.returncode == 2 and message in result.stderr, result.stderr
    assert listed(server) == []
    assert server.command("set-limit", "limit", "7", 'o"neil, jr').returncode == 0
    file.write_text(server.command("list-limits", "limit").stdout)
    assert file.read_text() == 'query.user,limit\n"o""neil, jr",7/h\n'
    as_json = server.command("list-limits", "limit", "--json").stdout
    assert json.loads(as_json) == {"key": ['o"neil, jr'], "limit": "7/h"}
    assert server.command("unset-limit", "limit", "--file", file).returncode == 0
    assert listed(server) == []


@pytest.fixture
def member(one_redis, node):
    def start(*rules, **sections):
        return node(*rules or [rule(scope="local")], redis={"url": one_redis.url, "timeout": "10s"}, **sections)
    return start


@pytest.mark.threaded
def test_the_answer_comes_once_every_node_has_them_and_a_new_node_starts_with_them(one_redis, member):
    first, second = member(), member()
    answer = set_limits(first, {f"u{number}": "5" for number in range(1200)})
    assert answer["done"] and [each["done"] for each in answer["nodes"]] == [True, True]
    assert second.passing("/limit?user=u1199") == 5
    set_limits(second, {"u1": "3", "u2": None})
    late = member(state_file="none")
    assert [each.passing(f"/limit?user={user}") for each in (first, late) for user in ("u1", "u2")] == [3, 2] * 2
    assert one_redis("ZCOUNT", LOG, 0, "+inf") == 1200 and one_redis("PTTL", LOG) > 0


def test_the_rights_that_the_manual_lists_are_enough(one_redis, node):
    manual = (Path(__file__).parents[2] / "docs/redis.md").read_text()
    one_redis("ACL", "SETUSER", "penstock", "on", ">hush", *re.search(r"```\n(~penstock[^`]*)", manual)[1].split())
    server = node(rule(scope="local"), redis={"url": one_redis.url.replace("//", "//penstock:hush@"), "timeout": "10s"})
    assert [set_limits(server, {"a": limit})["done"] for limit in ("5", "6")] == [True, True]


def test_a_secret_key_is_stored_and_listed_only_as_a_hash(one_redis, member):
    first, second = (member(rule(key=["query.api_key"], scope="local")) for _ in range(2))
    set_limits(first, {"Hunter2": "5"})
    assert second.passing("/limit?api_key=hunter2") == 5
    assert listed(first) == listed(second) == [(second.get("hot-keys/limit")["busiest"][0]["key"], "5/h")]
    stored = b"".join(file.read_bytes() for file in first.state_path().parent.glob("*.overrides"))
    assert stored and b"unter2" not in stored + repr(one_redis("ZRANGE", LOG, 0, -1)).encode()


def test_they_outlast_an_outage_an_empty_redis_and_a_node_that_was_away(one_redis, member):
    first, away = member(), member()
    set_limits(first, {"a": "5", "b": "6"})
    away.stop()
    one_redis.kill()
    result = first.command("unset-limit", "limit", "a")
    assert result.returncode == 1 and "Redis is down" in result.stderr
    assert first.get("status")["standing_overrides"]["unshared"] == 1
    one_redis.start()
    away.start()
    wait_for(lambda: listed(away) == listed(first) == [("b", "6/h")])
    wait_for(lambda: one_redis("ZCOUNT", LOG, 0, "+inf") == 2, "what was replaced to be taken off")


def test_what_an_old_snapshot_lacks_is_put_back(one_redis, member):
    server = member()
    set_limits(server, {"a": "5"})
    one_redis("COPY", LOG, "snapshot")
    set_limits(server, {"a": "3"})
    one_redis("COPY", "snapshot", LOG, "REPLACE")
    late = member(state_file="none")
    wait_for(lambda: listed(late) == [("a", "3/h")])
    assert "Redis may have lost standing overrides" in server.log()


def test_the_answer_says_when_redis_is_full_or_a_node_lacks_the_rule(one_redis, member):
    first, _ = member(), member(rule("other"))
    answer = set_limits(first, {"a": "5"})
    assert "does not apply" in answer["warning"] and [each["done"] for each in answer["nodes"]] == [True, False]
    one_redis("CONFIG", "SET", "maxmemory", 1)
    answer = set_limits(first, {"b": "5"})
    assert not answer["done"] and "Redis is full" in answer["warning"] and count_of(first) == 2
    one_redis("CONFIG", "SET", "maxmemory", 0)
    wait_for(lambda: one_redis("ZCOUNT", LOG, 0, "+inf") == 2)


def test_a_cluster_spreads_them_and_takes_adjustments_and_a_rooms_state(start_redis, node):
    rules = [rule(rate="2/day", algorithm="fixed-window"),
             rule("sale", "9/s", "token-bucket", on_refuse={"waiting_room": {}})]
    redis = {"url": Cluster(start_redis).urls, "timeout": "10s"}
    first, second = (node(*rules, redis=redis) for _ in range(2))
    users = [f"u{number}" for number in range(20)]
    assert set_limits(first, dict.fromkeys(users, "5"))["done"]
    second.post("load", rule="limit", keys=[{"key": user, "amount": 4} for user in users], idempotency_key="move")
    assert first.post("rooms", rule="sale", state="closed")["done"]
    assert [second.passing(f"/limit?user={user}", 2) for user in users] == [1] * 20
    assert second.statuses(1, "/sale") == [410]
