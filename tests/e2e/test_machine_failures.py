"""The machine around the program fails: its disk, the readers of its logs, its clock, its upstream."""
import os
import random
import resource
import signal
import socket
import struct
import subprocess
import time

import pytest

from harness import PATIENCE, PENSTOCK, wait_for
from redis_fleet import skewed
from wire import get

TWO_AN_HOUR = "rules: [{name: r, algorithm: sliding-window, rate: 2/h}]"


def test_with_no_descriptor_left_open_connections_go_on_and_nothing_is_forgiven(gateway, nginx, connect):
    server = gateway(nginx.url, TWO_AN_HOUR)
    early = connect(server)
    assert early.get().message().status == 200
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    late = connect(server).get()
    server.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "cannot accept" in server.log() and "stay as they were" in server.log())
    second = early.get().message().status  # 503 if the connection to the upstream has closed meanwhile
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
    assert (second, late.message().status) in [(200, 429), (503, 200)]
    assert server.request().status == 429


def test_a_full_disk_holds_up_log_lines_and_no_request(gateway, nginx):
    server = gateway(nginx.url, TWO_AN_HOUR, "access_log: /dev/full")
    assert server.request().status == 200
    wait_for(lambda: "No space left on device" in server.log())
    assert server.statuses(2) == [200, 429]


def test_the_log_goes_on_where_it_stopped_once_there_is_room(gateway, nginx, tmp_path):
    log = tmp_path / "access.log"
    log.write_text("\n" * 99_990)
    server = gateway(nginx.url, settings=f"access_log: {log}")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    server.request("/cut")
    wait_for(lambda: "its lines wait" in server.log())
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    server.request("/whole")
    server.stop()
    cut, whole = log.read_text().strip().splitlines()
    assert cut.startswith("127.0.0.1 - - [") and whole.startswith("127.0.0.1 - - [")
    assert "/cut" in cut and "/whole" in whole


@pytest.mark.threaded
@pytest.mark.parametrize("blocks", [True, False])
def test_an_access_log_that_nobody_reads_holds_up_no_request(gateway, nginx, blocks):
    server = gateway(nginx.url, settings='access_log: "-"', stdout=subprocess.PIPE,
                     preexec_fn=lambda: os.set_blocking(1, blocks))
    assert server.statuses(100, "/" + "a" * 4000) == [200] * 100
    lines = [server.process.stdout.readline() for _ in range(100)]
    assert all(b"a" * 4000 + b" HTTP/1.1" in line for line in lines)
    server.statuses(100, "/" + "a" * 4000)
    server.stop()
    assert "is not taking its last lines" in server.log()


def test_messages_that_nobody_reads_hold_up_no_request(gateway, tmp_path):
    """The shell passes on the line that names the port, and then stops reading."""
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    end = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    server = gateway("http://127.0.0.1:1",
                     prefix=["sh", "-c", f'sed "/listening/q" <{pipe} >&2 & exec "$@" 2>{pipe}', "sh"])
    try:
        while True:
            os.write(end, bytes(4096))
    except BlockingIOError:
        assert server.statuses(3) == [502] * 3
    finally:
        server.stop()
        os.close(end)


def test_a_full_disk_leaves_the_last_state_file_whole(gateway, nginx, tmp_path):
    state = tmp_path / "limits.state"
    sections = f"state_file: {state}\nrules: [{{name: r, key: path, algorithm: sliding-window, rate: 1/h}}]"
    first = gateway(nginx.url, sections)
    assert [first.request(f"/{number}").status for number in range(200)] == [200] * 200
    first.stop()
    second = gateway(nginx.url, sections)
    resource.prlimit(second.process.pid, resource.RLIMIT_FSIZE, (state.stat().st_size // 2, resource.RLIM_INFINITY))
    saved = state.read_bytes()
    assert second.statuses(2, "/new") == [200, 429]
    second.process.terminate()
    assert second.process.wait(PATIENCE) == 1 and "cannot save the state" in second.log()
    second.kill()
    assert state.read_bytes() == saved
    third = gateway(nginx.url, sections)
    assert [third.request(path).status for path in ("/7", "/new")] == [429, 429]


def test_a_command_whose_results_cannot_be_written_fails(tmp_path):
    (tmp_path / "rules.yaml").write_text(TWO_AN_HOUR)
    (tmp_path / "traffic.csv").write_text("time\n1\n")
    replay = ["replay", "rules.yaml", "traffic.csv"]
    for words in [["check", "rules.yaml"], replay, [*replay, "--decisions"], [*replay, "--html", "/dev/full"]]:
        with open(os.devnull if "--html" in words else "/dev/full", "w") as out:
            result = subprocess.run([PENSTOCK, *words], cwd=tmp_path, stdout=out, stderr=subprocess.PIPE, text=True,
                                    timeout=PATIENCE)
        assert result.returncode == 1 and "No space left on device" in result.stderr, words


def test_the_wall_clock_steps_both_ways(gateway, nginx, tmp_path):
    offset = tmp_path / "offset"

    def step(to):
        (tmp_path / "next").write_text(to)
        (tmp_path / "next").rename(offset)
        time.sleep(0.05)  # the program sets its own clock every 10 ms

    step("+0")
    environment = {**skewed(""), "FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_NO_CACHE": "1"}
    del environment["FAKETIME"]
    server = gateway(nginx.url, """
        rules:
          - {name: bucket, match: {path: /bucket}, algorithm: token-bucket, rate: 1/h}
          - {name: sliding, match: {path: /sliding}, algorithm: sliding-window, rate: 1/h}
          - {name: fixed, match: {path: /fixed}, algorithm: fixed-window, align: first-request, rate: 1/h}
          - {name: quick, match: {path: /quick}, algorithm: token-bucket, rate: 1/40ms}
        """, env=environment)

    def admitted():
        assert server.request("/quick").status == 200
        return [name for name in ["bucket", "sliding", "fixed"] if server.request(f"/{name}").status == 200]

    assert admitted() == ["bucket", "sliding", "fixed"]
    for to, expected in [("-2h", []), ("+0", []), ("+2h", ["fixed"]), ("+0", []), ("+2h", [])]:
        step(to)
        assert admitted() == expected, to


def test_an_upstream_that_resets_or_answers_garbage_spoils_only_that_request(gateway, upstream, connect):
    server = gateway(upstream.url, "rules: [{name: one, concurrency: 1, max_wait: 20s}]")
    whole = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"
    chance = random.Random(1)
    for length in range(len(whole)):
        for garbage in [b"", b"\0\n" + chance.randbytes(100)]:
            client = connect(server).send(get("/", "Connection: close"))
            shop = upstream.accept()
            shop.head()
            shop.send(whole[:length] + garbage).socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                                                  struct.pack("ii", 1, 0))
            shop.close()
            answer = client.rest()
            client.close()
            assert answer.startswith(b"HTTP/1.1 502") or not answer.endswith(b"\r\n0\r\n\r\n"), answer
    client = connect(server).get()
    upstream.accept().send(whole)
    assert client.message().body == b"hello"
