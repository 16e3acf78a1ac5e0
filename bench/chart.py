"""Usage: chart.py CSV [SVG]

Draws Penstock's lead over the best peer, from the CSV of `make bench`: the rows with a target, and those that it loses.
The default for SVG is docs/performance.svg, which a full `make bench` also draws by itself.
"""

import csv
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path

from report import CSV_HEADER, ROOT, Record

LEAD = "lead over "
LETTER_WIDTH, LINE, MARGIN, TOP, PLOT_WIDTH = 6.9, 20, 16, 110, 340
# The chart paints its own background, since the theme of the page that shows it may differ from the system's.
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --grid: #dde2e7;
      --met: #1f6feb; --missed: #d1730b; --lost: #c22; }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --faint: #9aa4af; --grid: #2a313a;
        --met: #4493f8; --missed: #e3a03b; --lost: #f66; }
}
text { font: 13px sans-serif; fill: var(--ink); }
.paper { fill: var(--paper); } .strong { font-weight: bold; } .faint { fill: var(--faint); font-size: 12px; }
.middle { text-anchor: middle; } .end { text-anchor: end; }
.grid { fill: var(--grid); } .level { fill: var(--faint); } .target { fill: var(--ink); }
.met { fill: var(--met); } .missed { fill: var(--missed); } .lost { fill: var(--lost); }
"""
SCOPE = "The rows with a target against a peer, and every other row that a peer wins. The scale is logarithmic."
LEGEND = {"met": "target met", "missed": "ahead, target missed", "lost": "a peer wins"}


@dataclass(frozen=True)
class Bar:
    table: str
    work: str
    lead: float
    target: float | None  # converted to a lead over the best peer, if it was set against a different peer
    verdict: str
    note: str

    @property
    def kind(self) -> str:
        return "lost" if self.lead < 1 and self.verdict != "met" else self.verdict


def bar_of(leads: Sequence[Record]) -> Bar:
    best = min(leads, key=lambda record: float(record["median"]))
    lead, judged = float(best["median"]), next((record for record in leads if record["target"]), None)
    if not judged:
        return Bar(best["table"], best["work"], lead, None, "", "no target")
    target, against = float(judged["target"]), float(judged["median"])
    other = "" if judged is best else f" {judged['measure'].removeprefix(LEAD)} ({against:.2f}x)"
    return Bar(best["table"], best["work"], lead, target * lead / against, judged["verdict"],
               f"target {target:g}x{other}: {judged['verdict']}")


def bars_of(records: Iterable[Record]) -> list[Bar]:
    leads: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if record["measure"].startswith(LEAD):
            leads.setdefault((record["table"], record["work"]), []).append(record)
    return [bar for bar in map(bar_of, leads.values()) if bar.kind]


@dataclass(frozen=True)
class Axis:
    """Logarithmic, so that twice as fast and half as fast are equally long."""

    left: float
    lowest: float
    highest: float

    def x(self, ratio: float) -> float:
        return self.left + PLOT_WIDTH * math.log(ratio / self.lowest) / math.log(self.highest / self.lowest)

    def ticks(self) -> list[float]:
        steps = (1, 2, 5) if self.highest / self.lowest < 500 else (1,)
        ticks = (step * 10.0**power for power in range(-3, 5) for step in steps)
        return [tick for tick in ticks if self.lowest <= tick <= self.highest]


def text(x: float, y: float, words: str, classes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4.5}" class="{classes}">{escape(words)}</text>'


def box(x: float, middle: float, width: float, height: float, kind: str) -> str:
    return f'<rect x="{x:.1f}" y="{middle - height / 2:g}" width="{width:.1f}" height="{height:g}" class="{kind}"/>'


def draw_legend(y: float) -> Iterator[str]:
    x: float = MARGIN
    for kind, words in LEGEND.items():
        yield box(x, y, 12, 12, kind) + text(x + 18, y, words, "faint")
        x += 36 + LETTER_WIDTH * len(words)
    yield box(x, y, 2, 16, "target") + text(x + 8, y, "target", "faint")


def draw_grid(axis: Axis, bottom: float) -> Iterator[str]:
    for tick in axis.ticks():
        yield box(axis.x(tick) - 0.5, (TOP + bottom) / 2, 1, bottom - TOP, "level" if tick == 1 else "grid")
        yield text(axis.x(tick), TOP - 10, f"{tick:g}x", "faint middle")


def draw_bar(bar: Bar, axis: Axis, y: float) -> Iterator[str]:
    start, end = sorted((axis.x(1), axis.x(bar.lead)))
    yield text(MARGIN + 10, y, bar.work)
    yield box(start, y, max(end - start, 2), 12, bar.kind)
    if bar.target:
        yield box(axis.x(bar.target) - 1, y, 2, 16, "target")
    yield text(axis.left + PLOT_WIDTH + 56, y, f"{bar.lead:.2f}x", "strong end")
    yield text(axis.left + PLOT_WIDTH + 66, y, bar.note, "faint")


def draw(bars: Sequence[Bar]) -> str:
    ratios = [1, *(bar.lead for bar in bars), *(bar.target for bar in bars if bar.target)]
    axis = Axis(2 * MARGIN + LETTER_WIDTH * max(len(bar.work) for bar in bars), min(ratios) / 1.2, max(ratios) * 1.2)
    rows, y = [], TOP - LINE // 2
    for table, group in groupby(bars, key=lambda bar: bar.table):
        rows.append(text(MARGIN, y := y + LINE + 4, table, "strong"))
        for bar in group:
            rows.append("".join(draw_bar(bar, axis, y := y + LINE)))
    width = round(axis.left + PLOT_WIDTH + 66 + LETTER_WIDTH * max(len(bar.note) for bar in bars))
    height, title = y + LINE + MARGIN // 2, "Penstock's speed, as a multiple of the best peer's"
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<title>{title}</title>", f"<style>{STYLE}</style>", box(0, height / 2, width, height, "paper"),
        text(MARGIN, 24, title, "strong"), text(MARGIN, 43, SCOPE, "faint"), *draw_legend(68),
        *draw_grid(axis, y + LINE / 2), *rows, "</svg>\n",
    ])


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with open(sys.argv[1], newline="", encoding="utf-8-sig") as file:
        records = csv.DictReader(file)
        if records.fieldnames != CSV_HEADER:
            sys.exit(f"{sys.argv[1]} does not start with the header that `make bench CSV=FILE` writes.")
        bars = bars_of(records)
    if not bars:
        sys.exit(f"{sys.argv[1]} has no lead with a target.")
    Path(sys.argv[2] if len(sys.argv) == 3 else ROOT / "docs" / "performance.svg").write_text(draw(bars))


if __name__ == "__main__":
    main()
