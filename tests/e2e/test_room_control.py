"""Pausing, opening and closing a waiting room, or one key's line."""
import signal

import pytest

from harness import free_port, request, wait_for
from operate_support import rule

SALE = rule("sale", "100/s", "token-bucket", key=["query.item"], on_refuse={"waiting_room": {}})


def states(server):
    """What a newcomer meets in the lines of two items."""
    names = {200: "open", 410: "closed"}
    return [names.get(request(server.port, f"/sale?item={item}").status, "paused") for item in ("cup", "pot")]


def test_a_line_is_under_the_stricter_of_its_own_state_and_its_rooms(node):
    server = node(SALE)
    assert server.command("close", "sale", "Cup", "--message", "Recalled").stdout == "The line of sale cup is closed.\n"
    assert states(server) == ["closed", "open"]
    assert "Recalled" in request(server.port, "/sale?item=cup").body.decode()
    server.post("rooms", rule="sale", state="paused", message="Back at noon")
    server.reload(SALE, rule("new"))
    assert states(server.restart()) == ["closed", "paused"]
    assert "the whole room is paused" in server.command("open", "sale", "pot").stdout
    shown = server.command("status").stdout
    assert "sale  paused, 1 in the waiting room: Back at noon\n  sale cup  closed: Recalled\n" in shown
    assert server.metrics()['penstock_room_state{rule="sale",state="paused"}'] == 1
    assert "1 stay paused or closed" in server.command("open", "sale").stdout
    server.post("rooms", rule="sale", state="open", key="cup")
    status = server.restart(crash=True).get("status")
    assert (status["rules"][0]["room"]["state"], status["rules"][0]["room"]["lines"]) == ("open", [])
    assert states(server)[0] == "open"


@pytest.mark.parametrize("fields, message", [
    ({"state": "shut"}, "is `open`, `paused` or `closed`"),
    ({"state": "open", "rule": "limit"}, "`limit` has no waiting room"),
    ({"state": "paused", "key": ["a", "b"]}, "has 1 value, not 2"),
    ({"state": "closed", "key": ""}, "query.item is empty"),
    ({"state": "paused", "message": "a\r\nb"}, "one line of text"),
    ({"state": "paused", "message": "a" * 501}, "longer than 500 bytes"),
])
def test_a_bad_call_changes_nothing(node, fields, message):
    server = node(SALE, rule())
    assert message in server.post("rooms", 400, **{"rule": "sale", **fields})["detail"]
    assert states(server) == ["open", "open"]


@pytest.mark.threaded
def test_a_state_holds_on_every_node_at_the_answer_and_outlasts_an_empty_redis(one_redis, node):
    redis = {"url": one_redis.url, "timeout": "10s"}
    first, second = (node(SALE, redis=redis) for _ in range(2))
    assert first.command("close", "sale").stdout == "The waiting room of sale is closed, on all 2 nodes.\n"
    assert states(second) == ["closed", "closed"]
    one_redis.kill()
    result = second.command("pause", "sale", "cup")
    assert result.returncode == 1 and "on 1 of 2 nodes" in result.stdout and "Redis is down" in result.stderr
    one_redis.start()
    wait_for(lambda: first.get("status")["rules"][0]["room"]["lines"])
    wait_for(lambda: one_redis("ZCARD", "penstock:{fleet}overrides") == 2)
    late = node(SALE, redis=redis, state_file="none")
    assert states(late) == ["closed", "closed"]
    assert late.post("rooms", rule="sale", state="open")["done"]
    assert states(first) == ["paused", "open"]


def test_the_answer_names_a_node_that_does_not_confirm(one_redis, node):
    first, frozen = (node(SALE, redis={"url": one_redis.url, "timeout": "10s"}) for _ in range(2))
    wait_for(lambda: len(first.get("status")["nodes"]) == 2)
    frozen.process.send_signal(signal.SIGSTOP)
    result = first.command("close", "sale")
    frozen.process.send_signal(signal.SIGCONT)
    assert result.returncode == 1 and "not confirmed by" in result.stderr and f":{frozen.port}\n" in result.stderr
    wait_for(lambda: states(frozen) == ["closed", "closed"])


@pytest.mark.parametrize("crash", [False, True])
def test_a_node_that_has_restarted_is_not_waited_for_twice(one_redis, node, crash):
    first, second = (node(SALE, redis={"url": one_redis.url, "timeout": "10s"},
                          gateway={"listen": f"127.0.0.1:{free_port()}"}) for _ in range(2))
    assert len(first.post("rooms", rule="sale", state="paused")["nodes"]) == 2
    second.restart(crash=crash)
    answer = first.restart(crash=crash).post("rooms", rule="sale", state="open")
    assert answer["done"] and len(answer["nodes"]) == 2
