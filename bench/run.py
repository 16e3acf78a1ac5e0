"""Run the benchmark tables that are named, or all of them. A table is a module in this folder with a run()."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from report import CSV_HEADER, write_csv


def main() -> None:
    modules = {path.stem: importlib.import_module(path.stem) for path in sorted(Path(__file__).parent.glob("*.py"))}
    tables = {name: module for name, module in modules.items() if callable(getattr(module, "run", None))}
    wanted = sys.argv[1:] or sorted(tables, key=lambda name: name != "library")
    for name in wanted:
        if name not in tables:
            sys.exit(f"There is no table named {name}. The tables are: {', '.join(tables)}")
    write_csv("w", [CSV_HEADER])
    with tempfile.TemporaryDirectory() as os.environ["STATE_DIRECTORY"]:
        for name in wanted:
            tables[name].run()


if __name__ == "__main__":
    main()
