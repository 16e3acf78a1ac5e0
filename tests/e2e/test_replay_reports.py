"""`penstock replay --compare` and `--html`, and the examples that the guide to choosing uses."""
import os
import random
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import PENSTOCK
from replay_support import decisions, error, one_rule, replay, run, verdicts

ROOT = Path(__file__).resolve().parents[2]
ALGORITHMS = ["token-bucket", "leaky-bucket", "sliding-window", "fixed-window"]


def pictures(page):
    return re.findall(r"<svg.*?</svg>\n", page, re.S)


def nanoseconds(seconds):
    return int(seconds.replace(".", ""))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_row_is_what_a_rule_with_that_algorithm_does(tmp_path, algorithm):
    chance = random.Random(1)
    times = sorted(chance.randrange(60_000) for _ in range(4000))
    requests = [(chance.randrange(chance.choice((3, 3000))), chance.randint(1, 3)) for _ in times]
    traffic = "time,user,cost\n" + "".join(f"{ms / 1000},{user},{cost}\n" for ms, (user, cost) in zip(times, requests))
    rules = one_rule("user", "20/3s")
    row = re.search(rf"^{algorithm} .*", replay(tmp_path, rules, traffic, "--compare").stdout, re.M)[0].split()

    passed = {}
    for (user, cost), decided in zip(requests, decisions(tmp_path, rules.replace("token-bucket", algorithm), traffic)):
        if decided["verdict"] == "allow":
            wait = nanoseconds(decided["wait"])
            passed.setdefault(user, []).append((nanoseconds(decided["time"]) + wait, cost, wait))
    waits = [wait for history in passed.values() for _, _, wait in history]
    worst = max(sum(cost for due, cost, _ in history if end - 3 * 10**9 < due <= end)
                for history in passed.values() for end, _, _ in history)
    assert len(waits) < 4000
    assert list(map(int, row[1:5])) == [len(waits), 4000 - len(waits), worst, sum(map(bool, waits))]


def test_compare_needs_a_name_when_there_are_several_rules(tmp_path):
    rules = one_rule("user") + "- {name: other, algorithm: fixed-window, rate: 9/s}\n"
    traffic = "time,user\n1,ann\n"
    assert "r, other" in error(tmp_path, rules, traffic, "--compare")
    assert "r, other" in error(tmp_path, rules, traffic, "--compare", "typo")
    for spelling in (["--compare", "other"], ["--compare=other"]):
        assert "other on its own" in replay(tmp_path, rules, traffic, *spelling).stdout
    files = [tmp_path / "rules.yaml", tmp_path / "traffic"]
    assert "other on its own" in run([PENSTOCK, "replay", "--compare", "other", *files]).stdout


def test_the_report_stands_alone_and_keeps_keys_as_text(tmp_path):
    traffic = "time,user\n" + "".join(f"{day * 86400},<script src=x>\n" * 3 for day in range(1000))
    replay(tmp_path, one_rule("user"), traffic, "--html", tmp_path / "report.html", "--decisions")
    page = (tmp_path / "report.html").read_text()
    assert "2000  &lt;script src=x&gt;" in page
    assert not re.search(r"<(script|link|img)", page)
    labels = [text.text for text in ElementTree.fromstring(pictures(page)[0]).findall(".//{*}text")]
    assert {"requests per 8 d; times in UTC", "24"} <= set(labels)


def test_the_report_masks_keys_that_may_be_secrets(tmp_path):
    traffic = "time,header.x-client\n" + "1,hunter2\n" * 3
    printed = replay(tmp_path, one_rule("header.x-client"), traffic, "--html", tmp_path / "report.html").stdout
    page = (tmp_path / "report.html").read_text()
    assert "2  hunter2" in printed and "hunter2" not in page and "2  ••••\n" in page


def test_a_report_overwrites_no_input_and_a_failed_write_is_a_failure(tmp_path):
    traffic = "time,user\n1,ann\n"
    assert "overwrite" in error(tmp_path, one_rule("user"), traffic, "--html", tmp_path / "traffic")
    assert "cannot write" in replay(tmp_path, one_rule("user"), traffic, "--html", "/dev/full", status=1).stderr


def test_the_guide_shows_what_its_command_prints_and_plots(tmp_path):
    guide = (ROOT / "docs" / "choosing.md").read_text()
    words = re.search(r"^penstock (replay .*) report.html$", guide, re.M)[1].split()
    printed = run([PENSTOCK, *words, tmp_path / "report.html"], cwd=ROOT).stdout
    assert re.search(r"```text\n(.*?)```", guide, re.S)[1] in printed
    assert (ROOT / "docs" / "boundary.svg").read_text() in pictures((tmp_path / "report.html").read_text())


def test_the_finance_example_holds_a_daily_amount_to_the_cent(tmp_path):
    example = ROOT / "examples" / "finance.yaml"
    run([PENSTOCK, "check", example], env={**os.environ, "JWT_SECRET": "0123456789abcdef" * 4})
    traffic = "time,method,path,jwt.sub,body.amount,body.user,status\n" + "".join(
        f"2027-06-{when}+08:00,POST,/transfers,ann,{amount},ann,200\n"
        for when, amount in [("18T09:00:00", "49999.99"), ("18T10:00:00", "0.02"), ("18T11:00:00", "0.01"),
                             ("18T23:59:59", "0.01"), ("19T00:00:00", "50000")])
    assert verdicts(tmp_path, example.read_text(), traffic) == "allow deny allow deny allow"
