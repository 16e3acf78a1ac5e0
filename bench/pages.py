"""Write the figures of a full run into the manual, so that none is copied by hand.

docs/benchmarks.md and docs/performance.svg are written whole. In docs/performance.md and README.md, only the text
between a line `<!-- make bench: NAME -->` and the next `<!-- end -->` is replaced.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import chart
from report import OURS, ROOT, ROUNDS, Record, markdown_table, number, wrap

# The title and the introduction of each module's section in docs/benchmarks.md, in the order of that page.
SECTIONS = {
    "library": ("In process", "Calls of libpenstock, beside Guava's `RateLimiter` and Go's `x/time/rate`."),
    "rules": ("By a rule file", "Calls of libpenstock-rules, which also matches each request and builds its keys."),
    "gateway": ("The gateway", """nginx uses `limit_req`, and HAProxy a stick table. All the servers keep connections
        alive and log nothing. The floor is a program that only sends a fixed answer or relays bytes, without parsing or
        deciding anything."""),
    "edge": ("TLS, tokens and body fields", "The gateway with the features for [the internet](internet.md)."),
    "service": ("The decision service", "The peer is a minimal GCRA script in Redis."),
    "redis": ("Through Redis", """Each row is decided by Penstock's script or by its [module](module.md). Both store
        the same values. [Sizing](redis.md#sizing) shows how to plan with these figures."""),
    "overload": ("Under overload", """The [example shop](protection.md) keeps its orders in PostgreSQL. An order is
        useful if it is answered with 200 within a second. PostgreSQL has half of the cores, and the shop, the gateway
        and the clients share the other half."""),
    "room": ("The waiting room", """The CPU time to issue a new ticket and to answer a visitor who returns with one,
        and the memory for each visitor in line."""),
    "replay": ("Replay", "`penstock replay`, compared with a mawk script that does much less work."),
}
INTRODUCTION = """[Performance](performance.md) explains the method and the terms. Each program is measured in many
    short runs, called turns. Each figure is the median of its turns, followed in brackets by the lowest and the
    highest."""
MARKED_TEXT = re.compile(r"^(<!-- make bench: (\w+) -->\n).*?^(<!-- end -->)$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Column:
    heading: str
    contender: str
    measure: str


@dataclass(frozen=True)
class Summary:
    """A table of docs/performance.md. `works` lists its rows, by the name of the benchmark table that has them."""

    works: Mapping[str, Sequence[str]]
    columns: Sequence[Column]
    with_lead: bool = True


def by_contender(measure: str, *peers: str) -> list[Column]:
    return [Column(contender, contender, measure) for contender in (OURS, *peers)]


SUMMARIES = {
    "library": Summary({"library": [
        "one limiter, reading the clock", "1,024 keys", "1,024 keys, refusing", "1,000,000 keys",
        "1,000,000 keys, batches of 32", "two threads, 500,000 keys each"]}, by_contender("throughput", "Guava", "Go")),
    "memory": Summary({"library": ["1,000,000 keys", "1,000,000 keys, sliding-window"]},
                      by_contender("memory", "Guava", "Go"), with_lead=False),
    "gateway": Summary({
        "gateway": ["refusing a flood", "refusing a flood, 16 requests pipelined", "proxying admitted requests"],
        "edge": ["TLS: proxying admitted requests", "TLS: a new connection for each request",
                 "RS256: proxying for 500 users"]}, by_contender("CPU", "nginx", "HAProxy")),
    "service": Summary({"service": [
        "RESP, not pipelined", "PENSTOCK.CHECK, 32 pipelined", "HTTP API, one a request",
        "gRPC, one at a time on each connection"]}, by_contender("CPU", "Redis script")),
    "redis": Summary({"redis": [
        "100,000 keys in Redis, script", "100,000 keys in Redis, module",
        "one key in Redis, 1,000 times over its limit, script"]}, by_contender("decisions", "a GCRA script")),
    "overload": Summary(
        {"overload": ["overload: the gateway's `concurrency: auto`", "overload: the library", "overload: unguarded"]},
        [Column("useful orders a second", OURS, "useful"), Column("of the peak", OURS, "of the peak"),
         Column("their p99 (ms)", OURS, "their p99")], with_lead=False),
}

# The rows of the README's table: the row's label, the peer's label, and the benchmark table and work to take it from.
HEADLINES = [
    ("In process, one key", "Guava", "library", "one limiter, reading the clock"),
    ("In process, a million keys", "Guava", "library", "1,000,000 keys"),
    ("The gateway, refusing", "the better of nginx and HAProxy", "gateway", "refusing a flood"),
    ("The gateway, proxying", "the better of nginx and HAProxy", "gateway", "proxying admitted requests"),
    ("Through Redis, 100,000 keys", "a minimal script on the same Redis", "redis", "100,000 keys in Redis, script"),
    ("The same with [the module](docs/module.md)", "the same script", "redis", "100,000 keys in Redis, module"),
    ("Through Redis, a flood on one key", "the same script", "redis",
     "one key in Redis, 1,000 times over its limit, script"),
]


def row_of(records: Sequence[Record], table: str, work: str) -> list[Record]:
    row = [record for record in records if (record["table"], record["work"]) == (table, work)]
    if not row:
        raise LookupError(f"bench/pages.py shows the row {work!r}, which the table {table!r} does not have")
    return row


def figure(record: Record) -> str:
    median = float(record["median"])
    return f"{median:.2f}x" if record["unit"] == "x" else number(median)


def cell(row: Sequence[Record], column: Column) -> str:
    return next((figure(record) for record in row
                 if (record["contender"], record["measure"]) == (column.contender, column.measure)), "-")


def lead(row: Sequence[Record], peer: str = "") -> str:
    """Penstock's lead over `peer` if the row has one, and otherwise its lead over the best peer."""
    leads = [record for record in row if record["measure"].startswith(chart.LEAD)]
    named = [record for record in leads if record["measure"] == chart.LEAD + peer]
    return figure(min(named or leads, key=lambda record: float(record["median"])))


def summary_table(summary: Summary, records: Sequence[Record]) -> str:
    lines = []
    for table, works in summary.works.items():
        for work in works:
            row = row_of(records, table, work)
            lines.append([work, *(cell(row, column) for column in summary.columns),
                          *([lead(row)] if summary.with_lead else [])])
    return markdown_table(["work", *(column.heading for column in summary.columns),
                           *(["lead"] if summary.with_lead else [])], lines)


def machine() -> str:
    """A sentence that says how and where this run was made."""
    system = re.search(r'^PRETTY_NAME="?([^"\n]+)', Path("/etc/os-release").read_text(), re.MULTILINE)
    processor = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (f"The figures are from one run of `make bench ROUNDS={ROUNDS}` on {system[1] if system else 'Linux'}, "
            f"with {len(os.sched_getaffinity(0))} cores ({processor[1] if processor else os.uname().machine}).")


def full_tables(tables: Mapping[str, str], run: str) -> str:
    parts = ["# Benchmark results\n", "<!-- `make bench` writes this file. Do not edit it. -->\n",
             wrap(f"{run} {INTRODUCTION}")]
    for name in dict.fromkeys([*SECTIONS, *tables]):
        if name in tables:
            title, introduction = SECTIONS.get(name, (name, ""))
            parts += [f"## {title}\n", wrap(f"{introduction} To measure only these, run `make bench TABLES={name}`."),
                      tables[name]]
    return "\n".join(parts)


def write(tables: Mapping[str, str], records: Sequence[Record], run: str) -> None:
    """`tables` is the Markdown that each module printed, and `run` says where it was measured."""
    # The full tables come first, so that a mistake in the summaries does not lose the run.
    (ROOT / "docs" / "benchmarks.md").write_text(full_tables(tables, run))
    bars = chart.bars_of(records)
    (ROOT / "docs" / "performance.svg").write_text(chart.draw(bars))

    texts = {name: summary_table(summary, records) for name, summary in SUMMARIES.items()}
    texts["machine"] = wrap(run)
    texts["losses"] = markdown_table(["table", "work", "lead"],
                                     [[bar.table, bar.work, f"{bar.lead:.2f}x"] for bar in bars if bar.lead < 1])
    texts["headlines"] = markdown_table(["work", "compared with", "Penstock's speed"], [
        [words, peer, lead(row_of(records, table, work), peer)] for words, peer, table, work in HEADLINES])
    for page in (ROOT / "docs" / "performance.md", ROOT / "README.md"):
        page.write_text(MARKED_TEXT.sub(lambda found: f"{found[1]}\n{texts[found[2]]}\n{found[3]}", page.read_text()))
