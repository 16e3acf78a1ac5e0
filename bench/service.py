"""The decision service, by RESP, HTTP and gRPC, beside a minimal GCRA script on Redis."""

import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha1
from pathlib import Path

from gateway_rig import KEY, SERVER_CORE, TURNS, Client, Figures, Load, Tables, Turn, free_port, serving
from gateway_servers import ADMITTED, REFUSED, request, rule_list
from redis import BASELINE, PROGRAM
from report import BUILD, OURS, ROUNDS, Measure, alternate_measures, wanted

KEYS, SAVED_KEYS = 100_000, 1_000_000
SAVE_SECONDS = 4  # Penstock saves at least this often
DOORS = {"resp": "resp", "http": "api", "grpc": "envoy"}


@dataclass(frozen=True)
class Row:
    """One row of the table. Its limit is one request every 6 seconds.

    The capacity is `room` if the load expects to be admitted, and otherwise 1.
    """

    work: str
    load: Load
    algorithm: str = "token-bucket"
    rules: int = 1
    other_rules: int = 0
    has_peer: bool = True  # also measure the Redis script, with the same connections and decisions in flight
    target: float | None = None
    saves: bool = False
    room: int = 10_000


def command(*words: object) -> str:
    return f"*{len(words)}\r\n" + "".join(f"${len(str(word))}\r\n{word}\r\n" for word in words)


@contextmanager
def penstock(row: Row, folder: Path) -> Iterator[Client]:
    port, room = free_port(), row.room if row.load.admitted else 1
    limit = f"rate: 10/min, capacity: {room}" if row.algorithm.endswith("bucket") else f"rate: {room}/day"
    (folder / "rules.yaml").write_text(f"""
workers: 1
state_file: {folder}/state
{DOORS[row.load.protocol]}: {{listen: "127.0.0.1:{port}"}}
{rule_list("user", f"algorithm: {row.algorithm}, {limit}", row.rules, row.other_rules, "item")}""")
    with serving([BUILD / "penstock", "serve", folder / "rules.yaml"], SERVER_CORE, port) as pid:
        client = Client(row.load, port, pid)
        if row.load.refused:
            client.visit_keys(1, admitted={"resp": CHECKS, "http": POSTS, "grpc": CALLS}[row.load.protocol].admitted)
        if row.saves:
            Client(PIPELINED, port, pid).visit_keys(SAVED_KEYS, CHECKS.admitted)
        yield client


@contextmanager
def redis(row: Row, folder: Path) -> Iterator[Client]:
    port, room = free_port(), row.room if row.load.admitted else 1
    call = command("EVALSHA", sha1(BASELINE.encode()).hexdigest(), 1, KEY, 6_000_000, room * 6_000_000)
    load = replace(row.load, requests=[call], protocol="resp", depth=row.load.depth * row.load.decisions, decisions=1,
                   admitted=":1", refused=":0" if row.load.refused else "")
    options = ["--bind", "127.0.0.1", "--port", port, "--dir", folder, "--enable-debug-command", "local", "--save", ""]
    with serving([PROGRAM, *options], SERVER_CORE, port) as pid:
        saving = [["DEBUG", "POPULATE", str(SAVED_KEYS)], ["BGSAVE"]] if row.saves else []
        for words in [["SCRIPT", "LOAD", BASELINE], *saving]:
            subprocess.run(["redis-cli", "-e", "-p", str(port), *words], check=True, capture_output=True)
        yield Client(load, port, pid)


def compare(row: Row) -> Figures:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        contenders: dict[str, Turn] = {OURS: stack.enter_context(penstock(row, folder)).turn}
        if row.has_peer:
            contenders["Redis script"] = stack.enter_context(redis(row, folder)).turn
        figures = alternate_measures(contenders, TURNS)
    return figures


def compare_while_saving(row: Row) -> Figures:
    """Each turn starts its own server, since a server that is saving would disturb the other contender's turn."""
    def turn(server: Callable[[Row, Path], AbstractContextManager[Client]], name: str) -> dict[Measure, float]:
        with tempfile.TemporaryDirectory() as folder, server(row, Path(folder)) as client:
            saved = Path(folder) / name
            before = saved.exists() and saved.stat().st_mtime_ns
            figures = client.turn()
            if before == (saved.exists() and saved.stat().st_mtime_ns):
                raise SystemExit(f"{name} was not saved during the turn.")
            return figures
    turns = {OURS: partial(turn, penstock, "state"), "Redis script": partial(turn, redis, "dump.rdb")}
    return alternate_measures(turns, max(ROUNDS // 3, 1))


ITEM = f'{{"attributes":{{"user":"{KEY}"}}}}'
CHECKS = Load([command("PENSTOCK.CHECK", 1, "user", KEY)], "*6\r\n+allow", protocol="resp", keys=KEYS)
PIPELINED = replace(CHECKS, connections=8, depth=32)
POSTS = Load([request(target="/v1/check", body=ITEM)], ADMITTED, keys=KEYS)
CALLS = Load([f"\x0a\x04shop\x12\x12\x0a\x10\x0a\x04user\x12\x08{KEY}"], "\x08\x01", protocol="grpc", keys=KEYS)


def rows() -> Iterator[Row]:
    throttles = replace(PIPELINED, requests=[command("CL.THROTTLE", KEY, 9999, 10, 60)], admitted="*5\r\n:0")
    yield Row("PENSTOCK.CHECK, 32 pipelined", PIPELINED, target=5)
    yield Row("CL.THROTTLE, 32 pipelined", throttles, target=5)
    for algorithm in ("leaky-bucket", "sliding-window", "fixed-window"):
        yield Row(f"RESP, 32 pipelined: {algorithm.replace('-', ' ')}", PIPELINED, algorithm, has_peer=False)
    yield Row("RESP, 32 pipelined: 5 rules", PIPELINED, rules=5, has_peer=False)
    yield Row("RESP, 32 pipelined: 1,000 rules of which 3 match", PIPELINED, rules=3, other_rules=997, has_peer=False)
    yield Row("RESP, 32 pipelined: refusing one key", replace(PIPELINED, admitted="", refused="*6\r\n+deny", keys=1))
    yield Row("RESP, 32 pipelined: ever-new keys, so the table grows", replace(PIPELINED, keys=0))
    receipts = replace(PIPELINED, requests=[command("PENSTOCK.CHECK", "RECEIPT", 1, "user", KEY)])
    yield Row("RESP, 32 pipelined: with a receipt", receipts, has_peer=False)
    repeats = replace(PIPELINED, requests=[command("PENSTOCK.CHECK", "ID", KEY, 1, "user", "ada")])
    yield Row("RESP, 32 pipelined: repeating idempotency keys", repeats, has_peer=False, room=KEYS * 10)
    yield Row("RESP, not pipelined", CHECKS)
    yield Row(f"RESP, not pipelined, while {SAVED_KEYS:,} keys are saved",
              replace(CHECKS, milliseconds=SAVE_SECONDS * 1000 + 500), saves=True)
    yield Row("HTTP API, one a request", POSTS)
    yield Row("HTTP API, refusing one key", replace(POSTS, admitted="", refused=REFUSED, keys=1))
    batches = [request(target="/v1/check", body=f"[{','.join(ITEM.replace(KEY, f'{key:08}') for key in keys)}]")
               for keys in zip(*[iter(random.sample(range(KEYS), KEYS // 2))] * 32)]
    yield Row("HTTP API, batches of 32", replace(POSTS, requests=batches, connections=8, decisions=32))
    yield Row("gRPC, one at a time on each connection", CALLS)
    yield Row("gRPC, 32 at a time on each connection", replace(CALLS, connections=8, depth=32))
    yield Row("gRPC, 32 at a time: refusing one key",
              replace(CALLS, connections=8, depth=32, admitted="", refused="\x08\x02", keys=1))


def run() -> None:
    tables = Tables("service", "Decisions of the service", "The server has one core, and the load generator has "
                    "another. There are 64 connections, or 8 in the rows that pipeline or batch requests. Unless a row "
                    f"says otherwise there are {KEYS:,} keys and one token bucket, and all requests are admitted. "
                    "Redis's CPU time does not include the child process that it forks to save its data.")
    for row in rows():
        if wanted(row.work):
            tables.add(row.work, (compare_while_saving if row.saves else compare)(row), row.target)
    tables.publish()
