import hashlib
import os
import json
import re
import stat
import time

import pytest
import redis

from harness import request, wait_for
from operate_support import penstock, rule
from redis_fleet import Load


@pytest.mark.parametrize("algorithm", ["token-bucket", "sliding-window", "fixed-window"])
def test_a_daily_limit_survives_a_restart(node, algorithm):
    settings = {"align": "first-request"} if algorithm == "fixed-window" else {}
    server = node(rule(rate="5/day", algorithm=algorithm, **settings))
    assert server.passing("/limit?user=a", 3) == 3
    assert server.restart().passing("/limit?user=a") == 2
    assert server.restart().passing("/limit?user=a") == 0
    assert server.restart(rule(rate="8/day", algorithm=algorithm, **settings)).passing("/limit?user=a") == 3
    assert server.passing("/limit?user=b") == 8


def test_a_limit_that_a_caller_brings_survives_a_restart(node):
    server = node(resp={"listen": "127.0.0.1:0"})

    def remaining(keys):
        with redis.Redis("127.0.0.1", server.port_of("resp")) as client:
            calls = client.pipeline(False)
            for key in range(keys):
                calls.execute_command("CL.THROTTLE", key, 4, 1, 3600)
            return [reply[2] for reply in calls.execute()]
    assert remaining(3000) == [4] * 3000
    server.restart()
    assert remaining(3001) == [3] * 3000 + [4]
    server.restart(crash=True)
    assert remaining(3002) == [2] * 3000 + [3, 4]


def check(server, key, body=None):
    body = body or {"attributes": {"user": "u"}, "receipt": True}
    return request(server.port_of("api"), "/v1/check", "POST",
                   {"Content-Type": "application/json", "Idempotency-Key": key}, json.dumps(body))


def user_rule(rate, **settings):
    return {"name": "limit", "key": ["user"], "algorithm": "sliding-window", "rate": rate, **settings}


@pytest.mark.threaded
@pytest.mark.parametrize("crash", [False, True])
def test_a_call_repeated_after_a_restart_is_not_charged_again(node, crash):
    server = node(user_rule("2.5/day", decimals=1), api={"listen": "127.0.0.1:0"})
    first = [check(server, key).json() for key in "abc"]
    assert [answer["verdict"] for answer in first] == ["allow", "allow", "deny"]
    server.restart(rule("other"), user_rule("5/day", decimals=1), crash=crash).restart()
    repeats = [check(server, key) for key in "abc"]
    assert [repeat.json() for repeat in repeats] == first
    assert all(repeat.headers["Idempotent-Replayed"] == "true" for repeat in repeats)
    assert check(server, "a", {"attributes": {"user": "another"}}).status == 422
    assert check(server, "d").json()["remaining"] == 2


def test_an_idempotency_key_expires_while_the_server_is_stopped(node):
    server = node(user_rule("5/day"), api={"listen": "127.0.0.1:0", "idempotency_ttl": "1s"})
    assert check(server, "a").json()["remaining"] == 4
    server.stop()
    time.sleep(1)
    assert check(server.start(), "a").json()["remaining"] == 3


def test_idempotency_keys_that_fill_their_memory_all_survive_a_restart(node):
    server = node(user_rule("100000/day"), api={"listen": "127.0.0.1:0", "memory": "1MiB"})

    def answers():
        return [item for key in range(14) for item in check(server, key, [{"attributes": {"user": "u"}}] * 1000).json()]
    before = answers()
    assert {answer["verdict"] for answer in before} == {"allow", "unavailable"}
    server.restart()
    assert all(new == old for old, new in zip(before, answers()) if old["verdict"] == "allow")


@pytest.mark.parametrize("offset", [12, 32], ids=["tag", "length"])
def test_a_saved_answer_that_makes_no_sense_stops_the_start(node, offset):
    """The offset is from the key's hash: after it come its tag, two times of 9 bytes, a flag and the length."""
    server = node(user_rule("5/day"), api={"listen": "127.0.0.1:0"})
    check(server, "a")
    server.stop()
    content = bytearray(server.state_path().read_bytes()[:-16])
    content[re.search(rb"\x04\x00[^\x00](?=.{12}\x02.{18}\x01)", content, re.DOTALL).end() + offset] = 7
    server.state_path().write_bytes(content + hashlib.blake2b(content, digest_size=16).digest())
    result = penstock("serve", server.rules_path)
    assert result.returncode == 2 and "is damaged" in result.stderr


def test_kill_9_loses_no_charge_and_no_lockout(node):
    server = node(rule(rate="5/day"), rule("login", "1/h", block_for="2h"))
    assert server.passing("/limit?user=a", 2) + server.passing("/login?user=a", 2) == 3
    assert server.restart(crash=True).passing("/limit?user=a", 1) == 1
    server.restart(rule(rate="5/day"), rule("login", "100/h", block_for="2h"), crash=True)
    assert [server.passing(f"/{path}") for path in ("limit?user=a", "login?user=a", "login?user=b")] == [2, 0, 10]


def test_a_journal_with_more_keys_than_fit_does_not_stop_the_start(node):
    server = node(user_rule("5/day"), api={"listen": "127.0.0.1:0"})
    for first in range(0, 5000, 1000):
        check(server, first, [{"attributes": {"user": str(first + user)}} for user in range(1000)])
    server.kill()
    server.write(memory="128KiB")
    assert check(server.start(), "a", {"attributes": {"user": "0"}}).json()["remaining"] == 3


def test_without_its_journal_a_crash_loses_at_most_five_seconds(node):
    """As after a power cut. A mapped file that is cut short fails each write, as on a full disk."""
    server = node(rule(rate="5/day"))
    journal = server.state_path().with_name(server.state_path().name + ".journal")
    os.truncate(journal, 0)
    assert server.passing("/limit?user=a", 2) == 2
    time.sleep(5)
    assert "cannot write to" in server.log() and server.passing("/limit?user=a", 1) == 1
    assert server.restart(crash=True).passing("/limit?user=a") == 2
    server.stop()
    assert not journal.exists()


@pytest.mark.threaded
def test_a_stop_loses_nothing_of_what_was_decided_during_saves(node):
    server = node(rule(rate="1000/day"), rule("other"))
    with Load([server], lambda number: f"/limit?user={number % 50}", clients_each=3, pause=0) as load:
        for turn in range(10):
            server.override(f"{turn + 1}/s", rule="other")  # which is saved at once
            load.run_for(50)
    server.restart()
    for path, seen in load.answers.items():
        left = server.post("key", rule="limit", key=[path.split("=")[1]])["rules"][0]["remaining"]
        assert int(left) == 1000 - len(seen)


def test_waits_keep_their_length_after_a_restart_on_another_clock(node):
    """The saved monotonic time is moved a year ahead, as after a reboot."""
    server = node(rule(rate="5/s", algorithm="leaky-bucket"))
    server.stop()
    content = server.state_path().read_bytes()[:-16]
    rest = content[next(index for index in range(9, 19) if content[index] < 0x80) + 1:]
    content = content[:9] + b"\x80" * 7 + b"\x3f" + rest
    server.state_path().write_bytes(content + hashlib.blake2b(content, digest_size=16).digest())
    server.start()
    began = time.monotonic()
    assert server.passing("/limit", 3) == 3
    assert time.monotonic() - began >= 0.39


@pytest.mark.parametrize("env, folder", [
    ({"STATE_DIRECTORY": "{}/first:{}/second"}, "first"),
    ({"STATE_DIRECTORY": "", "XDG_STATE_HOME": "{}/xdg"}, "xdg/penstock"),
    ({"STATE_DIRECTORY": "", "XDG_STATE_HOME": "", "HOME": "{}/home"}, "home/.local/state/penstock"),
])
def test_by_default_each_rule_file_has_a_state_file_that_only_its_owner_can_read(node, tmp_path, env, folder):
    launch = {"env": {name: value.replace("{}", str(tmp_path)) for name, value in env.items()}, "umask": 0}
    paths = [node(rule(), launch=launch).state_path() for _ in range(2)]
    assert paths[0] != paths[1] and {path.parent for path in paths} == {tmp_path / folder}
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / folder).iterdir()} == {0o600}
    assert stat.S_IMODE((tmp_path / folder).stat().st_mode) == 0o700


def test_the_file_holds_no_key_and_none_turns_it_off(node, tmp_path):
    server = node(rule(), state_file="kept/limits")
    assert server.passing("/limit?user=someone-in-particular") == 2
    server.stop()
    assert b"someone" not in (tmp_path / "kept/limits").read_bytes()
    forgetful = node(rule(), state_file="none", launch={"env": {"STATE_DIRECTORY": str(tmp_path / "unused")}})
    assert [forgetful.passing("/limit"), forgetful.restart().passing("/limit")] == [2, 2]
    assert not (tmp_path / "unused").exists() and not (tmp_path / "none").exists()


def test_two_servers_cannot_keep_one_file(node, tmp_path):
    server = node(rule())
    (tmp_path / "link").symlink_to(server.state_path())
    (tmp_path / "second.yaml").write_text(server.text() + "state_file: link")
    for path in (server.rules_path, tmp_path / "second.yaml"):
        result = penstock("serve", path)
        assert result.returncode == 1 and f"{server.state_path()}: another server is using it" in result.stderr


@pytest.mark.parametrize("damage, message", [
    (lambda data: data[:60] + bytes([data[60] ^ 1]) + data[61:], "is damaged: its checksum is wrong"),
    (lambda data: data[:-1], "is damaged"),
    (lambda data: b"", "is damaged"),
    (lambda data: b"rules: []\n" * 5, "is no state file"),
    (lambda data: data[:8] + b"\x02" + data[9:], "a format that this version of Penstock does not know"),
])
def test_a_damaged_file_is_an_error_and_is_left_alone(node, damage, message):
    server = node(rule())
    server.request("/limit")
    server.stop()
    damaged = damage(server.state_path().read_bytes())
    server.state_path().write_bytes(damaged)
    result = penstock("serve", server.rules_path)
    assert result.returncode == 2 and message in result.stderr and str(server.state_path()) in result.stderr
    assert server.state_path().read_bytes() == damaged


@pytest.mark.parametrize("setting, status, message", [
    ("'off'", 2, "state_file takes a file's name, or `none`"),
    (".", 2, "is not a regular file"),
    ("rules.yaml/state", 1, "Name another `state_file`, or `none`"),
])
def test_a_place_that_cannot_hold_the_state_stops_the_start(tmp_path, setting, status, message):
    (tmp_path / "rules.yaml").write_text(f"api: {{listen: '127.0.0.1:0'}}\nstate_file: {setting}")
    result = penstock("serve", tmp_path / "rules.yaml")
    assert result.returncode == status and message in result.stderr


def test_a_save_that_fails_is_told_of_and_keeps_the_last_good_file(node, tmp_path):
    server = node(rule(), state_file="state")
    good = (tmp_path / "state").read_bytes()
    (tmp_path / "state.new").mkdir()
    server.override("1/h")
    wait_for(lambda: server.get("status")["state_file"]["failing"])
    assert "cannot save the state" in server.log() and server.metrics()["penstock_state_save_failures_total"] >= 1
    assert server.passing("/limit") == 1 and (tmp_path / "state").read_bytes() == good
    (tmp_path / "state.new").rmdir()
    assert server.restart().passing("/limit") == 0
