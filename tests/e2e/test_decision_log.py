"""The decision log: what it holds, that nothing is lost from it in silence, and that replay reads it."""
import csv
import fcntl
import io
import json
import os
import resource
import signal
import subprocess
from decimal import Decimal

import pytest

from harness import PENSTOCK, request, wait_for
from operate_support import penstock, rule
from replay_support import run
from service_support import RespWire

DAILY = {"name": "daily", "match": {"type": "transfer"}, "key": ["account"], "cost": "amount", "decimals": 2,
         "algorithm": "sliding-window", "rate": "1000/day", "refund": ["5xx"]}
BURST = {"name": "burst", "match": {"type": "quote"}, "key": ["account"], "algorithm": "sliding-window",
         "rate": "1/30min"}
LISTENERS = {"api": {"listen": "127.0.0.1:0"}, "resp": {"listen": "127.0.0.1:0"}}
SHOWN = {"listen": "127.0.0.1:0", "show_keys": ["type"]}


def lines_of(path, at_least=0):
    wait_for(lambda: path.read_text().count("\n") >= at_least, "the decision log")
    return [json.loads(line, parse_float=Decimal) for line in path.read_text().splitlines()]


def brief(lines):
    return [" ".join(str(line[name]) for name in ("event", "rule", "key", "amount", "remaining") if name in line)
            for line in lines]


def post(server, call, **fields):
    return request(server.port_of("api"), f"/v1/{call}", "POST", body=json.dumps(fields))


def transfer(server, amount, account="ada"):
    return post(server, "check", attributes={"type": "transfer", "account": account, "amount": amount}).json()


def replayed(rules_path, log_path):
    result = run([PENSTOCK, "replay", "--decisions", rules_path, log_path])
    return [f"{row['verdict']} {row['remaining']}" for row in csv.DictReader(io.StringIO(result.stdout))], result.stderr


@pytest.fixture
def log(tmp_path):
    return tmp_path / "decisions.jsonl"


@pytest.mark.threaded
def test_a_day_of_transfers_is_logged_and_replayed(node, store, log):
    server = node(DAILY, BURST, decision_log=str(log), admin=SHOWN, **LISTENERS, **store)
    first, second, third = (transfer(server, amount) for amount in ("600.50", "100", "200"))
    assert transfer(server, "400")["verdict"] == "deny"
    for count, (call, fields) in enumerate([("refund", {"receipt": first["receipt"]}),
                                            ("report", {"receipt": second["receipt"], "outcome": 503}),
                                            ("settle", {"receipt": third["receipt"], "attributes": {"amount": 250}})]):
        assert post(server, call, **fields).status == 204
        lines_of(log, 5 + count)
    assert post(server, "refund", receipt=first["receipt"]).status == 404
    assert transfer(server, "750")["verdict"] == "allow"
    wire = RespWire(server.port_of("resp"))
    assert [wire("PENSTOCK.CHECK", 1, "type", "quote", "account", "bo")[0] for _ in range(2)] == ["allow", "deny"]
    wire.close()
    server.post("reset", rule="daily", key="ada")
    server.stop()

    lines = lines_of(log)
    assert brief(lines[:9]) == [
        "charge daily ada 600.50 399.50", "charge daily ada 100.00 299.50", "charge daily ada 200.00 99.50",
        "refusal daily ada 400.00 99.50", "refund daily ada 600.50 700.00", "refund daily ada 100.00 800.00",
        "charge daily ada 50.00 750.00", "charge daily ada 750.00 0.00", "refusal burst bo 1 0"]
    assert [line["id"] for line in lines[4:7]] == [line["id"] for line in lines[:3]]
    assert lines[5]["status"] == 503
    assert lines[0]["request"] == {"type": "transfer", "account": "ada", "amount": "600.50"}
    assert [(line["rule"], line["key"], line["operator"][:9]) for line in lines[9:]] == [("daily", "ada", "127.0.0.1")]

    verdicts, notes = replayed(server.rules_path, log)
    assert verdicts[:5] == ["allow 399.50", "allow 299.50", "allow 99.50", "deny 99.50", "allow 0.00"]
    assert "were not replayed: 1" in notes
    server.write({**DAILY, "rate": "500/day"})  # the refund of a request that is now refused gives nothing back
    assert replayed(server.rules_path, log)[0][:5] == ["never 500.00", "allow 400.00", "allow 200.00", "deny 200.00",
                                                       "never 250.00"]


def test_the_gateway_logs_its_refunds(node, store, log):
    server = node({**rule(), "match": {"path": "/files/*"}, "refund": ["4xx"]}, decision_log=str(log), **store)
    assert server.request("/files/absent?user=ada").status == 404
    assert brief(lines_of(log, 2)) == ["charge limit ada 1 1", "refund limit ada 1 2"]


def test_secrets_are_masked_and_a_clients_text_stays_text(node, log):
    token = "sk-live-0123456789abcdefghij"
    server = node({**rule(rate="1/h", key=["query.api_key", "cookie.session"]), "match": {"path": "/limit/*"}},
                  rule("other"), decision_log=str(log))
    for key in ("hunter2", "hunter2", "hunter3"):
        server.request(f"/limit/{token}/a?api_key={key}&other=swordfish", headers={"Cookie": "session=opensesame"})
    server.request('/other?user=%22%0a{%ff')
    lines = lines_of(log, 4)
    assert not any(secret in log.read_text() for secret in (token, "hunter", "swordfish", "opensesame"))
    assert lines[0]["key"] == lines[1]["key"] != lines[2]["key"] and lines[0]["key"].startswith("••••")
    assert lines[0]["request"]["path"].startswith("/limit/••••") and lines[0]["request"]["path"].endswith("/a")
    assert lines[3]["key"] == '"\n{\ufffd'
    verdicts, notes = replayed(server.rules_path, log)
    assert verdicts[:3] == ["allow 0", "deny 0", "allow 0"] and "is masked in the log" in notes


def test_lines_that_were_waiting_at_a_crash_are_written_once_by_the_next_process(node, log):
    log.write_text("\n" * 99_990)
    server = node(rule(rate="100/h"), decision_log=str(log))
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    assert server.passing("/limit?user=ada", 5) == 5
    wait_for(lambda: "cannot write the decision log" in server.log())
    server.restart(crash=True).stop()
    assert [json.loads(line)["remaining"] for line in log.read_text().split()] == [99, 98, 97, 96, 95]


@pytest.mark.threaded
def test_a_flood_of_refusals_loses_only_refusals_and_the_log_says_how_many(node):
    server = node(BURST, DAILY, decision_log="-", admin=SHOWN, launch={"stdout": subprocess.PIPE}, **LISTENERS)
    fcntl.fcntl(server.process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    batch = json.dumps([{"attributes": {"type": "quote", "account": "a" * 1000}}] * 250)
    for _ in range(20):
        assert request(server.port_of("api"), "/v1/check", "POST", body=batch).status == 200
    assert transfer(server, "5")["verdict"] == "allow"
    server.process.send_signal(signal.SIGINT)
    lines = [json.loads(line) for line in server.process.stdout]
    refusals, lost = (sum(line.get("lines", 1) for line in lines if line["event"] == event)
                      for event in ("refusal", "lost"))
    assert lost and refusals + lost == 20 * 250 - 1
    assert sum(line["event"] == "charge" for line in lines) == 1


def test_a_reload_follows_a_rotated_log(node, log):
    server = node(rule(), decision_log=str(log))
    server.request("/limit?user=ada")
    lines_of(log, 1)
    os.rename(log, log.with_suffix(".1"))
    server.hang_up()
    server.request("/limit?user=ada")
    assert brief(lines_of(log, 2)) == ["reload", "charge limit ada 1 0"]


def test_two_nodes_cannot_write_one_log(node, log, tmp_path):
    server = node(rule(), decision_log=str(log))
    (tmp_path / "second.yaml").write_text(server.text())
    result = penstock("serve", tmp_path / "second.yaml")
    assert result.returncode and "give each node its own" in result.stderr


def test_a_replay_settles_each_cost_attribute_once(node, log):
    caps = [{**DAILY, "name": name, "cost": cost} for name, cost in [("a", "amount"), ("b", "amount"), ("c", "fee")]]
    server = node(*caps, decision_log=str(log), admin=SHOWN, **LISTENERS)
    attributes = {"type": "transfer", "account": "ada", "amount": 100, "fee": 100}
    receipt = post(server, "check", attributes=attributes).json()["receipt"]
    assert post(server, "settle", receipt=receipt, attributes={"amount": 300, "fee": 200}).status == 204
    for amount, fee in [(1, 801), (701, 1), (700, 800)]:
        post(server, "check", attributes={**attributes, "amount": amount, "fee": fee})
    server.stop()
    assert replayed(server.rules_path, log)[0] == ["allow 900.00", "deny 800.00", "deny 700.00", "allow 0.00"]
