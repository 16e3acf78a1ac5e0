"""Run the contenders of the in-process benchmarks, and measure them in many short, alternating turns.

Each contender is a program in contenders/ that stays running between its turns. Its arguments are the fields of a
Setup. It decides each key once, and prints how many bytes of memory the keys took (or 0). It then answers each of these
commands on its input with one line:

  count PATTERN THREADS MILLISECONDS    prints the decisions made, the number admitted, the nanoseconds taken, and 0 0 0
  sample PATTERN THREADS MILLISECONDS   the same, but ends with the p99, p99.9 and maximum time of one thread's calls
  forget                                drops every key

With two threads, each has half of the keys. PATTERN is uniform, zipf or new. With new, each key is decided once,
however long that takes.
"""

import ctypes
import functools
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from report import BUILD, OURS, ROOT, ROUNDS, Figure, Key, Measure, alternate_measures

GUAVA, GO, FLOOR = "Guava", "Go", "floor"
SOURCES, PROGRAMS = ROOT / "bench" / "contenders", BUILD / "bench"
GUAVA_JAR = "/usr/share/java/guava.jar"
DEBIAN_GO = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOCACHE": str(PROGRAMS / "go-cache")}
MONTH_MS = 30 * 86_400_000
LARGE = 100_000  # this many keys do not fit in a core's own cache

THROUGHPUT = Measure("throughput", "million/s")
CPU = Measure("CPU", "ns", lower_is_better=True)
TAIL = [Measure(name, "ns", lower_is_better=True) for name in ("p99", "p99.9", "longest")]
MEMORY = Measure("memory", "bytes per key", lower_is_better=True)

# For each peer, maps a call to the one that the peer runs: the same call if it has it, or else the nearest substitute.
PEER_CALLS = {
    GUAVA: {**{call: call for call in ("take", "acquire", "three", "expiring", "gate")},
            **dict.fromkeys(("returning", "id", "at", "batch", "override"), "take")},
    GO: {**{call: call for call in ("take", "acquire", "three", "at", "batch", "look", "cancel")},
         **dict.fromkeys(("returning", "id", "override"), "take")},
    FLOOR: {"take": "take", "id": "take", "at": "at", "batch": "batch"},
}


@dataclass(frozen=True)
class Setup:
    call: str = "take"
    algorithm: str = "token-bucket"  # or "warm-up"
    count: int = 10**9
    period_ms: int = 1000
    keys: int = 1024
    key_bytes: int = 16  # 0 for no key, and 8 for an integer

    def of(self, contender: str) -> "Setup | None":
        """The nearest setup that this contender supports, or None if it has none."""
        if contender == OURS:
            return replace(self, call="take") if self.call == "expiring" else self
        has_algorithm = self.algorithm == "token-bucket" or (contender, self.algorithm) == (GUAVA, "warm-up")
        call = PEER_CALLS[contender].get(self.call)
        return replace(self, call=call) if call and has_algorithm else None


@dataclass(frozen=True)
class Work:
    setup: Setup
    pattern: str = "uniform"
    threads: int = 1
    admits: bool = True

    @property
    def turn_ms(self) -> int:
        return 12 if self.setup.keys >= LARGE else 5 * self.threads

    @property
    def lead_in_ms(self) -> int:
        """How long to run unmeasured before a turn, to refill the CPU caches after the other contenders' turns."""
        return 20 if self.setup.keys >= LARGE else 1


@functools.cache
def build_guava() -> Path:
    classes = PROGRAMS / "java"
    source, built = SOURCES / "GuavaBench.java", classes / "GuavaBench.class"
    if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
        subprocess.run(["javac", "-Xlint:all,-classfile,-path", "-Werror", "-cp", GUAVA_JAR, "-d", classes, source],
                       check=True)
    return classes


@functools.cache
def build_go() -> Path:
    program = PROGRAMS / "bench_rate"
    subprocess.run(["go", "build", "-o", program, SOURCES / "rate.go"], env={**os.environ, **DEBIAN_GO}, check=True)
    return program


def command_of(contender: str, setup: Setup) -> list[str]:
    if contender == GUAVA:
        # The young generation is half of the heap, and just large enough to hold every key. With a larger one, the
        # first touch of each new page would be timed.
        heap = f"{128 + setup.keys * 900 // 10**6}m"
        return ["java", f"-Xms{heap}", f"-Xmx{heap}", "-XX:+UseParallelGC", "-XX:NewRatio=1",
                "-XX:+UseTransparentHugePages", "-XX:-UsePerfData",
                "-cp", f"{GUAVA_JAR}:{build_guava()}", "GuavaBench"]
    if contender == GO:
        return [str(build_go())]
    if setup.call.startswith("rules-"):
        return [str(PROGRAMS / "bench_rules")]
    return [str(PROGRAMS / ("bench_library" if contender == OURS else "bench_library_floor"))]


class Contender:
    def __init__(self, name: str, setup: Setup, stack: ExitStack) -> None:
        self.name, self.setup = name, setup
        command = [*command_of(name, setup), *map(str, astuple(setup))]
        self.process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                                            text=True))
        stack.callback(self.process.kill)
        self.cpu_clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(self.cpu_clock))

    def answer(self) -> list[int]:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            raise SystemExit(f"{self.name} stopped, on {self.setup}")
        return list(map(int, line.split()))

    def ask(self, line: str) -> list[int]:
        print(line, file=self.process.stdin, flush=True)
        return self.answer()

    def wait_until_filled(self) -> None:
        self.bytes_per_key = self.answer()[0] / self.setup.keys

    def decide(self, verb: str, work: Work, milliseconds: int) -> list[int]:
        decisions, admitted, *rest = self.ask(f"{verb} {work.pattern} {work.threads} {milliseconds}")
        if not decisions or admitted != (decisions if work.admits else 0):
            raise SystemExit(f"{self.name} admitted {admitted} of {decisions}, on {work}")
        return [decisions, *rest]

    def lead_in(self, verb: str, work: Work, milliseconds: int) -> None:
        if work.pattern == "new":
            self.ask("forget")
        else:
            self.decide(verb, work, milliseconds)

    def warm_up(self, work: Work) -> None:
        """Has the contender prepare its sequence of keys, and gives Java's JIT compiler time to warm up."""
        self.lead_in("sample", work, 0)
        if self.name == GUAVA and work.pattern == "new":
            self.decide("count", work, 0)
        elif self.name == GUAVA:
            for verb, milliseconds in (("count", 150), ("sample", 20), ("count", 100)):
                self.decide(verb, work, milliseconds)

    def count(self, work: Work) -> dict[Measure, float]:
        """The CPU time is that of the whole process, so it includes a garbage collector's threads."""
        self.lead_in("count", work, work.lead_in_ms)
        before_ns = time.clock_gettime_ns(self.cpu_clock.value)
        decisions, elapsed_ns, *_ = self.decide("count", work, work.turn_ms)
        cpu_ns = time.clock_gettime_ns(self.cpu_clock.value) - before_ns
        return {THROUGHPUT: 1000 * decisions / elapsed_ns, CPU: cpu_ns / decisions, MEMORY: self.bytes_per_key}

    def sample(self, work: Work) -> dict[Measure, float]:
        self.lead_in("sample", work, work.lead_in_ms)
        return dict(zip(TAIL, self.decide("sample", work, work.turn_ms)[2:]))


@contextmanager
def started(entries: Mapping[Key, tuple[str, Work]]) -> Iterator[dict[Key, Contender]]:
    """Entries that have the same contender and setup share a process."""
    with ExitStack() as stack:
        start = functools.cache(lambda name, setup: Contender(name, setup, stack))
        contenders = {key: start(name, work.setup.of(name)) for key, (name, work) in entries.items()}
        for contender in set(contenders.values()):
            contender.wait_until_filled()
        yield contenders


def race(entries: Mapping[Key, tuple[str, Work]], counts: bool = True) -> dict[Measure, dict[Key, Figure]]:
    """Each entry is a contender and its work. With `counts` off, it only times single calls."""
    with started(entries) as contenders:
        def turns(turn: Callable[[Contender, Work], dict[Measure, float]], rounds: int
                  ) -> dict[Measure, dict[Key, Figure]]:
            return alternate_measures({key: functools.partial(turn, contenders[key], work)
                                       for key, (_, work) in entries.items()}, rounds)

        for key, (_, work) in entries.items():
            contenders[key].warm_up(work)
        are_long = any(work.pattern == "new" for _, work in entries.values())
        return turns(Contender.count, counts * ROUNDS * (1 if are_long else 5)) | turns(Contender.sample, ROUNDS)
