"""Measure contenders side by side, and report the figures as Markdown and as CSV.

A contender is a program under measurement, and a peer is a contender other than Penstock. A row's "work" is its name,
which says what is measured. A lead is how many times better Penstock does than a peer.

ROUNDS=9 in the environment gives a longer and steadier run, ONLY=PATTERN runs only the rows whose work matches that
regular expression, and CSV=FILE also writes every figure to that file.
"""

import csv
import os
import re
import statistics
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("PENSTOCK_BUILD", "build")
ROUNDS = int(os.environ.get("ROUNDS") or 3)
ONLY = re.compile(os.environ.get("ONLY", ""), re.IGNORECASE)
CSV = os.environ.get("CSV")
CSV_HEADER = ["table", "work", "contender", "measure", "unit", "median", "lowest", "highest", "target", "verdict"]
OURS = "Penstock"

Key = TypeVar("Key")
Record = Mapping[str, str]  # one figure, keyed by the names in CSV_HEADER


@dataclass(frozen=True)
class Figure:
    """The runs of one contender. It prints as the median and, in brackets, the lowest and the highest."""

    runs: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def __truediv__(self, other: "Figure") -> "Ratio":
        return Ratio([ours / theirs for ours, theirs in zip(self.runs, other.runs)], self.median / other.median)

    def __str__(self) -> str:
        lowest, highest = number(min(self.runs)), number(max(self.runs))
        return lowest if lowest == highest else f"{number(self.median)} ({lowest}-{highest})"


@dataclass(frozen=True)
class Ratio(Figure):
    """The ratio of two medians. Its runs are the ratios of each round."""

    of_medians: float

    @property
    def median(self) -> float:
        return self.of_medians

    def __str__(self) -> str:
        return f"{self.median:.2f}x"


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    lower_is_better: bool = False


@dataclass(frozen=True)
class Target:
    bound: float
    at_most: bool = False

    def verdict(self, figure: Figure) -> str:
        return "met" if (figure.median <= self.bound if self.at_most else figure.median >= self.bound) else "missed"

    def __str__(self) -> str:
        return f"{'at most ' if self.at_most else ''}{self.bound:g}"


@dataclass(frozen=True)
class Cell:
    figure: Figure
    target: Target | None

    def __str__(self) -> str:
        if not self.target:
            return str(self.figure)
        times = "x" if isinstance(self.figure, Ratio) else ""
        return f"{self.figure}, target {self.target}{times}: {self.target.verdict(self.figure)}"


Column = tuple[str, Measure]


@dataclass
class Table:
    """A row for each work, and a column for each contender and measure, in the order of first use.

    `name` goes into the CSV. `caption` is printed above the Markdown table. It should give the method, and also the
    unit if the table has only one measure, because the headings then leave it out.
    """

    name: str
    caption: str
    stacked: bool = False  # print a row for each contender, with medians only; for tables that would be too wide
    unprinted: set[str] = field(default_factory=set)  # works that go only into the CSV
    rows: dict[str, dict[Column, Cell]] = field(default_factory=dict)

    def add(self, work: str, measure: Measure, figures: Mapping[str, Figure], target: Target | None = None) -> None:
        """`figures` is keyed by contender. The target applies only to Penstock's figure."""
        for contender, figure in figures.items():
            self.rows.setdefault(work, {})[contender, measure] = Cell(figure, target if contender == OURS else None)

    def add_ratio(self, work: str, name: str, ratio: Ratio, target: Target | None = None) -> None:
        """The chart shows a ratio that is named "lead over PEER", if it has a target or is below 1."""
        self.add(work, Measure(name, "x", bool(target and target.at_most)), {OURS: ratio}, target)

    def add_lead(self, work: str, measure: Measure, peers: Sequence[str], target: float | None = None,
                 name: str | None = None) -> None:
        """Add how many times better Penstock is than the best of `peers`, using the figures already in the row."""
        ours = self.rows[work][OURS, measure].figure
        theirs = [self.rows[work][peer, measure].figure for peer in peers]
        leads = [figure / ours if measure.lower_is_better else ours / figure for figure in theirs]
        self.add_ratio(work, f"lead over {name or (peers[0] if len(peers) == 1 else 'the best peer')}",
                       min(leads, key=lambda lead: lead.median), Target(target) if target else None)

    def publish(self) -> None:
        if markdown := self.markdown():
            print(f"\n{markdown}", end="", flush=True)
        write_csv("a", self.records())
        published.append(self)

    def markdown(self) -> str:
        printed = {work: row for work, row in self.rows.items() if work not in self.unprinted}
        if not printed:
            return ""
        return f"{wrap(self.caption)}\n{markdown_table(*(stack if self.stacked else spread)(printed))}"

    def records(self) -> list[list[str]]:
        return [self.record(work, column, cell) for work, row in self.rows.items() for column, cell in row.items()]

    def record(self, work: str, column: Column, cell: Cell) -> list[str]:
        (contender, measure), figure, target = column, cell.figure, cell.target
        values = [f"{value:.6g}" for value in (figure.median, min(figure.runs), max(figure.runs))]
        judgement = [str(target), target.verdict(figure)] if target else ["", ""]
        return [self.name, work, contender, measure.name, measure.unit, *values, *judgement]


published: list[Table] = []  # in this run, in order


def spread(rows: Mapping[str, Mapping[Column, Cell]]) -> tuple[list[str], list[list[object]]]:
    columns = sorted(dict.fromkeys(column for row in rows.values() for column in row),
                     key=lambda column: column[1].unit == "x")
    return (["work", *headings(columns)],
            [[work, *(row.get(column, "-") for column in columns)] for work, row in rows.items()])


def stack(rows: Mapping[str, Mapping[Column, Cell]]) -> tuple[list[str], list[list[object]]]:
    measures = dict.fromkeys(measure for row in rows.values() for _, measure in row)
    lines: list[list[object]] = []
    for work, row in rows.items():
        for index, contender in enumerate(dict.fromkeys(contender for contender, _ in row)):
            cells = [row.get((contender, measure)) for measure in measures]
            lines.append(["" if index else work, contender,
                          *(number(cell.figure.median) if cell else "-" for cell in cells)])
    return ["work", "contender", *(f"{measure.name} ({measure.unit})" for measure in measures)], lines


def headings(columns: Sequence[Column]) -> list[str]:
    """The column headings. Each names only the contender or measure that sets its column apart from the others."""
    measured = [column for column in columns if column[1].unit != "x"]
    one_contender, one_measure = (len({column[part] for column in measured}) == 1 for part in (0, 1))

    def heading(contender: str, measure: Measure) -> str:
        if measure.unit == "x":
            return measure.name
        if one_measure:
            return contender
        return f"{'' if one_contender else f'{contender}: '}{measure.name} ({measure.unit})"

    return [heading(*column) for column in columns]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def wanted(work: str) -> bool:
    return bool(ONLY.search(work))


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, Figure]:
    """Measure the contenders in alternation, so that a noisy period on the machine affects them all alike."""
    results = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: Figure([result[name] for result in results]) for name in contenders}


def alternate_measures(
    contenders: Mapping[Key, Callable[[], Mapping[Measure, float]]], rounds: int = ROUNDS
) -> dict[Measure, dict[Key, Figure]]:
    """Like alternate(), but each turn returns several measures."""
    runs: dict[Measure, dict[Key, list[float]]] = {}
    for _ in range(rounds):
        for name, turn in contenders.items():
            for measure, value in turn().items():
                runs.setdefault(measure, {}).setdefault(name, []).append(value)
    return {measure: {name: Figure(values) for name, values in each.items()} for measure, each in runs.items()}


def wrap(paragraph: str) -> str:
    return textwrap.fill(" ".join(paragraph.split()), 120, break_on_hyphens=False) + "\n"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))


def write_csv(mode: str, records: Iterable[Sequence[str]]) -> None:
    if CSV:
        with open(CSV, mode, newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(records)
