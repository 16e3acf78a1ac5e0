"""Compare libpenstock's calls with Guava's RateLimiter, Go's x/time/rate and the floor, each in its own process.

The floor is a program that does only the work that no limiter can avoid.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from report import OURS, Figure, Measure, Table, Target, wanted
from turns import CPU, FLOOR, GO, GUAVA, MEMORY, TAIL, THROUGHPUT, MONTH_MS, Setup, Work, race

SMALL = Setup()
ONE = Setup(keys=1, key_bytes=0)
MILLION = Setup(keys=1_000_000)
TEN_MILLION = Setup(keys=10_000_000)
GROWING = Work(replace(MILLION, count=1, period_ms=MONTH_MS), "new")
EXPIRING = Work(Setup("expiring", count=1, period_ms=1, keys=200_000), "new")
GATE = replace(ONE, call="gate", count=100)
ALONE = ", one thread"
ALGORITHMS = ["token-bucket", "leaky-bucket", "sliding-window", "fixed-window"]


def admitting(setup: Setup, call: str | None = None) -> Work:
    return Work(replace(setup, call=call or setup.call))


def refusing(setup: Setup) -> Work:
    return Work(replace(setup, count=1, period_ms=MONTH_MS), admits=False)


def giving_back(call: str) -> Work:
    """The limit is so low that it would soon refuse if the charges were not really given back."""
    return Work(Setup(call, count=10, period_ms=MONTH_MS))


# Each row has its work and its target: how many times faster than Guava Penstock should be.
HEADLINES = {
    "one limiter, reading the clock": (admitting(ONE), 3),
    "one limiter, time passed in": (admitting(ONE, "at"), 8),
    "one limiter, batches of 32": (admitting(ONE, "batch"), 8),
    "1,024 keys": (admitting(SMALL), 2.5),
    "1,024 integer keys": (admitting(Setup("id", key_bytes=8)), 4),
    "1,000,000 keys": (admitting(MILLION), 3),
    "1,000,000 keys, batches of 32": (admitting(MILLION, "batch"), 15),
}
KEYS = {
    "one limiter, refusing": refusing(ONE),
    "1,024 keys, refusing": refusing(SMALL),
    "1,024 keys, Zipf": Work(SMALL, "zipf"),
    "1,024 keys of 128 bytes": admitting(Setup(key_bytes=128)),
    "10,000,000 keys": admitting(TEN_MILLION),
    "10,000,000 keys, Zipf": Work(TEN_MILLION, "zipf"),
}
RETURNING_KEYS = {f"{keys:,} keys that expire between requests": admitting(Setup("returning", keys=keys))
                  for keys in (1024, 100_000, 1_000_000)}
NEW_KEYS = {
    "ever-new keys, growing to 1,000,000": GROWING,
    "ever-new keys that expire in 1 ms": EXPIRING,
}
CALLS = {
    "an uneven rate (999,999,937 in 7 s)": admitting(Setup(count=999_999_937, period_ms=7000)),
    "warm-up": admitting(Setup(algorithm="warm-up")),
    "warm-up, refusing": refusing(Setup(algorithm="warm-up")),
    "overrides, through a rule": admitting(SMALL, "override"),
    "three limits, all or none": admitting(SMALL, "three"),
    "acquire, with no wait": admitting(SMALL, "acquire"),
    "look": admitting(SMALL, "look"),
    "reserve and cancel": giving_back("cancel"),
    "take and refund": giving_back("refund"),
    "reset and take": giving_back("reset"),
    "concurrency limit": admitting(GATE),
    "concurrency limit, refusing": refusing(GATE),
    "concurrency limit, 1,024 keys": admitting(Setup("gate", count=100)),
    "automatic concurrency limit": admitting(ONE, "automatic-gate"),
    "breaker, closed": admitting(ONE, "breaker"),
    "breaker, open": Work(replace(ONE, call="tripped-breaker"), admits=False),
    "one retry's backoff": admitting(ONE, "retry"),
    "shedder": admitting(ONE, "shedder"),
}
BY_ALGORITHM = {
    "each algorithm, one limiter": admitting(ONE),
    "each algorithm, 1,024 keys": admitting(SMALL),
    "each algorithm, 1,024 keys, refusing": refusing(SMALL),
    "each algorithm, 1,000,000 keys": admitting(MILLION),
}
# Each row has its work and its target: how many times faster two threads should be than one.
TWO_THREADS: dict[str, tuple[Work, float | None]] = {
    "two threads, refusals on one key": (refusing(ONE), 1.8),
    "two threads, refusals on one sliding window": (refusing(replace(ONE, algorithm="sliding-window")), 1.8),
    "two threads, refusals on one fixed window": (refusing(replace(ONE, algorithm="fixed-window")), 1.8),
    "two threads, 512 keys each": (admitting(SMALL), 1.8),
    "two threads, 500,000 keys each": (admitting(MILLION), 1.8),
    "two threads, 100,000 keys that expire between requests": (admitting(Setup("returning", keys=100_000)), None),
    "two threads, admissions on one key": (admitting(ONE), None),
    "two threads, one concurrency limit": (admitting(GATE), None),
    "two threads, one breaker": (admitting(ONE, "breaker"), None),
}
TWO_THREADS_NEW_KEYS: dict[str, tuple[Work, float | None]] = {
    "two threads, ever-new keys that expire": (EXPIRING, None),
}
CHANGE = "changing the limit of 1,000,000 keys"
PRINTED_TAILS = ["1,024 keys", "1,000,000 keys", *NEW_KEYS, "two threads, admissions on one key", CHANGE]
MEMORY_TARGETS = {"1,000,000 keys": Target(48, at_most=True), "10,000,000 keys": None}

CAPTIONS = {
    "targets": """**Against the targets.** Millions of decisions a second on one thread. All requests are admitted, and
        the keys are 16 bytes long and come in random order. Guava has a `RateLimiter` per key in a `ConcurrentHashMap`,
        and is given keys that are already hashed. It has no call that takes a time or a batch, so it uses its ordinary
        call in those rows. Go is `x/time/rate` in a sharded map, and uses `AllowN` for a given time or a batch. The
        floor only reads the clock, touches one cache line and runs one locked instruction; it stores no keys.""",
    "keys": """**Other keys.** Millions of decisions a second on one thread. Requests are admitted unless the row says
        otherwise. Guava gets each 128-byte key as a new `String`. In the rows with ever-new keys, no key is used twice.
        Where those keys expire, Guava uses its `LoadingCache`, and Go has no equivalent. In the rows where keys expire
        between requests, only Penstock's do: both peers keep their keys for ever.""",
    "calls": """**Other calls.** Millions of calls a second on one thread. The rate limits have 1,024 keys. The Guava
        column uses Guava's own warm-up, and Java's `Semaphore` as the concurrency limit. The peers need no look-up for
        an override, since each key has its own limiter. With three limits, the peers charge them one after another, and
        refund nothing if the last one refuses.""",
    "algorithms": """**Each algorithm.** Millions of decisions a second on one thread. The sliding window has 10 slots
        in the rows that admit. In the row that refuses, its limit is low enough for it to count exactly.""",
    "threads": """**Two threads.** Millions of decisions a second by both threads together. The gain is that rate
        divided by the rate of a single thread that handles all the keys. The floor's gain shows how much gain this
        machine allows.""",
    "tails": """**Single calls.** Each figure is the median of the turns. CPU is the whole process's CPU time per
        decision. The other times include reading the clock and the key, and any pauses of the machine itself; the
        floor's rows show how much those add. The CSV output has these figures for every row of the tables above.""",
    "memory": """**Memory.** Bytes per key. For Penstock this is resident memory, which does not depend on the length of
        a key. For the peers it is the live heap, including their copies of the 16-byte keys.""",
}

Entries = Mapping[str, Mapping[str, tuple[str, Work]]]
Row = dict[Measure, dict[str, Figure]]


@dataclass
class Results:
    """The figures so far, indexed by work, then by measure, then by contender."""

    rows: dict[str, Row] = field(default_factory=dict)

    def race(self, entries: Entries, counts: bool = True) -> dict[str, Row]:
        """`entries` is indexed by work and then by column. The rows that ONLY selects are measured in alternation."""
        flat = {(work, column): entry for work, row in entries.items() if wanted(work) for column, entry in row.items()}
        rows: dict[str, Row] = {}
        for measure, figures in race(flat, counts).items():
            for (work, column), figure in figures.items():
                rows.setdefault(work, {}).setdefault(measure, {})[column] = figure
        self.rows |= rows
        return rows


def able(work: Work, contenders: Iterable[str] = (OURS, GUAVA, GO)) -> dict[str, tuple[str, Work]]:
    return {name: (name, work) for name in contenders if work.setup.of(name)}


def add_beside_peers(table: Table, work: str, speeds: Mapping[str, Figure]) -> None:
    peers = [peer for peer in (GUAVA, GO) if peer in speeds]
    table.add(work, THROUGHPUT, {each: speeds[each] for each in (OURS, *peers)})
    if peers:
        table.add_lead(work, THROUGHPUT, peers, name="the best peer")


def headline_table(results: Results) -> Table:
    table = Table("library", CAPTIONS["targets"])
    entries = {name: able(work, (OURS, GUAVA, GO, FLOOR)) for name, (work, _) in HEADLINES.items()}
    for name, row in results.race(entries).items():
        table.add(name, THROUGHPUT, row[THROUGHPUT])
        table.add_lead(name, THROUGHPUT, [GUAVA], HEADLINES[name][1])
        table.add_lead(name, THROUGHPUT, [GO])
    return table


def peer_table(results: Results, caption: str, groups: Sequence[Mapping[str, Work]]) -> Table:
    table = Table("library", caption)
    for works in groups:
        for name, row in results.race({name: able(work) for name, work in works.items()}).items():
            add_beside_peers(table, name, row[THROUGHPUT])
    return table


def algorithm_table(results: Results) -> Table:
    table = Table("library", CAPTIONS["algorithms"])
    entries = {name: {algorithm: (OURS, replace(work, setup=replace(work.setup, algorithm=algorithm)))
                      for algorithm in ALGORITHMS} for name, work in BY_ALGORITHM.items()}
    for name, row in results.race(entries).items():
        table.add(name, THROUGHPUT, row[THROUGHPUT])
        bucket, *others = row[THROUGHPUT].values()
        slowest = min(others, key=lambda figure: figure.median)
        table.add_ratio(name, "the slowest other, against the token bucket", slowest / bucket, Target(0.5))
    return table


def thread_table(results: Results) -> Table:
    table = Table("library", CAPTIONS["threads"])
    for works in (TWO_THREADS, TWO_THREADS_NEW_KEYS):
        entries = {name: {**able(replace(work, threads=2), (OURS, GUAVA, GO, FLOOR)),
                          **{each + ALONE: entry for each, entry in able(work, (OURS, FLOOR)).items()}}
                   for name, (work, _) in works.items()}
        for name, row in results.race(entries).items():
            speeds, target = row[THROUGHPUT], works[name][1]
            add_beside_peers(table, name, speeds)
            table.add_ratio(name, "gain", speeds[OURS] / speeds[OURS + ALONE], Target(target) if target else None)
            if FLOOR in speeds:
                table.add_ratio(name, "the floor's gain", speeds[FLOOR] / speeds[FLOOR + ALONE])
    return table


def tail_table(results: Results) -> Table:
    results.race({CHANGE: able(Work(replace(MILLION, call="set-limit", count=10, period_ms=MONTH_MS)))}, counts=False)
    table = Table("library", CAPTIONS["tails"], stacked=True,
                  unprinted={name for name in results.rows if name not in PRINTED_TAILS})
    for name, row in results.rows.items():
        for measure in (CPU, *TAIL):
            figures = row.get(measure, {})
            table.add(name, measure, {each: figures[each] for each in figures if not each.endswith(ALONE)})
    return table


def memory_table(results: Results) -> Table:
    table = Table("library", CAPTIONS["memory"])
    for name, target in MEMORY_TARGETS.items():
        if name in results.rows:
            figures = results.rows[name][MEMORY]
            table.add(name, MEMORY, {each: figures[each] for each in (OURS, GUAVA, GO) if figures[each].median}, target)
    for algorithm, figure in results.rows.get("each algorithm, 1,000,000 keys", {}).get(MEMORY, {}).items():
        if algorithm != ALGORITHMS[0]:
            table.add(f"1,000,000 keys, {algorithm}", MEMORY, {OURS: figure})
    return table


def run() -> None:
    results = Results()
    headline_table(results).publish()
    peer_table(results, CAPTIONS["keys"], [KEYS, RETURNING_KEYS, NEW_KEYS]).publish()
    peer_table(results, CAPTIONS["calls"], [CALLS]).publish()
    for table in (algorithm_table, thread_table, tail_table, memory_table):
        table(results).publish()
