"""The program for libpenstock-node in docs/library.md."""
import re
from pathlib import Path

from harness import PENSTOCK
from replay_support import run

ROOT = Path(__file__).resolve().parents[2]
BUILD = PENSTOCK.parent
ARCHIVES = [*(archive for part in ("node", "redis", "net", "rules") for archive in BUILD.glob(f"src/{part}/*.a")),
            BUILD / "libpenstock.a"]
PACKAGES = ["jansson", "hiredis", "libuv", "openssl", "yaml-0.1", "libutf8proc", "libsodium"]


def example(language):
    return re.search(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / "library.md").read_text(), re.M | re.S)[1]


def test_the_program_keeps_its_count_from_one_run_to_the_next(tmp_path):
    (tmp_path / "rules.yaml").write_text(example("yaml"))
    (tmp_path / "example.c").write_text(example("c"))
    sanitizer = re.search(r"^PENSTOCK_SANITIZE:STRING=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]
    run(["cc", "-Wall", "-Werror", *[f"-fsanitize={sanitizer}"] * bool(sanitizer), tmp_path / "example.c",
         f"-I{ROOT}/include", *ARCHIVES, *run(["pkg-config", "--libs", *PACKAGES]).stdout.split(), "-lm",
         "-o", tmp_path / "example"])
    assert [run([tmp_path / "example"], cwd=tmp_path).stdout for _ in range(3)] == ["allow\n", "allow\n", "deny\n"]
