"""What a decision by a rule file costs: by the number of rules and keys, by feature, and beside Guava."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from report import OURS, Figure, Measure, Table, Target, wanted
from turns import CPU, GUAVA, TAIL, THROUGHPUT, Setup, Work, race

Rule = dict[str, object]
Figures = dict[Measure, dict[str, Figure]]

MILLION = 1_000_000
# Every request is admitted, and its key stays in the table for the whole run.
BUCKET: Rule = {"algorithm": "token-bucket", "rate": "2/min", "capacity": 50 * MILLION}
SPENT: Rule = {"algorithm": "token-bucket", "rate": "1/day"}

BUY = {"method": "POST", "path": "/api/{version}/buy/{item}"}
BY_USER: Rule = {"key": "header.x-user-id"}
BY_ITEM: Rule = {"match": BUY, "key": "param.item"}
THREE: list[Rule] = [{"match": {"host": "shop.example"}}, {"match": BUY, **BY_USER}, BY_ITEM]
FIVE: list[Rule] = [*THREE, {"key": "ip"}, {"match": {"path": "/api/*"}, "key": ["ip", "header.x-user-id"]}]
PASS = "a waiting room's pass, in a cookie"


def near_miss(number: int) -> Rule:
    """A rule that nearly matches the measured request, but does not cover it."""
    matches = [
        {"method": "POST", "path": f"/api/{{version}}/buy{number}/{{item}}"},
        {"host": "shop.example", "path": f"/api/v1/page{number}/*"},
        {"method": "POST", "host": f"*.tenant{number}.example"},
        {"path": "/api/*", "ip": f"10.{number // 256}.{number % 256}.0/24"},
        {"path": "/api/*", "header.x-user-id": f"partner-{number:08}"},
    ]
    return {"match": matches[number % len(matches)], "key": "ip"}


def with_overrides(suffix: str) -> list[Rule]:
    limit = {"rate": "3/min", "capacity": 50 * MILLION}
    return [{**BY_ITEM, "overrides": {f"user-{number:011}{suffix}": limit for number in range(100_000)}}]


@dataclass(frozen=True)
class Row:
    rules: list[Rule] = field(default_factory=lambda: [BY_ITEM])
    limit: Rule = field(default_factory=BUCKET.copy)
    call: str = "decide"
    keys: int = 1024
    key_bytes: int = 16
    pattern: str = "uniform"
    threads: int = 1

    def write(self, path: Path, **changes: object) -> None:
        rules = [self.limit | rule | changes | {"name": f"r{number}"} for number, rule in enumerate(self.rules)]
        path.write_text(json.dumps({"memory": "1GiB", "rules": rules}))

    def work(self, folder: Path) -> Work:
        """Rows with the same rules, call and keys share a file, and so a process."""
        path = folder / f"{hash(repr((self.rules, self.limit)))}.json"
        self.write(path)
        if self.call == "reloading":
            self.write(Path(f"{path}.other"), rate="3/min")
        setup = Setup(f"rules-{self.call}", str(path), keys=self.keys, key_bytes=self.key_bytes)
        return Work(setup, self.pattern, self.threads, admits=self.limit != SPENT)


def by_rules() -> dict[str, Row]:
    return {
        "1 rule for all requests, by a header": Row([BY_USER]),
        "1 rule for all requests, by address": Row([{"key": "ip"}]),
        "1 rule": Row(),
        "3 rules": Row(THREE),
        "5 rules": Row(FIVE),
        "1,000 rules, 3 match": Row([*THREE, *map(near_miss, range(997))]),
        "10,000 rules, 3 match": Row([*THREE, *map(near_miss, range(9997))]),
    }


def by_feature() -> dict[str, Row]:
    ramp = {"from": "1/min", "start": time.strftime("%FT00:00Z", time.gmtime()), "over": "2d"}
    breaker = {"failure_ratio": 0.5, "min_calls": 20, "window": "10s", "open_for": "5s"}
    return {
        "leaky bucket": Row(limit={**BUCKET, "algorithm": "leaky-bucket"}),
        "sliding window": Row(limit={"algorithm": "sliding-window", "rate": "1000000000/h"}),
        "fixed window": Row(limit={"algorithm": "fixed-window", "rate": "1000000000/h"}),
        "sliding window of 30 days": Row(limit={"algorithm": "sliding-window", "rate": "1000000000000/30day"}),
        "total": Row(limit={"total": 10**12}),
        "total with refunds, with a report": Row(limit={"total": 10**12, "refund": "4xx"}, call="report"),
        "warm-up": Row(limit={"algorithm": "token-bucket", "rate": "1000000000/s", "warmup": "1h"}),
        "ramp": Row(limit={**BUCKET, "capacity": MILLION, "ramp": ramp}),
        "100,000 values overridden": Row(with_overrides("")),
        "100,000 patterns overridden": Row(with_overrides("*")),
        "concurrency limit, with a report": Row(limit={"concurrency": 10}, call="report"),
        "breaker, with a report": Row([{"match": BUY}], {"breaker": breaker}, call="report"),
        PASS: Row([{**BY_ITEM, "on_refuse": {"waiting_room": {"pass": "15min", "pass_rate": "1000000/s"}}}],
                  call="pass"),
        "128-byte keys": Row(key_bytes=128),
        "batches of 32": Row(call="batch"),
    }


def by_few_keys() -> dict[str, Row]:
    return {
        "1 key": Row(keys=1),
        "refusing 1 key": Row(limit=SPENT, keys=1),
        "refusing 1,024 keys": Row(limit=SPENT),
        "1,024 keys, Zipf": Row(pattern="zipf"),
        "1,024 keys, two threads": Row(threads=2),
        "refusing 1 key, two threads": Row([{"match": BUY}], SPENT, threads=2),
        "3 rules, two threads": Row(THREE, threads=2),
    }


def by_many_keys() -> dict[str, Row]:
    return {
        "10,000,000 keys": Row(keys=10 * MILLION),
        "10,000,000 keys, Zipf": Row(keys=10 * MILLION, pattern="zipf"),
        "10,000,000 keys, two threads": Row(keys=10 * MILLION, threads=2),
        "1,000,000 keys, batches of 32": Row(keys=MILLION, call="batch"),
    }


def measure(rows: Mapping[str, Row], folder: Path, counts: bool = True) -> Figures:
    return race({work: (OURS, row.work(folder)) for work, row in rows.items() if wanted(work)}, counts)


def add(table: Table, figures: Figures, measures: list[Measure]) -> None:
    for each in measures:
        for work, figure in figures.get(each, {}).items():
            table.add(work, each, {OURS: figure})


def publish_costs(folder: Path) -> None:
    table = Table("rules", "Decisions by a rule file from C, on requests with five attributes. Unless a row says "
                  "otherwise, there is one token bucket rule, which matches a method and a path pattern and is keyed "
                  "by a part of the path. One thread decides 1,024 keys of 16 bytes, and all requests are admitted. "
                  "The percentiles are times of a single call, and include one reading of the clock.")
    ever_new = {"ever-new keys, up to 500,000": Row(keys=500_000, pattern="new")}
    for rows in (by_rules(), by_feature(), by_few_keys(), by_many_keys(), ever_new):
        figures = measure(rows, folder)
        add(table, figures, [THROUGHPUT, CPU, *TAIL[:2]])
        cpu, crowded = figures.get(CPU, {}), "1,000 rules, 3 match"
        if crowded in cpu and "3 rules" in cpu:
            table.add_ratio(crowded, "cost over its 3 rules", cpu[crowded] / cpu["3 rules"], Target(2, at_most=True))
        if PASS in cpu:
            table.add(PASS, CPU, {OURS: cpu[PASS]}, Target(1000, at_most=True))
    table.publish()


def publish_lead(folder: Path) -> None:
    table = Table("rules", "Nanoseconds of CPU time to check a request against three limits: one for the whole site, "
                  "and two with a million keys each. Guava is given keys that are already hashed. Penstock extracts "
                  "the keys from the request, and charges all three limits or none.")
    rows = {
        "three rules from C, 1,000,000 keys": Row([{}, BY_USER, {"key": "ip"}], keys=MILLION),
        "three rules from C that match a host, method and path, 1,000,000 keys": Row(THREE, keys=MILLION),
    }
    entries = {work: (OURS, row.work(folder)) for work, row in rows.items() if wanted(work)}
    cpu = race({**entries, GUAVA: (GUAVA, Work(Setup("three", keys=MILLION)))})[CPU] if entries else {}
    for work in entries:
        table.add(work, CPU, {OURS: cpu[work], GUAVA: cpu[GUAVA]})
        table.add_lead(work, CPU, [GUAVA], target=3)
    table.publish()


def publish_pauses(folder: Path) -> None:
    table = Table("rules", "The time of a single call, with a million keys and calls made back to back. A reload "
                  "delays every call that arrives during it, by up to the time in the `longest` column.")
    for work, call in (("undisturbed", "decide"), ("while state is saved", "saving"),
                       ("while reloads change the limit", "reloading")):
        add(table, measure({work: Row(keys=MILLION, call=call)}, folder, counts=False), TAIL)
    table.publish()


def run() -> None:
    with TemporaryDirectory() as folder:
        for publish in (publish_costs, publish_lead, publish_pauses):
            publish(Path(folder))
