import re
import subprocess
import textwrap
from pathlib import Path

import pytest

from harness import PENSTOCK, SANITIZER_REPORT

ROOT = Path(__file__).resolve().parents[2]


def penstock(*arguments):
    result = subprocess.run([PENSTOCK, *arguments], capture_output=True, text=True)
    assert not SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


@pytest.fixture
def check(tmp_path):
    def run(text, encoding="utf-8"):
        (tmp_path / "rules.yaml").write_bytes(textwrap.dedent(text).encode(encoding))
        return penstock("check", tmp_path / "rules.yaml")
    return run


@pytest.mark.parametrize("settings, stated, times", [
    ("algorithm: token-bucket", r"At most (\d+) go ahead in any 10 min", [0] * 9 + list(range(1, 600))),
    ("algorithm: sliding-window", r"at most (\d+) go ahead in any 10 min", list(range(590, 1190))),
    ("algorithm: fixed-window", r"but (\d+) in a span", list(range(590, 1190))),
    ("algorithm: fixed-window, align: first-request", r"but (\d+) in a span", [0] + list(range(590, 1190))),
])
def test_the_stated_most_is_what_the_worst_traffic_gets(check, tmp_path, settings, stated, times):
    result = check(f"rules: [{{name: r, rate: 5/10min, {settings}}}]")
    (tmp_path / "traffic.csv").write_text("time,user\n" + "".join(f"{1800000000 + time},u\n" for time in times))
    rows = penstock("replay", "--decisions", tmp_path / "rules.yaml", tmp_path / "traffic.csv").stdout.splitlines()
    allowed = [time for time, row in zip(times, rows[1:]) if ",allow," in row]
    worst = max(sum(end - 600 < time <= end for time in allowed) for end in allowed)
    assert int(re.search(stated, result.stdout)[1]) == worst


def test_it_says_what_each_setting_does(check):
    result = check("""
        gateway: {listen: "127.0.0.1:0", upstream: "http://127.0.0.1:1"}
        redis: {url: "redis://127.0.0.1:1"}
        rules:
          - name: sale
            match: {method: [POST, PUT], path: "/buy/{item}"}
            unless: {ip: 192.0.2.0/24}
            active: {until: 2027-06-18T12:00:00+08:00, hours: Mon-Fri 09:30-16:00, timezone: Asia/Shanghai}
            key: param.item
            algorithm: leaky-bucket
            rate: 100/s
            overrides: {sku-42: 5/s}
            priority: {match: {cookie.vip: "yes"}, reserve: 20%}
            mode: shadow
          - {name: money, key: user, cost: amount, decimals: 2, algorithm: fixed-window, rate: 99.5/month}
        """)
    assert (result.returncode, result.stderr) == (0, "")
    for sentence in [
        "is valid: 2 rules.",
        "Covers requests whose method is POST or PUT and path is /buy/{item}, unless ip is 192.0.2.0/24.",
        "Holds only until 2027-06-18 04:00:00 UTC during Mon-Fri 09:30-16:00 (Asia/Shanghai).",
        "Where param.item is sku-42, the limit is 5 per 1 s.",
        "20% of the limit is reserved for requests whose cookie.vip is yes.",
        "Shadow mode",
        "while that is down, each node admits its part",
        "Fixed window: 99.50 per calendar month (UTC).",
        "while that is down, requests are refused.",
        "Requests through the gateway never have these attributes: user, amount.",
    ]:
        assert sentence in result.stdout


@pytest.mark.parametrize("settings, sentence", [
    ("key: user", "user is compared exactly: eve and EVE are two keys."),
    ("key: user, exact_key: false", "user is compared ignoring letter case, outer spaces"),
    ("key: [ip, body.user]", "by its first 64 bits.\n  body.user is compared ignoring letter case, outer spaces"),
    ("key: [path, body.user], exact_key: true", "keeping letter case.\n  body.user is compared exactly"),
    ("key: user, block_for: 1h, refund: 5xx", "A key that is refused is then locked out for 1 h."),
    ("key: user, block_for: 1h, refund: 2xx", "A key whose failures use up the limit is locked out for 1 h"),
    ("key: user, reset_on: [2xx, 302]", "forgotten when a request's status is 2xx or 302."),
    ("key: user, idempotency: id", "A repeat of a request, with the same id, key, cost and body"),
])
def test_it_says_how_keys_are_compared_and_what_outcomes_do(check, settings, sentence):
    result = check(f"rules: [{{name: r, algorithm: sliding-window, rate: 3/min, {settings}}}]")
    assert sentence in result.stdout
    assert "Warning" not in result.stdout


@pytest.mark.parametrize("settings, line", [
    ("algorithm: fixed-window, rate: 5/59min", None),
    ("algorithm: fixed-window, rate: 5/h, scope: local", "."),
    ("total: 5", ": if Redis loses data, the nodes put back what they have admitted."),
    ("algorithm: token-bucket, rate: 5/s, cost: amount, scope: local", "."),
])
def test_it_says_which_rules_are_hard_caps(check, settings, line):
    result = check(f"redis: {{url: 'redis://127.0.0.1:1'}}\nrules: [{{name: r, {settings}}}]")
    assert (result.returncode, re.findall("It is a hard cap(.*)", result.stdout)) == (0, [line] if line else [])


@pytest.mark.parametrize("top, settings, warning", [
    ("", "block_for: 1h, refund: 2xx", "one client's failures lock everybody out"),
    ("", "key: ip, reset_on: 2xx", "can clear this count between guesses"),
    ("", "key: user, cost: amount, reset_on: 2xx", "forgets every amount"),
    ("envoy: {listen: '127.0.0.1:0'}", "refund: 5xx", "Envoy reports no statuses"),
    ("unmatched: refuse", "unless: {user: root}", "leaves out are refused as unmatched"),
    ("unmatched: refuse", "mode: shadow", "no rule is enforced"),
    ("unmatched: refuse", "key: user", "none is ever unmatched"),
])
def test_it_warns_of_settings_that_will_not_work_together(check, top, settings, warning):
    result = check(f"{top}\nrules: [{{name: r, algorithm: sliding-window, rate: 3/min, {settings}}}]")
    assert result.returncode == 0
    assert re.search(f"^  Warning: .*{warning}", result.stdout, re.M)


@pytest.mark.parametrize("text, message", [
    ("rules:\n  - name: a\n    rtae: 5/s\n", "rules.yaml:3:5: unknown name `rtae`; did you mean `rate`?"),
    ("gateway:\n  lisen: 127.0.0.1:0\n", "rules.yaml:2:3: unknown name `lisen`; did you mean `listen`?"),
    ("redis:\n  ur: redis://127.0.0.1:1\n", "rules.yaml:2:3: unknown name `ur`; did you mean `url`?"),
    ("memory: ${PENSTOCK_TEST_UNSET}\n", "rules.yaml:1:9: the environment variable PENSTOCK_TEST_UNSET is not set"),
])
def test_a_fault_in_any_section_is_bad_input(check, text, message):
    result = check(text)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_file_past_the_size_limit_is_refused(check):
    assert "larger than 16 MiB" in check("#" * (17 << 20)).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(check, encoding):
    text = "rules:\n- name: a\n  algorithm: token-bucket\n  rate: 5/s\n"
    assert check(text.replace("\n", "\r\n"), encoding).stdout == check(text).stdout != ""


def test_a_refusal_page_is_found_beside_the_rule_file(check, tmp_path):
    (tmp_path / "busy.html").write_text("<p>Busy</p>")
    assert check("rules: [{name: a, algorithm: fixed-window, rate: 0/s, on_refuse: {file: busy.html}}]").returncode == 0


@pytest.mark.parametrize("arguments", [[], ["a", "b"], ["--what"], ["absent.yaml"], ["."]])
def test_a_wrong_call_exits_with_2(arguments):
    result = penstock("check", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/rules.md").read_text(), re.S))
def test_the_examples_in_the_manual_are_valid(check, example):
    result = check(example if example.startswith("rules:") else "rules:\n" + example)
    assert (result.returncode, result.stderr) == (0, "")
