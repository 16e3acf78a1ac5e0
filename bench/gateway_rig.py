"""What the gateway, edge and service tables share: servers on one core, load from another, and many short turns."""

import itertools
import json
import os
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from report import BUILD, OURS, ROUNDS, Figure, Measure, Table, Target

SERVER_CORE, CLIENT_CORE = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))
PORTS = itertools.cycle(random.sample(range(10000, 30000), 20000))
TURNS = 2 * ROUNDS
KEY = "########"  # in a request, it stands for a key

CPU = Measure("CPU", "us", lower_is_better=True)
THROUGHPUT = Measure("throughput", "thousand/s")
P99, P999 = (Measure(name, "us", lower_is_better=True) for name in ("p99", "p99.9"))
ADMITTED_P50, ADMITTED_P99 = (Measure(f"{name} of those admitted", "us", True) for name in ("p50", "p99"))

WRK_SCRIPT = """
init = function() batch = string.rep(wrk.format(), %d) end
request = %d > 1 and function() return batch end or nil
done = function(run, latency)
    local errors = run.errors
    io.stderr:write(string.format("[%%d, %%d, %%d, %%d, %%d, %%d]", run.requests, run.duration, errors.status,
        errors.connect + errors.read + errors.write, latency:percentile(99), latency:percentile(99.9)))
end
"""

Turn = Callable[[], Mapping[Measure, float]]
Figures = Mapping[Measure, Mapping[str, Figure]]


def free_port() -> int:
    """Returns a free port that was not returned recently.

    It is below the ephemeral range, so no outgoing connection takes it before the server binds it.
    """
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(PORTS)))
            return port


def on_core(core: int, command: Sequence[object]) -> list[str]:
    if SERVER_CORE == CLIENT_CORE:
        raise SystemExit("This table needs two cores.")
    return ["taskset", "-c", str(core), *map(str, command)]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command: Sequence[object], core: int, port: int) -> Iterator[int]:
    """Yields the server's process id, once it listens."""
    with tempfile.TemporaryFile("w+") as log, tempfile.TemporaryDirectory() as folder:
        with subprocess.Popen(on_core(core, command), stdout=log, stderr=log, cwd=folder) as server:
            try:
                deadline = time.monotonic() + 10
                while not is_listening(port):
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise SystemExit(f"{command[0]} did not start:\n{log.read()}")
                    time.sleep(0.002)
                yield server.pid
            finally:
                server.kill()


def cpu_microseconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1000


@dataclass(frozen=True)
class Load:
    """The load for one turn. gateway_load.c explains most of the fields.

    An answer that starts with neither `admitted` nor `refused` is an error.
    """

    requests: Sequence[str] = field(repr=False)
    admitted: str = ""
    refused: str = ""
    protocol: str = "http"
    connections: int = 64
    depth: int = 1
    milliseconds: int = 70
    rate: int = 0
    keys: int = 1
    tls: bool = False
    reconnects: bool = False
    resumes: bool = False
    decisions: int = 1  # in each request


@dataclass
class Client:
    load: Load
    port: int
    pid: int
    first_key: int = 0

    def run(self, load: Load) -> dict[str, int]:
        options = {**vars(load), "port": self.port, "pid": self.pid, "first_key": self.first_key}
        arguments = [f"{name}={+value if isinstance(value, int) else value}"
                     for name, value in options.items() if name != "requests"]
        turn = subprocess.run(on_core(CLIENT_CORE, [BUILD / "bench" / "gateway_load", *arguments]),
                              input="\0".join(load.requests).encode(), stdout=subprocess.PIPE)
        if turn.returncode:
            raise SystemExit(f"This load failed: {load}")
        report: dict[str, int] = json.loads(turn.stdout)
        self.first_key = report["next_key"]
        return report

    def visit_keys(self, count: int, admitted: str) -> None:
        """Sends at least one request for each of the first `count` keys."""
        load = replace(self.load, admitted=admitted, keys=0, milliseconds=10, rate=0)
        while self.first_key < count:
            self.run(load)

    def turn(self) -> dict[Measure, float]:
        report = self.run(self.load)
        decisions = report["answers"] * self.load.decisions
        figures = {CPU: report["cpu_ns"] / decisions / 1000, THROUGHPUT: decisions / report["wall_ns"] * 1e6}
        if self.load.rate and not report["admitted"]:
            raise SystemExit(f"Nothing was admitted of {self.load}")
        if self.load.rate:
            return {ADMITTED_P50: report["admitted_p50_ns"] / 1000, ADMITTED_P99: report["admitted_p99_ns"] / 1000}
        return figures | {P99: report["p99_ns"] / 1000, P999: report["p999_ns"] / 1000}

    def turn_by_wrk(self) -> dict[Measure, float]:
        """wrk's duration is in whole seconds, but it checks for SIGINT every 100 ms, so this turn takes 200 ms."""
        load, url = self.load, f"http://127.0.0.1:{self.port}/"
        with tempfile.NamedTemporaryFile("w") as script:
            print(WRK_SCRIPT % (load.depth, load.depth), file=script, flush=True)
            command = on_core(CLIENT_CORE, ["wrk", "-t1", f"-c{load.connections}", "-d1s", "-s", script.name, url])
            before = cpu_microseconds(self.pid)
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as wrk:
                time.sleep(0.17)
                wrk.send_signal(signal.SIGINT)
                requests, microseconds, refusals, failures, p99, p999 = json.loads(wrk.communicate()[1])
        if not requests or failures or refusals != (0 if load.admitted else requests):
            raise SystemExit(f"wrk got {refusals} refusals and {failures} failures in {requests} requests of {load}")
        figures = {CPU: (cpu_microseconds(self.pid) - before) / requests, THROUGHPUT: requests / microseconds * 1000}
        # With pipelining, wrk often reports a percentile as 0.
        return figures | {P99: p99, P999: p999} if load.depth == 1 else figures


class Tables:
    """Two tables: one for the server's CPU time, which has the targets, and one for what the client measured."""

    def __init__(self, name: str, subject: str, method: str) -> None:
        self.cpu = Table(name, f"{subject}: microseconds of server CPU time for each one. {method}")
        self.seen = Table(f"{name}-latency", f"{subject}, as measured by the client during the same turns. The client "
                                             "also has only one core, and in some rows that limits the throughput.")

    def add(self, work: str, figures: Figures, target: float | None = None) -> None:
        for measure, contenders in figures.items():
            (self.cpu if measure == CPU else self.seen).add(work, measure, contenders)
        if peers := [name for name in figures[CPU] if name not in (OURS, "floor")]:
            leads = [figures[CPU][peer] / figures[CPU][OURS] for peer in peers]
            self.cpu.add_ratio(work, "lead over the best peer", min(leads, key=lambda lead: lead.median),
                               Target(target) if target else None)

    def publish(self) -> None:
        self.cpu.publish()
        self.seen.publish()
