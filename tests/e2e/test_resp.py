"""Decisions for Redis clients."""
import socket
import subprocess
import threading
import time

import pytest
import redis

from edge_support import Authority
from harness import PATIENCE, wait_for
from redis_fleet import section
from service_support import RespWire, rule

CHECK = ("PENSTOCK.CHECK", 1, "user", "u")


@pytest.fixture(params=["local", "shared"])
def throttling(request, start_redis, service):
    """Two nodes that share a Redis, or one node twice."""
    if request.param == "local":
        return [service("")] * 2
    shared = section(start_redis().url)
    return [service(shared), service(shared)]


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_check_has_the_same_reply_in_both_protocols(service, protocol):
    wire = service(rule()).wire()
    hello = wire("hello", protocol)
    assert dict(zip(hello[::2], hello[1::2]))["proto"] == protocol
    assert wire("penstock.check", 2, "user", "u") == ["allow", "limit", "0", None, "1", None]
    verdict, _, _, retry_after, remaining, _ = wire("PENSTOCK.CHECK", 2, "user", "u")
    assert (verdict, remaining) == ("deny", "1") and 1100 < float(retry_after) <= 1200
    assert wire("PENSTOCK.CHECK", 4, "user", b"\0\r\n")[:4] == ["never", "limit", "0", None]
    lines = [wire.send(CHECK).file.readline(), *(wire.file.readline() for _ in range(6))]
    assert lines[-1] == (b"_\r\n" if protocol == 3 else b"$-1\r\n")


def test_receipts_and_idempotency_keys_are_the_same_as_over_http(service):
    node = service(rule("algorithm: token-bucket, rate: 10/h"))
    wire = node.wire()
    first = wire("PENSTOCK.CHECK", "RECEIPT", "ID", "k", 4, "user", "u")
    assert wire("PENSTOCK.CHECK", "id", "k", 4, "user", "u") == first
    assert node.check(cost=4, idempotency_key="k").json()["receipt"] == first[5]
    assert [wire("PENSTOCK.SETTLE", first[5], 1) for _ in "12"] == [1, 0]
    for ending in (["PENSTOCK.REFUND"], ["PENSTOCK.RELEASE"], ["PENSTOCK.REPORT", "failure", 0.2]):
        assert wire(ending[0], node.check(receipt=True).json()["receipt"], *ending[1:]) == 1
    assert node.remaining() == 7


@pytest.mark.threaded
def test_a_check_sees_the_release_before_it_in_a_pipeline(service):
    node = service(rule("concurrency: 1"), workers=4)
    receipt = node.wire()(*CHECK)[5]
    for _ in range(12):
        wire = node.wire().send(("PENSTOCK.RELEASE", receipt), CHECK)
        assert wire.reply() == 1
        verdict, *_, receipt = wire.reply()
        assert verdict == "allow"


def test_a_wait_is_the_callers_unless_it_says_hold(service):
    wire = service(rule("algorithm: leaky-bucket, rate: 1/300ms, capacity: 9")).wire()
    started = time.monotonic()
    wire.send(CHECK, CHECK, ("PENSTOCK.CHECK", "HOLD", *CHECK[1:]), ("PING",))
    assert [float(wire.reply()[2]) for _ in range(3)] == [0, pytest.approx(0.3, abs=0.01), 0]
    assert wire.reply() == "PONG" and time.monotonic() - started >= 0.6


@pytest.mark.parametrize("shared", [False, True])
def test_a_long_pipeline_keeps_its_order_however_it_is_cut(start_redis, service, shared):
    store = section(start_redis().url) if shared else ""
    wire = service(rule("algorithm: sliding-window, rate: 5000/h") + store).wire()
    for byte in RespWire.encode(*CHECK) + b"PING\r\n":
        wire.send(bytes([byte]))
    assert (wire.reply()[4], wire.reply()) == ("4999", "PONG")
    commands = [("ECHO", n) if n % 1000 == 0 else CHECK for n in range(30000)]
    sender = threading.Thread(target=wire.send, args=commands)
    sender.start()
    replies = [wire.reply() for _ in commands]
    sender.join()
    assert replies[::1000] == [str(n) for n in range(0, 30000, 1000)]
    assert [reply[0] for reply in replies if isinstance(reply, list)] == ["allow"] * 4999 + ["deny"] * 24971


def test_a_wrong_command_is_an_error_and_the_connection_goes_on(service):
    wire = service(rule()).wire()
    for command, cause in [(("PENSTOCK.CHECK",), "usage"), (("PENSTOCK.CHECK", 1, "user"), "usage"),
                           (("PENSTOCK.CHECK", "user", "u"), "usage"), (("PENSTOCK.CHECK", -1), "negative"),
                           (("PENSTOCK.REFUND",), "receipt"), (("PENSTOCK.SETTLE", "1" * 48), "usage"),
                           (("GET\r\n+OK", "k"), "unknown command"), (("HELLO", 4), "NOPROTO"), (("ECHO",), "number")]:
        reply = wire(*command)
        assert reply.startswith("-") and cause in reply
    assert wire(*CHECK)[4] == "2"


@pytest.mark.parametrize("data", [b"*999999999\r\n", b"*1\r\n$999999999\r\n", b"*-1\r\n", b"*1\r\n:1\r\n",
                                  b"*1\r\n$1\r\nab\r\n", b"x" * 5000, b"POST / HTTP/1.1\r\n"], ids=range(7))
def test_input_that_cannot_be_a_command_ends_the_connection(service, data):
    node = service(rule())
    wire = node.wire().send(CHECK, data, CHECK)
    assert wire.reply()[0] == "allow" and wire.reply().startswith("-ERR")
    assert wire.file.read() == b"" and node.remaining() == 2


def test_a_client_that_stalls_in_a_command_is_dropped(service):
    wire = service(rule(), resp="timeouts: {client: 100ms}").wire()
    assert wire.send(b"*2\r\n$4\r\nEC").file.read() == b""


def test_a_client_that_has_finished_sending_gets_its_replies(service):
    wire = service(rule()).wire().send(b"PENSTOCK.CHECK 1 user u\n")
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.reply()[0] == "allow" and wire.file.read() == b""


def test_throttle_gives_redis_cells_replies(throttling):
    """redis-cell's own test, with hours for seconds so that it needs no clock."""
    wires = [node.wire() for node in throttling]
    for turn, (quantity, expected) in enumerate([
            (6, [1, 5, 5, -1, 0]), (1, [0, 5, 4, -1, 1]), (3, [0, 5, 1, -1, 4]), (0, [0, 5, 1, -1, 4]),
            (1, [0, 5, 0, -1, 5]), (1, [1, 5, 0, 1, 5]), (3, [1, 5, 0, 3, 5]), (-2, [0, 5, 2, -1, 3])]):
        reply = wires[turn % 2]("CL.THROTTLE", "k", 4, 1, 3600, quantity)
        assert reply[:3] + [time if time < 0 else round(time / 3600, 1) for time in reply[3:]] == expected
    assert wires[0]("cl.throttle", "other", 15, 30, 60) == [0, 16, 15, -1, 2]


def test_throttle_refills_and_keeps_a_keys_use_when_its_limit_changes(throttling):
    wire = throttling[0].wire()
    assert wire("CL.THROTTLE", "k", 9, 1, 3600, 6)[:3] == [0, 10, 4]
    assert wire("CL.THROTTLE", "k", 4, 1, 3600)[:3] == [1, 5, 0]
    assert wire("CL.THROTTLE", "k", 19, 1, 3600)[:3] == [0, 20, 13]
    assert wire("CL.THROTTLE", "fast", 0, 20, 1)[0] == 0
    wait_for(lambda: wire("CL.THROTTLE", "fast", 0, 20, 1)[0] == 0)
    wire.send(*[("CL.THROTTLE", f"key {burst}", burst, 1, 60) for burst in range(600)])
    assert [wire.reply()[2] for _ in range(600)] == list(range(600))


def test_throttles_errors_are_cell_errors(service):
    wire = service("").wire()
    for arguments in ((4, 1), (4, 1, "x"), (4, 0, 1), (4, 1, 0), (4, 1, 1, 1.5), (10 ** 17, 1, 1), (4, 1, 1, 1, 1)):
        assert wire("CL.THROTTLE", "k", *arguments).startswith("-Cell error: ")


def test_the_token_is_the_password(service):
    node = service(rule(), "token: secret")
    wire = node.wire()
    assert [wire(*command)[:7] for command in (CHECK, ("MULTI",), ("HELLO", 3), ("AUTH", "wrong"), CHECK)] == [
        "-NOAUTH", "-NOAUTH", "-NOAUTH", "-WRONGP", "-NOAUTH"]
    assert "proto" in wire("HELLO", 3, "AUTH", "default", "secret", "SETNAME", "me")
    assert wire(*CHECK)[4] == "2"
    assert node.redis(password="secret").execute_command(*CHECK)[4] == "1"


def test_redis_py_with_its_pipelines_and_transactions(service):
    client = service(rule()).redis(client_name="shop", db=1)
    assert client.ping()
    for transaction, expected in ((True, ["allow", "allow"]), (False, ["allow", "deny"])):
        replies = client.pipeline(transaction).execute_command(*CHECK).ping().execute_command(*CHECK).execute()
        assert [replies[0][0], replies[2][0]] == expected and replies[1] is True


def test_redis_cli_and_redis_benchmark(service):
    node = service(rule("algorithm: sliding-window, rate: 5000/h"))

    def run(program, *words):
        return subprocess.run([program, "-p", str(node.resp), *map(str, words)], capture_output=True, text=True,
                              timeout=PATIENCE, check=True)
    assert run("redis-cli", *CHECK).stdout.split() == ["allow", "limit", "0", "4999"]
    assert run("redis-cli", "-3", *CHECK).stdout.split() == ["allow", "limit", "0", "4998"]
    assert run("redis-benchmark", "-n", 1000, "-c", 4, *CHECK).stderr == ""
    assert node.remaining() == 3998


def test_tls_with_client_certificates(service, tmp_path):
    authority = Authority(tmp_path)
    (certificate, key), (own, own_key) = authority.issue("127.0.0.1"), authority.issue("shop")
    node = service(rule(), resp=f"tls: {{certificate: {certificate}, key: {key}, client_ca: {authority.path}}}")
    with pytest.raises(redis.ConnectionError):
        node.redis(ssl=True, ssl_ca_certs=authority.path).ping()
    client = node.redis(ssl=True, ssl_ca_certs=authority.path, ssl_certfile=own, ssl_keyfile=own_key)
    assert client.execute_command(*CHECK)[0] == "allow"


def test_stopping_answers_what_is_held_and_closes_idle_clients(service):
    node = service(rule("algorithm: leaky-bucket, rate: 1/500ms, capacity: 5"))
    idle, held = node.wire(), node.wire().send(CHECK, ("PENSTOCK.CHECK", "HOLD", *CHECK[1:]))
    assert idle("PING") == "PONG" and held.reply()[0] == "allow"
    node.server.process.terminate()
    assert held.reply()[0] == "allow" and idle.file.read() == b""
    node.server.wait()
    assert "timeouts.drain" not in node.server.log()
