"""`penstock replay` deciding traffic, beside mawk merely counting its lines by address and second."""

import random
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from report import BUILD, OURS, ROUNDS, Measure, Table, alternate, wanted

SPEED = Measure("speed", "million lines/s")
ONE_RULE = """
rules:
  - {name: per-ip, key: [ip], algorithm: token-bucket, rate: 2/s, capacity: 5}
"""
THREE_RULES = ONE_RULE + """
  - {name: per-item, match: {path: "/buy/{item}"}, key: [param.item], algorithm: sliding-window, rate: 5/10s}
  - {name: site, algorithm: fixed-window, rate: 25000/min}
"""
RULE_FILES = {"one rule": ONE_RULE, "three rules": THREE_RULES}
TARGETS = ["/buy/sku-%d", "/search?q=tea&page=%d", "/static/images/product-%d.jpg"]
AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36",
    "curl/7.88.1",
]


@dataclass(frozen=True)
class Format:
    name: str
    header: str
    start: str  # the start of a line, which has the address
    stamp: str  # for strftime
    rest: str
    separator: str  # mawk's field separator; `fields` names the fields that then hold the address and the second
    fields: str


LOG = Format("a combined log", "", "%s - - ", "[%d/%b/%Y:%H:%M:%S +0000] ",
             '"GET %(path)s HTTP/1.1" 200 %(size)d "https://shop.example/" "%(agent)s"\n', " ", "$1 $4")
CSV = Format("CSV", "ip,time,method,path,status,bytes\n", "%s,", "%FT%TZ,", "GET,%(path)s,200,%(size)d\n", ",", "$1 $2")
JSON_LINES = Format("JSON Lines", "", '{"ip":"%s",', '"time":"%FT%TZ",',
                    '"method":"GET","path":"%(path)s","status":200,"bytes":%(size)d}\n', '"', "$4 $8")


@dataclass(frozen=True)
class Traffic:
    format: Format
    lines: int
    addresses: int

    def __str__(self) -> str:
        return f"replay of {self.format.name}, {self.lines:,} lines, {self.addresses:,} addresses"

    def write(self, path: Path) -> None:
        """A few addresses send much of the traffic, and one line in ten is logged up to half a minute late."""
        dice, form = random.Random(1), self.format
        per_second = 5000 if self.addresses < 1000 else 500
        start = cache(lambda client: form.start % f"10.{client >> 16}.{client >> 8 & 255}.{client & 255}")
        stamp = cache(lambda second: time.strftime(form.stamp, time.gmtime(1_800_000_000 + second)))
        rests = [form.rest % {"path": target % number, "size": dice.randrange(99999), "agent": dice.choice(AGENTS)}
                 for target in TARGETS for number in range(1000)]
        delays = dice.choices([*range(30), *[0] * 270], k=self.lines)
        with path.open("w") as file:
            file.write(form.header)
            file.writelines(start(int(self.addresses * dice.random() ** 4)) + stamp(line // per_second - delay) + rest
                            for line, (delay, rest) in enumerate(zip(delays, dice.choices(rests, k=self.lines))))


ROWS = [
    Traffic(LOG, 500_000, 10),
    Traffic(LOG, 200_000, 100_000),
    Traffic(LOG, 10_000, 10),
    Traffic(LOG, 10_000, 100_000),
    Traffic(CSV, 300_000, 10),
    Traffic(JSON_LINES, 300_000, 10),
]


def million_lines_a_second(command: Sequence[object], lines: int) -> float:
    start = time.perf_counter()
    output = subprocess.check_output([str(word) for word in command], text=True)
    elapsed = time.perf_counter() - start
    if not output.startswith(f"{lines} requests"):
        raise SystemExit(f"{command[0]} did not read every line:\n{output}")
    return lines / elapsed / 1e6


def measure(table: Table, traffic: Traffic, folder: Path) -> None:
    path, form = folder / "traffic", traffic.format
    traffic.write(path)
    count = f'{{ seen[{form.fields}]++ }} END {{ print NR - {len(form.header.splitlines())}, "requests" }}'
    commands = {name: [BUILD / "penstock", "replay", folder / name, path] for name in RULE_FILES}
    commands["mawk"] = ["mawk", "-F", form.separator, count, path]
    figures = alternate({name: partial(million_lines_a_second, command, traffic.lines)
                         for name, command in commands.items()}, ROUNDS * (3 if traffic.lines < 100_000 else 1))
    for name in RULE_FILES:
        table.add(f"{traffic}, {name}", SPEED, {OURS: figures[name], "mawk": figures["mawk"]})
        table.add_lead(f"{traffic}, {name}", SPEED, ["mawk"], target=1)


def run() -> None:
    table = Table("replay", "Millions of lines a second of wall-clock time, including start-up, on one thread. mawk "
                  "only counts the lines by address and second.")
    with tempfile.TemporaryDirectory() as folder:
        for name, rules in RULE_FILES.items():
            (Path(folder) / name).write_text(rules)
        for traffic in ROWS:
            if any(wanted(f"{traffic}, {name}") for name in RULE_FILES):
                measure(table, traffic, Path(folder))
    table.publish()
