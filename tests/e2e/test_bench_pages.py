"""What `make bench` writes into the manual. It runs in a copy, with made-up figures in place of the benchmarks."""
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", "docs/benchmarks.md", "docs/performance.md", "docs/performance.svg"]
BENCHMARK = """
from pages import SUMMARIES
from report import OURS, Figure, Measure, Table

def run():
    speed = Measure("throughput", "million/s")
    for summary in SUMMARIES.values():
        for name, works in summary.works.items():
            table = Table(name, "Made-up figures.")
            for work in works:
                table.add(work, speed, {OURS: Figure([40 if work == "1,024 keys" else 560]), "Guava": Figure([80])})
                table.add_lead(work, speed, ["Guava"], target=2)
            table.publish()
"""


@pytest.fixture
def copy(tmp_path):
    for name in [*PAGES, "bench/run.py", "bench/report.py", "bench/chart.py", "bench/pages.py"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "bench/library.py").write_text(BENCHMARK)
    return tmp_path


def bench(folder, *tables, only=""):
    return subprocess.run([sys.executable, folder / "bench/run.py", *tables], capture_output=True, text=True,
                          env={**os.environ, "ONLY": only, "CSV": "", "ROUNDS": "5"}, timeout=60)


def pages(folder):
    return [(folder / name).read_text() for name in PAGES]


def without_generated_text(page):
    return re.sub(r"<!-- make bench.*?<!-- end -->", "", page, flags=re.S)


def test_a_full_run_refreshes_every_figure_and_keeps_the_prose(copy):
    result = bench(copy)
    assert result.returncode == 0, result.stderr
    readme, full_tables, performance, chart = pages(copy)
    assert "| In process, one key | Guava | 7.00x |" in readme
    assert "| 1,024 keys | 40 | 80 | 0.50x, target 2x: missed |" in full_tables
    assert "| 1,024 keys | 40 | 80 | - | 0.50x |" in performance and "`make bench ROUNDS=5`" in performance
    assert re.findall(r"^\| library \| .*", performance, re.M) == ["| library | 1,024 keys | 0.50x |"]
    assert ">7.00x<" in chart
    for name, page in (("README.md", readme), ("docs/performance.md", performance)):
        assert without_generated_text(page) == without_generated_text((ROOT / name).read_text())


@pytest.mark.parametrize("tables, only", [(["library"], ""), ([], "keys")])
def test_a_filtered_run_changes_no_page(copy, tables, only):
    assert "| 1,024 keys | 40 |" in bench(copy, *tables, only=only).stdout
    assert pages(copy) == pages(ROOT)


def test_a_row_that_has_gone_is_an_error_but_the_full_tables_are_kept(copy):
    (copy / "bench/library.py").write_text(BENCHMARK.replace("in works:", "in works[1:]:"))
    result = bench(copy)
    assert result.returncode == 1 and "'one limiter, reading the clock'" in result.stderr
    assert "Made-up figures." in (copy / "docs/benchmarks.md").read_text()


def test_the_performance_page_is_under_two_thousand_words():
    assert len([word for word in (ROOT / "docs/performance.md").read_text().split() if word != "|"]) < 2000
