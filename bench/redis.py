"""Limits shared through Redis, by the script and by the module: the server's CPU, the added latency, and memory.

Set REDIS_SERVER to use a different server program in all the rows except the Valkey ones.
"""

import functools
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from report import BUILD, OURS, ROOT, Figure, Measure, Table, alternate, alternate_measures, wanted

PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")
VALKEY = str(ROOT / "tests/redis/valkey-server")
KEYS = 100_000
PEER = "a GCRA script"
RATE = Measure("decisions", "a second of CPU")
PERCENTILES = [Measure(name, "us", lower_is_better=True) for name in ("p50", "p99", "p99.9")]
MEMORY = Measure("memory", "bytes a key", lower_is_better=True)
# A minimal GCRA script in plain doubles: the least that a shared limiter can do. Its arguments are the interval between
# requests and the burst, both in microseconds.
BASELINE = """
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or now, now) + ARGV[1]
if full_at - now > tonumber(ARGV[2]) then return 0 end
redis.call('SET', KEYS[1], full_at, 'PX', math.ceil((full_at - now) / 1000))
return 1
"""
FILL_FOR_BASELINE = """
local now = redis.call('TIME')[1] .. '000000'
for n = 0, ARGV[1] - 1 do redis.call('SET', string.format('user:%012d', n), now, 'EX', 3600) end
"""

Rule = dict[str, object]
BUCKET: Rule = {"algorithm": "token-bucket", "rate": "1/min", "capacity": 50_000}
SLIDING: Rule = {"algorithm": "sliding-window", "rate": "100/h"}
FIXED: Rule = {"algorithm": "fixed-window", "rate": "100/day"}
WARMING: Rule = {**BUCKET, "warmup": "1min"}


@dataclass(frozen=True)
class Load:
    rules: list[Rule]
    keys: int
    decisions: int
    in_flight: int = 64
    pattern: str = "uniform"
    mode: str = "loop"
    database: int = 0


@dataclass(frozen=True)
class Case:
    work: str
    load: Load
    targets: tuple[float | None, float | None] = (None, None)  # for the script and for the module


MANY_KEYS = Load([BUCKET], KEYS, KEYS)
ONE_AT_A_TIME = Load([BUCKET], KEYS, 2000, in_flight=1)


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    folder: Path
    has_module: bool
    databases: dict[str, int] = field(default_factory=dict)

    def command(self, *words: str) -> str:
        return subprocess.check_output(["redis-cli", "-p", str(self.port), *words], text=True).strip()

    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9

    def used_bytes(self) -> int:
        return int(self.command("INFO", "memory").split("used_memory:")[1].split()[0])

    def decide(self, load: Load) -> tuple[float, list[float]]:
        """Returns the seconds taken and the percentiles."""
        path = self.folder / "rules.json"
        named: list[Rule] = [{"name": f"rule-{at}", "key": ["user"], **rule} for at, rule in enumerate(load.rules)]
        section = {"url": f"redis://127.0.0.1:{self.port}/{load.database}", "timeout": "5s"}
        path.write_text(json.dumps({"redis": section, "rules": named}))
        words = (path, load.mode, load.pattern, load.keys, load.in_flight, load.decisions)
        output = subprocess.check_output([BUILD / "bench/bench_redis", *map(str, words)])
        _, seconds, *percentiles, by_module = map(float, output.split())
        if by_module != self.has_module:
            raise RuntimeError("the wrong one of the script and the module decided")
        return seconds, percentiles

    def run_baseline(self, load: Load) -> list[float]:
        """Run the GCRA script with as many calls, keys and calls in flight as `load`. Returns the percentiles."""
        clients = min(load.in_flight, 2)
        options = {"-p": self.port, "-r": load.keys, "-n": load.decisions, "-c": clients,
                   "-P": load.in_flight // clients}
        digest = self.command("SCRIPT", "LOAD", BASELINE)
        call = ["EVALSHA", digest, "1", "user:__rand_int__", "60000000", "3000000000000"]
        command = ["redis-benchmark", *(str(word) for option in options.items() for word in option), *call]
        output = subprocess.check_output(command, text=True)
        steps = [(float(share), float(ms)) for share, ms in re.findall(r"([\d.]+)% <= ([\d.]+) milli", output)]
        return [1000 * min(ms for share, ms in steps if share >= percent) for percent in (50, 99, 99.9)]

    def rate(self, run: Callable[[Load], object], load: Load) -> float:
        before = self.cpu_seconds()
        run(load)
        return load.decisions / (self.cpu_seconds() - before)

    def fill(self, load: Load) -> None:
        self.decide(replace(load, decisions=load.keys, in_flight=256, pattern="new", mode="loop"))

    def prepared(self, load: Load) -> Load:
        """Each set of rules has a database of its own, which is filled before its first use."""
        name = repr(load.rules)
        if name not in self.databases:
            self.databases[name] = len(self.databases) + 1
            self.fill(replace(load, database=self.databases[name]))
        return replace(load, database=self.databases[name])


@contextmanager
def started(program: str = PROGRAM, has_module: bool = False) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "",
                   *["--loadmodule", str(BUILD / "penstock-module.so")] * has_module]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                next(line for line in process.stdout or () if "Ready to accept" in line)
                yield Server(port, process.pid, Path(folder), has_module)
            finally:
                process.terminate()


Servers = Mapping[str, Server]


@contextmanager
def both_ways(program: str) -> Iterator[Servers]:
    with started(program, False) as plain, started(program, True) as with_module:
        plain.command("EVAL", FILL_FOR_BASELINE, "0", str(KEYS))
        yield {"script": plain, "module": with_module}


def flood_rule(server: Server) -> Rule:
    """A bucket whose rate is a thousandth of the request rate that this machine can generate."""
    seconds, _ = server.decide(Load([{**BUCKET, "rate": "1000/s", "capacity": 1}], 1, 3 * KEYS))
    return {**BUCKET, "rate": f"{round(3 * KEYS / seconds / 1000)}/s", "capacity": 10}


def redis_cases(server: Server) -> list[Case]:
    roomy: Rule = {**BUCKET, "rate": "1000000000/s", "capacity": 10**9}
    fewer = functools.partial(Load, keys=KEYS // 4, decisions=KEYS // 4)
    return [
        Case("100,000 keys in Redis", MANY_KEYS, (1.5, 4)),
        Case("one key in Redis, 1,000 times over its limit", Load([flood_rule(server)], 1, 10 * KEYS), (50, 50)),
        Case("one key in Redis, under its limit", Load([roomy], 1, 3 * KEYS), (10, 10)),
        Case("100,000 keys, Zipf", replace(MANY_KEYS, decisions=KEYS // 4, pattern="zipf")),
        Case("leaky bucket, 25,000 keys", fewer([{**BUCKET, "algorithm": "leaky-bucket"}])),
        Case("sliding window, 25,000 keys", fewer([SLIDING])),
        Case("fixed window, 25,000 keys", fewer([FIXED])),
        Case("total, 25,000 keys", fewer([{"total": 10**9}])),
        Case("a minute's fixed window, which is no hard cap, 25,000 keys", fewer([{**FIXED, "rate": "100/min"}])),
        Case("warm-up, 10,000 keys", Load([{**WARMING, "rate": "1000/s"}], KEYS // 10, KEYS // 5)),
        Case("three rules on each request, 10,000 keys", Load([BUCKET, SLIDING, FIXED], KEYS // 10, KEYS // 10)),
    ]


def add_rates(table: Table, servers: Servers, cases: list[Case], baseline: Load) -> None:
    rows = {work: (server, server.prepared(case.load), target)
            for case in cases for (way, server), target in zip(servers.items(), case.targets)
            if wanted(work := f"{case.work}, {way}")}
    if not rows:
        return
    plain = servers["script"]
    turns = {work: functools.partial(server.rate, server.decide, load) for work, (server, load, _) in rows.items()}
    figures = alternate({PEER: functools.partial(plain.rate, plain.run_baseline, baseline), **turns})
    for work in turns:
        table.add(work, RATE, {OURS: figures[work], PEER: figures[PEER]})
        table.add_lead(work, RATE, [PEER], rows[work][2])


def publish_rates(servers: Servers) -> None:
    table = Table("redis", "Limits shared through Redis: decisions per second of the Redis server's CPU time, with 64 "
                  "requests in flight unless a row says otherwise. The peer makes one call of a minimal GCRA script "
                  "for each decision, on 100,000 keys, with the same number of requests in flight.")
    add_rates(table, servers, redis_cases(servers["script"]), MANY_KEYS)
    for work, load in {"256 in flight": replace(MANY_KEYS, decisions=KEYS // 2, in_flight=256),
                       "one in flight": ONE_AT_A_TIME,
                       "a hard cap, one in flight": replace(ONE_AT_A_TIME, rules=[FIXED])}.items():
        add_rates(table, servers, [Case(f"100,000 keys, {work}", load)], load)
    with both_ways(VALKEY) as valkeys:
        add_rates(table, valkeys, [Case("100,000 keys in Valkey", MANY_KEYS)], MANY_KEYS)
    table.publish()


def publish_latencies(servers: Servers) -> None:
    def turn(server: Server, load: Load, is_peer: bool) -> dict[Measure, float]:
        return dict(zip(PERCENTILES, server.run_baseline(load) if is_peer else server.decide(server.prepared(load))[1]))

    table = Table("redis latency", "The latency that Redis on loopback adds to a decision, on 100,000 keys.")
    for name, load in {"one request in flight": replace(ONE_AT_A_TIME, decisions=3000),
                       "64 in flight": replace(MANY_KEYS, decisions=KEYS // 4),
                       "a hard cap, one in flight": replace(ONE_AT_A_TIME, rules=[FIXED], decisions=3000),
                       "a hard cap, 64 in flight": replace(MANY_KEYS, rules=[FIXED], decisions=KEYS // 4),
                       "the blocking C call": replace(ONE_AT_A_TIME, decisions=2000, mode="blocking")}.items():
        turns = {work: functools.partial(turn, server, load, False)
                 for way, server in servers.items() if wanted(work := f"{name}, {way}")}
        peer = {PEER: functools.partial(turn, servers["script"], load, True)} if turns and load.mode == "loop" else {}
        for measure, figures in alternate_measures({**peer, **turns}).items():
            for work in turns:
                table.add(work, measure, {OURS: figures[work], **{name: figures[name] for name in peer}})
    table.publish()


def bytes_per_key(server: Server, rule: Rule, keys: int, passes: int) -> float:
    server.command("FLUSHALL")
    before = server.used_bytes()
    for _ in range(passes):
        server.fill(Load([rule], keys, keys))
    time.sleep(0.2)  # for Redis to finish growing its tables
    return (server.used_bytes() - before) / int(server.command("DBSIZE"))


def publish_memory(servers: Servers) -> None:
    exact: Rule = {**SLIDING, "rate": "10/min"}
    cases = [("token or leaky bucket", BUCKET, KEYS // 4, 1), ("bucket with a warm-up", WARMING, KEYS // 4, 1),
             ("fixed window", FIXED, KEYS // 4, 1), ("sliding window, one record", exact, KEYS // 4, 1),
             ("sliding window, ten records", exact, KEYS // 16, 10)]
    table = Table("redis memory", "Bytes of Redis memory per key, including the key's name, its expiry and its share "
                  "of Redis's hash tables.")
    for name, rule, keys, passes in cases:
        for way, server in servers.items():
            if wanted(work := f"bytes of a {name}, {way}"):
                table.add(work, MEMORY, {OURS: Figure([bytes_per_key(server, rule, keys, passes)])})
    table.publish()


def run() -> None:
    with both_ways(PROGRAM) as servers:
        publish_rates(servers)
        publish_latencies(servers)
        publish_memory(servers)
