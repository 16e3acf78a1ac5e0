"""Run the benchmark tables that are named, or all of them. A table is a module in this folder with a run().

A full run, with no names and no ONLY, also writes its figures into the manual: see pages.py.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import pages
from report import CSV_HEADER, ONLY, published, write_csv


def main() -> None:
    modules = {path.stem: importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("*.py"))}
    tables = {name: module for name, module in modules.items() if callable(getattr(module, "run", None))}
    wanted = sys.argv[1:] or sorted(tables, key=lambda name: name != "library")
    for name in wanted:
        if name not in tables:
            sys.exit(f"There is no table named {name}. The tables are: {', '.join(tables)}")
    write_csv("w", [CSV_HEADER])
    markdown = {}
    with tempfile.TemporaryDirectory() as os.environ["STATE_DIRECTORY"]:
        for name in wanted:
            first = len(published)
            tables[name].run()
            markdown[name] = "\n".join(filter(None, (table.markdown() for table in published[first:])))
    if not sys.argv[1:] and not ONLY.pattern:
        records = [dict(zip(CSV_HEADER, record)) for table in published for record in table.records()]
        pages.write(markdown, records, pages.machine())
        print("\nThe figures are now in docs/benchmarks.md, docs/performance.md, its chart and README.md.")


if __name__ == "__main__":
    main()
