"""No reload, override or restart forgives what a key has used."""
import contextlib
import itertools
import json
import re
import socket
import time
from pathlib import Path

import pytest

from harness import wait_for
from operate_support import penstock, rule
from wire import Wire


def start_upload(wire, body):
    """Returns a function that sends the body, and returns the status."""
    wire.send(f"POST /limit HTTP/1.1\r\nHost: shop.example\r\nContent-Type: application/json\r\n"
              f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n")
    assert wire.head().status == 100
    return lambda: wire.send(body).message().status


def posts(server, count, body):
    return server.statuses(count, "/limit", "POST", {"Content-Type": "application/json"}, body)


@pytest.mark.parametrize("before, after", [
    ({"overrides": {"alice": "3/h"}}, {"overrides": {"aaron": "unlimited", "alice": "3/h"}}),
    ({"rate": "3/h"}, {"rate": "3/h", "algorithm": "token-bucket"}),
])
def test_an_upload_that_spans_a_reload_is_decided_by_the_new_rules(store, node, connect, before, after):
    server = node(rule(key=["body.user"], **before), **store)
    body = json.dumps({"user": "alice"})
    assert posts(server, 2, body) == [200, 200]
    uploads = [start_upload(connect(server), body) for _ in range(4)]
    server.reload(rule(key=["body.user"], **after))
    assert [finish() for finish in uploads] + posts(server, 3, body) == [200] + [429] * 6


def test_a_reload_that_fails_late_changes_no_rule(node):
    server = node(rule(rate="2/h"), rule("wide", "50/day", "token-bucket"), memory="1MiB")
    fill(server, "wide")
    server.write(rule(rate="9/h"), rule("wide", "50/day", slots=50))
    assert "raise `memory`" in server.post("reload", 422)["detail"]
    assert [server.limit_of(), server.passing("/limit?user=a")] == ["2/h", 2]


def fill(server, name):
    """With new keys, until one is refused."""
    with contextlib.closing(Wire(socket.create_connection(("127.0.0.1", server.port)))) as wire:
        for batch in itertools.count():
            for number in range(batch * 250, batch * 250 + 250):
                wire.get(f"/{name}?user=filler-{number}")
            if {wire.message().status for _ in range(250)} != {200}:
                return


@pytest.mark.parametrize("algorithm", ["sliding-window", "fixed-window", "token-bucket"])
@pytest.mark.parametrize("limit, passing", [("0/s", 0), ("unlimited", 5), ("4/s", 1)])
def test_a_days_use_outlasts_an_override(store, node, algorithm, limit, passing):
    server = node(rule(rate="3/day", algorithm=algorithm), **store)
    assert server.passing("/limit?user=a") == 3
    override = server.override(limit)
    assert server.passing("/limit?user=a", passing or 1) == passing
    time.sleep(1.1)
    server.request("/limit?user=a")
    server.admin(f"/v1/overrides/{override['id']}", "DELETE")
    assert server.passing("/limit?user=a") == 0


@pytest.mark.parametrize("algorithm", ["sliding-window", "fixed-window", "token-bucket"])
@pytest.mark.parametrize("key", [{}, {"key": ["a"]}])
def test_an_override_with_a_shorter_period_starts_from_what_was_used(store, node, algorithm, key):
    aligned = {"align": "first-request"} if algorithm == "fixed-window" else {}
    server = node(rule(rate="3/day", algorithm=algorithm, **aligned), **store)
    assert server.passing("/limit?user=a") == 3
    server.override("8/h", **key)
    assert server.passing("/limit?user=a", 2) + server.restart().passing("/limit?user=a") == 5
    assert server.passing("/limit?user=b") == (3 if key else 8)


def test_a_fast_override_drains_nothing_of_a_slow_bucket(store, node):
    server = node(rule(rate="20/month", algorithm="token-bucket"), **store)
    assert server.passing("/limit?user=a", 10) == 10
    override = server.override("1000000/5s")
    assert server.passing("/limit?user=a", 5) == 5
    server.admin(f"/v1/overrides/{override['id']}", "DELETE")
    assert server.passing("/limit?user=a", 10) == 5


def test_a_sliding_override_counts_only_its_own_period(store, node):
    server = node(rule(rate="5/day"), **store)
    assert server.passing("/limit?user=a", 3) == 3
    time.sleep(2.1)
    assert server.passing("/limit?user=a", 1) == 1
    server.override("3/2s")
    assert server.passing("/limit?user=a") == 2


@pytest.mark.parametrize("restarts", [False, True])
def test_a_rule_that_leaves_the_file_and_returns_has_its_use(store, node, restarts):
    server = node(rule(rate="3/day"), **store)
    assert server.passing("/limit?user=a", 2) == 2
    server.reload(rule("other"))
    assert server.passing("/limit?user=a") == 10
    if restarts:
        server.restart().restart(rule(rate="3/day"))
    else:
        server.reload(rule(rate="3/day"))
    assert server.passing("/limit?user=a") == 1


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("first, second", [("local", "shared"), ("shared", "local")])
def test_a_new_scope_forgives_nothing(one_redis, node, first, second, restarts):
    server = node(rule(rate="5/day", scope=first), redis={"url": one_redis.url, "timeout": "10s"})
    change = server.restart if restarts else server.reload
    assert server.passing("/limit?user=a", 2) == 2
    change(rule(rate="5/day", scope=second))
    assert server.passing("/limit?user=a", 2) == 2
    change(rule(rate="5/day", scope=first))
    assert [server.passing("/limit?user=a"), server.passing("/limit?user=b")] == [1, 5]


def test_a_rule_file_that_is_moved_keeps_its_state(node, tmp_path):
    server = node(rule(rate="3/day"), launch={"env": {"STATE_DIRECTORY": str(tmp_path / "state")}})
    assert server.passing("/limit?user=a", 2) == 2
    server.stop()
    server.rules_path.unlink()
    server.name = "moved"
    assert server.start().passing("/limit?user=a") == 1


def test_watch_waits_for_a_file_that_is_being_written(node):
    server = node(rule(rate="3/day"), rule("other"), launch={"options": ["--watch"]})
    assert server.passing("/limit?user=a") == 3
    del server.file["rules"]
    rules = rule("other"), rule(rate="4/day")
    with server.rules_path.open("w") as file:
        for piece in (server.text(), "rules:\n", *(f"- {json.dumps(each)}\n" for each in rules)):
            file.write(piece)
            file.flush()
            time.sleep(1)
            assert server.passing("/limit?user=a") == 0
    wait_for(lambda: server.limit_of() == "4/day")
    assert server.passing("/limit?user=a") == 1


@pytest.mark.parametrize("text", ["", "\n# rules to come\n"])
def test_an_empty_rule_file_is_an_error(tmp_path, text):
    (tmp_path / "rules.yaml").write_text(text)
    (tmp_path / "traffic.csv").write_text("time,user\n1,a\n")
    for words in (["check"], ["replay", tmp_path / "traffic.csv"]):
        result = penstock(words[0], tmp_path / "rules.yaml", *words[1:])
        assert result.returncode and "empty" in result.stderr


def test_one_key_can_be_overridden_when_memory_is_nearly_full(node):
    server = node(rule(rate="2/day"), memory="1MiB")
    assert server.passing("/limit?user=a") == 2
    fill(server, "limit")
    server.override("5/day", key=["a"])
    assert server.passing("/limit?user=a", 1) == 1
    assert server.restart().passing("/limit?user=a") == 2


def test_open_streams_keep_no_rules_alive(node, upstream, connect):
    def figure(name):
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

    def rules(turn):
        return rule(rate=f"{1000 + turn}/h"), {"name": "permits", "concurrency": 100}

    server = node(*rules(0), gateway={"upstream": upstream.url, "access_log": "access.log"})
    streams = []
    for turn in range(30):
        client = connect(server).get("/limit")
        source = upstream.accept()
        source.message()
        source.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        assert client.head().status == 200
        streams.append((source, client))
        if not turn:
            threads = figure("Threads")
        server.reload(*rules(turn + 1))
    wait_for(lambda: figure("Threads") <= threads, "the old rules to go", patience=10)
    assert server.metrics()['penstock_in_flight_requests{rule="permits"}'] == 30
    for source, client in streams:
        source.send("2\r\nhi\r\n0\r\n\r\n")
        assert [client.chunk(), client.chunk()] == [b"hi", b""]
    wait_for(lambda: server.metrics()['penstock_in_flight_requests{rule="permits"}'] == 0)
