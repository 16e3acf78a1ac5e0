"""The example shop and its PostgreSQL at ten times their capacity, with and without Penstock.

An order is useful if it is answered with 200 within a second. Two baselines are measured directly on the unguarded
shop: its peak throughput with a few clients, and its unloaded p99 with one client. PostgreSQL has half of the cores to
itself, as if it had its own machine. The shop, the gateway and the clients share the other half.
"""

import os
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from report import BUILD, OURS, ROOT, ROUNDS, Figure, Measure, Table, Target, number, wanted

OVERLOAD = 10
CORES = sorted(os.sched_getaffinity(0))
DATABASE_CORES, OTHER_CORES = CORES[len(CORES) // 2:], CORES[:len(CORES) // 2] or CORES
TURNS = 3 * ROUNDS
SETTLING, LEAD, TURN, STALL, AFTERWARDS = 2.5, 0.1, 0.5, 2, 3  # seconds
GATEWAY, LIBRARY, BARE = "overload: the gateway's `concurrency: auto`", "overload: the library", "overload: unguarded"
ORDERS, LATENCY = Measure("useful", "orders/s"), Measure("their p99", "ms", lower_is_better=True)
SLOWDOWN = Measure("of the unloaded p99", "x", lower_is_better=True)
RECOVERY = Measure(f"recovery from a {STALL} s stall", "s", lower_is_better=True)
RULES = """
gateway: {listen: "127.0.0.1:0", upstream: "http://127.0.0.1:${SHOP_PORT}"}
rules: [{name: database, concurrency: auto}]
"""


@dataclass(frozen=True)
class Order:
    start: float
    latency: float
    status: int


@dataclass(frozen=True)
class Baseline:
    peak: float
    p99: float


@contextmanager
def running(command: Sequence[str | Path], ready: str, environment: Mapping[str, str]) -> Iterator[str]:
    """Yields what the pattern `ready` finds in the program's output."""
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "w") as output:
        process = subprocess.Popen(command, env={**os.environ, **environment}, stdout=output, stderr=output)
        try:
            while not (found := re.findall(ready, Path(log.name).read_text(), re.M)):
                if process.poll() is not None:
                    raise RuntimeError(log.read())
                time.sleep(0.02)
            yield found[0]
        finally:
            process.terminate()
            process.wait()


def offer(port: str, seconds: float, rate: float, clients: int) -> list[Order]:
    command = [str(word) for word in (BUILD / "bench" / "overload_client", port, seconds, rate, clients)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [Order(float(start), float(latency), int(status)) for start, latency, status in map(str.split, lines)]


def useful(orders: Sequence[Order], start: float, seconds: float) -> list[float]:
    """The latencies of the useful orders that were answered in that time."""
    return [order.latency for order in orders
            if order.status == 200 and start <= order.start + order.latency < start + seconds]


def p99(latencies: Sequence[float]) -> float:
    return sorted(latencies)[len(latencies) * 99 // 100] if latencies else float("inf")


def compare(bare: str, ports: Mapping[str, str], clients: int) -> tuple[Baseline, dict[str, list[float]]]:
    """Short turns, since a shared machine's speed drifts. Returns the useful orders' latencies, by contender."""
    few = 2 * len(DATABASE_CORES)
    rate = OVERLOAD * len(useful(offer(bare, TURN, 0, few), 0, TURN)) / TURN
    for port in ports.values():
        offer(port, SETTLING, rate, clients)
    alone: list[float] = []
    at_peak = 0
    latencies: dict[str, list[float]] = {name: [] for name in ports}
    for turn in range(1, TURNS + 1):
        alone += useful(offer(bare, TURN, 0, 1), 0, TURN)
        at_peak += len(useful(offer(bare, LEAD + TURN, 0, few), LEAD, TURN))
        for name, port in ports.items():
            latencies[name] += useful(offer(port, LEAD + TURN, OVERLOAD * at_peak / turn / TURN, clients), LEAD, TURN)
    return Baseline(at_peak / TURNS / TURN, p99(alone)), latencies


def recovery(port: str, database: Mapping[str, str], baseline: Baseline, usual: float, clients: int) -> float:
    """Stall the database, and return the seconds from the end of the stall until the shop has recovered.

    It has recovered at the start of the first second that has at least 90% of the usual throughput, and a p99 of at
    most three times the unloaded p99.
    """
    stall = ["-c", "SELECT pg_sleep(0.5)", "-c", f"BEGIN; LOCK orders; SELECT pg_sleep({STALL}); COMMIT"]
    with subprocess.Popen(["psql", "-X", *stall], env={**os.environ, **database}, stdout=subprocess.DEVNULL) as psql:
        orders = offer(port, 0.5 + STALL + AFTERWARDS, OVERLOAD * baseline.peak, clients)
    if psql.returncode:
        raise RuntimeError("psql could not stall the database")
    for tenth in range(10 * (AFTERWARDS - 1) + 1):
        latencies = useful(orders, 0.5 + STALL + tenth / 10, 1)
        if len(latencies) >= 0.9 * usual and p99(latencies) <= 3 * baseline.p99:
            return tenth / 10
    return float("inf")


def add_row(table: Table, work: str, latencies: Sequence[float], seconds: float, baseline: Baseline) -> None:
    """All turns are pooled, since one has too few orders for a p99."""
    orders, slowest = Figure([len(latencies) / seconds]), Figure([1000 * p99(latencies)])
    table.add(work, ORDERS, {OURS: orders})
    table.add(work, LATENCY, {OURS: slowest})
    table.add_ratio(work, "of the peak", orders / Figure([baseline.peak]), None if work == BARE else Target(0.9))
    table.add(work, SLOWDOWN, {OURS: slowest / Figure([1000 * baseline.p99])},
              None if work == BARE else Target(3, at_most=True))


def run() -> None:
    if not any(map(wanted, (GATEWAY, LIBRARY, BARE))):
        return
    files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 8192)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    shop, port_line = [BUILD / "examples" / "shop-postgres"], r"^\d+$"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        rules = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rules.yaml"
        rules.write_text(RULES)
        database = {"PGHOST": folder, "PGUSER": "postgres", "SHOP_ORDER_RATE": "1000000"}
        stack.callback(os.sched_setaffinity, 0, CORES)
        os.sched_setaffinity(0, DATABASE_CORES)
        stack.enter_context(running([ROOT / "examples" / "shop" / "postgres", folder], "ready to accept", {}))
        os.sched_setaffinity(0, OTHER_CORES)
        bare = stack.enter_context(running(shop, port_line, {**database, "SHOP_UNGUARDED": "1"}))
        guarded = stack.enter_context(running(shop, port_line, database))
        gateway = stack.enter_context(running([BUILD / "penstock", "serve", rules], r"gateway listening on \S+:(\d+)",
                                              {"SHOP_PORT": bare, "STATE_DIRECTORY": str(rules.parent)}))
        ports = {work: port for work, port in ((GATEWAY, gateway), (LIBRARY, guarded)) if wanted(work)}
        clients, seconds = files - 100, TURNS * TURN
        baseline, latencies = compare(bare, ports, clients)
        table = Table("overload", f"The shop is offered {OVERLOAD} times its peak throughput, which is "
                      f"{number(baseline.peak)} orders a second. With a single client, its p99 latency (the unloaded "
                      f"p99) is {number(1000 * baseline.p99)} ms.")
        for work, port in ports.items():
            add_row(table, work, latencies[work], seconds, baseline)
            back = recovery(port, database, baseline, len(latencies[work]) / seconds, clients)
            table.add(work, RECOVERY, {OURS: Figure([back])}, Target(AFTERWARDS - 1, at_most=True))
        if wanted(BARE):  # last, since it is left with a backlog
            flood = offer(bare, 2, OVERLOAD * baseline.peak, clients)
            add_row(table, BARE, useful(flood, 1, 1), 1, baseline)
    table.publish()
