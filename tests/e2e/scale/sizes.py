"""The program at sizes far above the usual. Growth is judged by CPU time, which a busy machine changes least."""
import collections
import contextlib
import os
import re
import resource
import signal
import socket
import subprocess
import threading
import time

import pytest
import redis

from gauges import MIB, cpu_seconds, descriptors, peak_mib, report, resident_mib
from harness import PENSTOCK, wait_for
from wire import Wire

MILLION = 1_000_000
OVERHEAD_MIB = 32  # the program, its libraries and its buffers
SLACK = 2.5  # on ten times the cost for ten times the size, since large tables miss the CPU's caches


def keyed(memory, rate="1/day", state="none"):
    return (f"resp: {{listen: '127.0.0.1:0'}}\nmemory: {memory}MiB\nstate_file: {state}\nworkers: 1\n"
            f"rules: [{{name: r, key: user, algorithm: token-bucket, rate: {rate}}}]")


def ask(server, first, end, words="user", options=""):
    """One decision for each number from `first` up to `end`, both whole thousands. Returns each verdict's count."""
    def send():
        block = "".join(f"PENSTOCK.CHECK {options} 1 {words} #-{number}\r\n" for number in range(1000)).encode()
        for thousand in range(first, end, 1000):
            connection.sendall(block.replace(b"#", b"%d" % thousand))
        connection.shutdown(socket.SHUT_WR)

    verdicts = collections.Counter()
    with socket.create_connection(("127.0.0.1", server.port)) as connection, connection.makefile("rb") as replies:
        sender = threading.Thread(target=send)
        sender.start()
        while lines := replies.read(MIB) + replies.readline():
            verdicts.update({name: lines.count(f"+{name}".encode()) for name in ("allow", "deny", "unavailable")})
        sender.join()
    return +verdicts


def test_ten_million_live_keys_fit_in_memory(serve):
    server = serve(keyed(512))
    assert ask(server, 0, MILLION) == {"allow": MILLION}
    tenth = cpu_seconds(server.process), peak_mib(server.process)
    assert ask(server, MILLION, 10 * MILLION) == {"allow": 9 * MILLION}
    whole = cpu_seconds(server.process), peak_mib(server.process)
    report("10 million keys", cpu_s=whole[0], peak_mib=whole[1], tenth_cpu_s=tenth[0], tenth_mib=tenth[1])
    assert whole[0] <= 10 * SLACK * tenth[0] and whole[1] <= min(10 * tenth[1], 512 + OVERHEAD_MIB)


def test_ten_million_open_receipts_take_no_memory(serve):
    server = serve("resp: {listen: '127.0.0.1:0'}\nstate_file: none\nworkers: 1\n"
                   "rules: [{name: r, algorithm: sliding-window, rate: 20000000/day}]")
    with redis.Redis("127.0.0.1", server.port) as client:
        first = client.execute_command("PENSTOCK.CHECK", "RECEIPT", 5)[5]
        assert ask(server, 0, 10 * MILLION, options="RECEIPT") == {"allow": 10 * MILLION}
        assert [client.execute_command("PENSTOCK.REFUND", first) for _ in "12"] == [1, 0]
        assert client.execute_command("PENSTOCK.CHECK", 0)[4] == b"10000000"
    report("10 million receipts", cpu_s=cpu_seconds(server.process), peak_mib=peak_mib(server.process))
    assert peak_mib(server.process) <= OVERHEAD_MIB


def test_ten_million_keys_are_saved_and_loaded_within_memory(serve, tmp_path):
    def cap_memory():  # it counts all that the system could not drop, and the threads' stacks in full
        resource.setrlimit(resource.RLIMIT_DATA, ((512 + 2 * OVERHEAD_MIB) * MIB,) * 2)

    rules = keyed(512, state=tmp_path / "keys.state")
    server = serve(rules, preexec_fn=cap_memory)
    assert ask(server, 0, 10 * MILLION) == {"allow": 10 * MILLION}
    server.stop()
    server = serve(rules, preexec_fn=cap_memory)
    report("restart", file_mib=(tmp_path / "keys.state").stat().st_size / MIB, cpu_s=cpu_seconds(server.process),
           mib=resident_mib(server.process))
    assert ask(server, 0, 10 * MILLION) == {"deny": 10 * MILLION}
    server.kill()


def test_a_flood_of_a_hundred_million_keys_frees_no_exhausted_key(serve):
    server = serve(keyed(64))
    assert ask(server, 0, 1000) == {"allow": 1000}
    verdicts = ask(server, 1000, 1000 + 100 * MILLION)
    report("100 million keys", **verdicts, cpu_s=cpu_seconds(server.process), peak_mib=peak_mib(server.process))
    assert verdicts["allow"] + verdicts["unavailable"] == 100 * MILLION
    assert peak_mib(server.process) <= 64 + OVERHEAD_MIB
    assert ask(server, 0, 1000) == {"deny": 1000}


def test_a_flood_of_keys_that_expire_is_admitted_in_the_same_memory(serve):
    server = serve(keyed(64, "10/s"))
    assert ask(server, 0, 20 * MILLION) == {"allow": 20 * MILLION}
    report("20 million brief keys", cpu_s=cpu_seconds(server.process), peak_mib=peak_mib(server.process))
    assert peak_mib(server.process) <= 64 + OVERHEAD_MIB


def test_fifty_thousand_open_connections(gateway, nginx):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    count = min(50_000, hard_limit * 9 // 10)
    server = gateway(nginx.url, f"rules: [{{name: r, algorithm: sliding-window, rate: {count}/day}}]",
                     "timeouts: {idle: 1h}", workers=2)
    before, costs = descriptors(server.process), []
    with contextlib.ExitStack() as cleanup:
        wires = []
        for number in range(count):
            if number in (0, count // 10):
                costs.append((cpu_seconds(server.process), resident_mib(server.process)))
            wires.append(Wire(socket.create_connection(("127.0.0.1", server.port),
                                                       source_address=(f"127.0.1.{1 + number % 250}", 0))))
            cleanup.callback(wires[-1].close)
            assert wires[-1].get().message().status == 200
        costs.append((cpu_seconds(server.process), resident_mib(server.process)))
        assert descriptors(server.process) >= before + count
        for wire in wires:
            wire.get()
        assert all(wire.message().status == 429 for wire in wires)
    (tenth_cpu, tenth_mib), (cpu, mib) = [(each[0] - costs[0][0], each[1] - costs[0][1]) for each in costs[1:]]
    report("open connections", count=count, bytes_each=mib * MIB / count, cpu_s=cpu, tenth_cpu_s=tenth_cpu,
           mib=mib, tenth_mib=tenth_mib)
    assert cpu <= 10 * SLACK * tenth_cpu and mib * MIB / count < 4096
    wait_for(lambda: descriptors(server.process) <= before + 2, "the connections to close")
    if count < 50_000:
        pytest.skip(f"passed with {count} connections only: the hard limit on open files is {hard_limit}")


def many_rules(count):
    return "resp: {listen: '127.0.0.1:0'}\nworkers: 2\nrules:\n" + "".join(
        f"  - {{name: r{number}, match: {{path: '/api/{number}/*'}}, key: user, algorithm: token-bucket, rate: 1/h}}\n"
        for number in range(1, count + 1))


def verdicts_of_each_rule(server, count):
    with redis.Redis("127.0.0.1", server.port) as client, client.pipeline(False) as batch:
        for number in range(1, count + 1):
            batch.execute_command("PENSTOCK.CHECK", 1, "user", "ada", "path", f"/api/{number}/x")
        replies = batch.execute()
    assert [reply[1] for reply in replies] == [b"r%d" % number for number in range(1, count + 1)]
    return {reply[0] for reply in replies}


def test_ten_thousand_rules_start_reload_and_decide(serve):
    costs = []
    for count in (1000, 10_000):
        server = serve(many_rules(count))
        start_s = cpu_seconds(server.process)
        assert verdicts_of_each_rule(server, count) == {b"allow"}
        server.rules_path.write_text(many_rules(count).replace("1/h", "1/day"))
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reloaded" in server.log(), "the reload")
        assert verdicts_of_each_rule(server, count) == {b"deny"}
        before_s = cpu_seconds(server.process)
        assert ask(server, 0, MILLION, "user ada path /api/777/x item") == {"deny": MILLION}
        costs.append((before_s, peak_mib(server.process), cpu_seconds(server.process) - before_s))
        report(f"{count} rules", start_cpu_s=start_s, with_reload_cpu_s=before_s, peak_mib=costs[-1][1],
               decision_us=costs[-1][2])
    few, many = costs
    assert many[0] <= 10 * SLACK * few[0] and many[1] <= 10 * few[1] and many[2] <= SLACK * few[2]


# 1,000 lines a second, up to 2 seconds out of order, from an address that changes every ten lines.
LOG = r"""BEGIN { for (n = 0; n < lines; n++) { s = int(n / 1000) + n % 3; a = int(n / 10);
    printf "10.%d.%d.%d - - [01/Jan/2027:%02d:%02d:%02d +0000] \"GET /item/%d HTTP/1.1\" 200 5 \"-\" \"curl\"\n",
        a / 65536, a / 256 % 256, a % 256, s / 3600, s / 60 % 60, s % 60, n } }"""


def test_a_log_of_ten_million_lines_is_replayed_in_bounded_memory(tmp_path):
    (tmp_path / "rules.yaml").write_text("rules: [{name: r, key: ip, algorithm: sliding-window, rate: 5/min}]")
    costs = []
    for lines in (MILLION, 10 * MILLION):
        with subprocess.Popen(["awk", "-v", f"lines={lines}", LOG], stdout=subprocess.PIPE) as writer, \
                subprocess.Popen([PENSTOCK, "replay", tmp_path / "rules.yaml", "-"], stdin=writer.stdout,
                                 stdout=subprocess.PIPE, text=True) as replay:
            peak = 0
            while not (ended := os.wait4(replay.pid, os.WNOHANG))[0]:
                peak = max(peak, peak_mib(replay))  # the one in `usage` includes this process's
                time.sleep(0.01)
            summary, (_, status, usage) = replay.stdout.read(), ended
        assert status == 0 and re.search(rf"allowed +{lines // 2} .*\n +refused +{lines // 2} ", summary), summary
        costs.append((usage.ru_utime + usage.ru_stime, peak))
        report(f"replay of {lines} lines", cpu_s=costs[-1][0], peak_mib=costs[-1][1])
    short, long = costs
    assert long[0] <= 10 * SLACK * short[0] and long[1] <= 1.5 * short[1]
