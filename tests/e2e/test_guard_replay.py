"""Permits, breakers, refunds and lockouts on the traffic's own clock."""
import random

import pytest

from guard_support import one_rule
from replay_support import decisions, error, log_line, replay, rule_row, verdicts


def traffic(header, rows):
    return "\n".join([header, *rows.split(), ""])


def test_a_queue_is_served_in_order_until_max_wait(tmp_path):
    rules = one_rule("concurrency: 1, max_wait: 3s, queue: 3")
    calls = traffic("time,duration", "0,2 0.5,1.5 0.5,9 1,1 1.5,1 12.5,1")
    assert [(row["line"], row["verdict"], row["wait"]) for row in decisions(tmp_path, rules, calls)] == [
        ("2", "allow", "0.000000000"), ("3", "allow", "1.500000000"), ("4", "allow", "3.000000000"),
        ("5", "unavailable", ""), ("6", "unavailable", ""), ("7", "allow", "0.000000000")]
    summary = replay(tmp_path, rules, calls).stdout
    assert rule_row(summary, "r")["longest wait"] == "3.000s"
    assert "r turned 2 requests away because no permit was free" in summary


def test_random_traffic_agrees_with_a_model_of_servers(tmp_path):
    generator = random.Random(1)
    free_at, expected, rows = {user: [0, 0] for user in "abc"}, [], []
    for now in sorted(generator.choices(range(3000), k=2000)):
        user, duration = generator.choice("abc"), generator.randrange(1, 20)
        rows.append(f"{now},{user},{duration}")
        start = max(now, min(free_at[user]))
        expected.append(f"{start - now}.000000000" if start - now <= 7 else "")
        if expected[-1]:
            free_at[user] = [max(free_at[user]), start + duration]
    answers = decisions(tmp_path, one_rule("key: user, concurrency: 2, max_wait: 7s"),
                        traffic("time,user,duration", " ".join(rows)))
    assert [row["wait"] for row in answers] == expected
    assert {row["verdict"] for row in answers} == {"allow", "deny"}


def test_a_trial_that_another_breaker_refuses_is_not_spent(tmp_path):
    rules = """rules:
      - {name: first, breaker: {failure_count: 1, open_for: 10s}}
      - {name: second, breaker: {failure_count: 1, open_for: 20s}}"""
    rows = decisions(tmp_path, rules, traffic("time,status", "0,500 11,200 21,200 21,200"))
    assert [row["verdict"] for row in rows] == ["allow", "unavailable", "allow", "allow"]
    assert (rows[1]["rule"], rows[1]["retry_after"]) == ("second", "9.000000000")


def test_a_trial_that_hangs_times_out(tmp_path):
    rules = one_rule("breaker: {failure_count: 1, open_for: 10s, probe_timeout: 5s}")
    calls = traffic("time,status,duration", "0,500,0 10,200,900 12,200,0 24,200,0 25,200,0 26,200,0")
    assert verdicts(tmp_path, rules, calls) == "allow allow unavailable unavailable allow allow"


def test_refunds_and_lockouts_from_an_access_log(tmp_path):
    rules = one_rule("key: ip, algorithm: fixed-window, rate: 2/min, refund: 2xx, block_for: 15min")
    log = "".join(log_line(second).replace(" 200 ", f" {status} ") for second, status in [
        (0, 200), (1, 200), (2, 401), (3, 401), (4, 200), (500, 200), (902, 200), (903, 200)])
    assert verdicts(tmp_path, rules, log) == "allow allow allow allow deny deny deny allow"


def test_failures_lock_a_key_out_when_they_end(tmp_path):
    rules = one_rule("key: user, algorithm: sliding-window, rate: 3/15min, reset_on: 2xx, block_for: 15min")
    at_once = traffic("time,user,status,duration", "0,a,200,1 0,a,200,1 0,a,200,1 0,a,200,1 2,a,200,1")
    assert verdicts(tmp_path, rules, at_once) == "allow allow allow deny allow"
    spread = traffic("time,user,status,duration", "0,e,401,0 840,e,401,0 899,e,401,0 901,e,200,0 1799,e,200,0")
    assert verdicts(tmp_path, rules, spread) == "allow allow allow deny allow"


def test_the_gateways_own_refusals_are_not_the_backends_failures(tmp_path):
    log = log_line(0, tail=' "-" "-" verdict=unavailable').replace(" 200 ", " 503 ") + log_line(1)
    assert verdicts(tmp_path, one_rule("breaker: {failure_count: 1}"), log) == "allow allow"


@pytest.mark.parametrize("rule, calls, message", [
    ("concurrency: 1", "time,status\n0,200\n", "`duration`, which appears nowhere"),
    ("breaker: {failure_count: 1}", '{"time": 0, "duration": 1}\n', "`status`, which appears nowhere"),
    ("concurrency: 1", "time,duration\n0,9\n1,-1\n", 'line 3: the duration "-1" is negative'),
    ("breaker: {failure_count: 1}", "time,status\n0,ok\n", 'line 2: the status "ok" is not an HTTP status'),
])
def test_traffic_that_cannot_feed_a_rule_is_an_error(tmp_path, rule, calls, message):
    assert message in error(tmp_path, one_rule(rule), calls)
