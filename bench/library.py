"""libpenstock's calls beside Guava's RateLimiter, Go's x/time/rate and the hardware's floor, each in one process."""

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
    """The limit is so low that it soon refuses, unless each charge does come back."""
    return Work(Setup(call, count=10, period_ms=MONTH_MS))


# Each with its target, as a lead over Guava.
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
# Each with its target, as a gain over one thread.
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
    "targets": """**Against the targets.** Million decisions a second on one thread, all admitted, with 16-byte keys in
        random order. Guava has a `RateLimiter` per key in a `ConcurrentHashMap`, and is spared hashing the keys; it
        takes neither a time nor a batch, so it runs its plain call there. Go is `x/time/rate` in a sharded map, with
        `AllowN` for a given time or a batch. The floor is one clock read, one cache line and one locked instruction,
        with no key kept.""",
    "keys": """**Other keys.** Million decisions a second on one thread, admitted unless the row says otherwise. Guava
        gets each 128-byte key as a new `String`. For ever-new keys that expire it has its `LoadingCache`, and Go has
        no counterpart. Where keys expire between requests, both peers keep theirs for ever.""",
    "calls": """**Other calls.** Million a second on one thread. Rate limits have 1,024 keys. Guava has its own warm-up,
        and Java's `Semaphore` as the concurrency limit. The peers need no look-up for an override, since each key has
        its own limiter. They take three limits one after another, and give nothing back if the last refuses.""",
    "algorithms": """**Each algorithm.** Million decisions a second on one thread. The sliding window has 10 slots when
        it admits, and is exact when it refuses.""",
    "threads": """**Two threads.** Million decisions a second by both together, and the gain over one thread that has
        all the keys. The floor's gain shows what the machine allows.""",
    "tails": """**Single calls.** Medians of the turns. The CPU is the whole process's, for each decision. The other
        times include reading the clock and the key, and the machine's own pauses: the floor's show how much that is.
        The CSV has these for every row above.""",
    "memory": """**Memory.** Bytes per key: Penstock's resident pages, whatever a key's length, and the peers' live
        heaps with their copies of the 16-byte keys.""",
}

Entries = Mapping[str, Mapping[str, tuple[str, Work]]]
Row = dict[Measure, dict[str, Figure]]


@dataclass
class Results:
    """By work, measure and contender."""

    rows: dict[str, Row] = field(default_factory=dict)

    def race(self, entries: Entries, counts: bool = True) -> dict[str, Row]:
        """`entries` is by work and column. Those that are wanted take turns together."""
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
