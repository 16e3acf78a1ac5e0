"""Every decision of a replay equals that of an exact model, on seeded traffic."""
import csv
import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import pytest

from replay_model import ALGORITHMS, Request, Rule, decide, rule_file
from replay_support import START, as_access_log, as_csv, as_json_lines, refused_keys, replay, rule_row

MILLISECOND = Fraction(1, 1000)


def random_rule(dice, name, algorithm):
    rule = Rule(name, algorithm, dice.choice([1, 3, 7, 10, 11, 40]), dice.choice([250, 1000, 3000, 7001]) * MILLISECOND)
    rule.key = dice.choice([(), ("ip",), ("user",), ("user", "method")])
    rule.match = dice.choice([None, None, {"method": "POST"}])
    if dice.random() < 0.25:
        rule.cost, rule.decimals = "amount", 2
    if algorithm.endswith("bucket"):
        rule.capacity = dice.choice([None, 2, 25])
        rule.max_wait = dice.choice([None, 700 * MILLISECOND])
    elif algorithm == "sliding-window":
        rule.slots = dice.choice([None, 3, 50])
    else:
        rule.align = dice.choice([None, "first-request"])
    return rule


def random_traffic(dice, count=500):
    """Bursts, ties, pauses and times on window edges, with one line in five logged late."""
    requests, now = [], Fraction(START)
    for line in range(2, count + 2):
        now += dice.choice([0, 0, MILLISECOND, Fraction(dice.randrange(10**8), 10**9)])
        if dice.random() < 0.04:
            now = Fraction(int(now) + dice.choice([1, 1, 1, 30]))
        attributes = {
            "ip": f"192.0.2.{dice.randrange(3)}",
            "user": dice.choice(["ann", "ann", "bo", "cy"]),
            "method": dice.choice(["GET", "POST"]),
            "amount": dice.choice(["0.01", "0.5", "1", "1.25", "2.50", "12.34"]),
        }
        lateness = dice.randrange(20) if dice.random() < 0.2 else 0
        requests.append(Request(line, now - lateness, attributes, dice.choice([1] * 12 + [0, 2, 3, 12])))
    return requests


def assert_agrees(folder, rules, requests, write=as_csv):
    expected, _ = decide(rules, requests)
    assert replay(folder, rule_file(rules), write(requests), "--decisions").stdout.splitlines() == expected
    return Counter(row.split(",")[2] for row in expected[1:])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_one_rule(tmp_path, algorithm):
    verdicts = Counter()
    for seed in range(15):
        dice = random.Random(seed)
        verdicts += assert_agrees(tmp_path, [random_rule(dice, "only", algorithm)], random_traffic(dice))
    assert min(verdicts["allow"], verdicts["deny"], verdicts["never"]) > 100


def random_rules(dice, algorithms):
    return [random_rule(dice, f"{algorithm}-{number}", algorithm) for number, algorithm in enumerate(algorithms)]


@pytest.mark.parametrize("write", [as_csv, as_json_lines, as_access_log])
@pytest.mark.parametrize("seed", range(6))
def test_several_rules_charge_all_or_nothing(tmp_path, seed, write):
    dice = random.Random(f"{seed} {write.__name__}")
    rules = random_rules(dice, dice.sample(["token-bucket", "token-bucket", "sliding-window", "fixed-window"], 4))
    rules = [replace(rule, max_wait=None) for rule in rules]
    assert assert_agrees(tmp_path, rules, random_traffic(dice), write)["deny"]


@pytest.mark.parametrize("seed", range(30))
def test_requests_that_have_waited_go_ahead_within_every_rule(tmp_path, seed):
    """The model is given only the admitted requests, each at the end of its wait, and must admit them all at once."""
    dice = random.Random(seed)
    rules = random_rules(dice, ["leaky-bucket", *dice.choices(list(ALGORITHMS), k=dice.choice([1, 2, 3]))])
    requests = {request.line: request for request in random_traffic(dice)}
    decisions = replay(tmp_path, rule_file(rules), as_csv([*requests.values()]), "--decisions").stdout
    gone = [requests[int(row["line"])]._replace(time=Fraction(row["time"]) + Fraction(row["wait"]))
            for row in csv.DictReader(decisions.split()) if row["verdict"] == "allow"]
    assert gone
    for rule in rules:
        # A queue may make up for 10 ms of lateness. Which requests share a slot depends on the refused ones too.
        slack = Fraction("0.010001") if rule.algorithm == "leaky-bucket" or rule.max_wait else 0
        for row in csv.DictReader(decide([replace(rule, slots=1000)], [each for each in gone if each.cost])[0]):
            assert row["verdict"] == "allow" and Fraction(row["wait"]) <= slack, (rule, row)


def test_days_follow_a_time_zone_across_a_change_of_its_clocks(tmp_path):
    rule = Rule("daily", "fixed-window", 20, 86400, ("user",), timezone="Europe/Berlin", cost="amount", decimals=2)
    march_26 = 70 * 86400
    requests = [request._replace(time=START + march_26 + 600 * request.line)
                for request in random_traffic(random.Random(1), 700)]
    assert assert_agrees(tmp_path, [rule], requests)["deny"]


def test_the_summary_counts_what_the_model_refuses(tmp_path):
    rules = [
        Rule("per-user", "token-bucket", 3, 1, ("user",)),
        Rule("posts", "sliding-window", 2, 3, ("ip", "user"), {"method": "POST"}),
    ]
    requests = random_traffic(random.Random(2), 2000)
    rows, refusals = decide(rules, requests)
    summary = replay(tmp_path, rule_file(rules), as_csv(requests)).stdout
    assert rule_row(summary, "per-user")["allowed"] == str(sum(",allow," in row for row in rows))
    for rule in rules:
        assert rule_row(summary, rule.name)["covered"] == str(sum(map(rule.covers, requests)))
        assert rule_row(summary, rule.name)["refused"] == str(len(refusals[rule.name]))
        assert refused_keys(summary, rule.name) == Counter(refusals[rule.name])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_shadow_rule_reports_what_it_would_refuse_and_changes_no_decision(tmp_path, algorithm):
    trial = Rule("trial", algorithm, 2, 1, ("user",), mode="shadow")
    rules = [trial, Rule("site", "token-bucket", 9, 1)]
    requests = random_traffic(random.Random(3))
    assert_agrees(tmp_path, rules, requests)
    summary = replay(tmp_path, rule_file(rules), as_csv(requests)).stdout
    would_refuse = decide(rules, requests)[1]["trial"]
    assert rule_row(summary, "trial (shadow)")["refused"] == str(len(would_refuse))
    assert "Keys that trial would refuse most" in summary
    assert refused_keys(summary, "trial") == Counter(would_refuse)
