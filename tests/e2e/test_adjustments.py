"""Restocking a total, topping a key up, and loading its past use."""
import json
import time

from harness import wait_for
from operate_support import rule

STOCK = {"name": "stock", "match": {"path": "/buy/{item}"}, "key": ["param.item"], "total": 2}


def remaining(server, key, name="limit", **details):
    return server.post("key", rule=name, key=[key], **details)["rules"][0]["remaining"]


def stock_of(server):
    return {item["key"]: item["remaining"] for item in server.get("status")["rules"][0]["stock"]}


def test_a_total_is_restocked_and_its_stock_is_shown(node, store):
    server = node(STOCK, rule(), **store)
    assert [server.passing("/buy/teapot"), server.passing("/buy/%22cup", 1)] == [2, 1]
    assert stock_of(server) == {"teapot": "0", '"cup': "1"}
    result = server.command("restock", "stock", "5", "teapot")
    assert result.stdout == f"stock teapot: 5 left{'' if store else ' on this node'}.\n"
    assert "stock teapot  5 left" in server.command("status").stdout
    assert server.metrics()['penstock_stock{rule="stock",key="\\"cup"}'] == 1
    assert server.restart(crash=True).passing("/buy/teapot") == 5
    assert "has no `total`" in server.post("restock", 400, rule="limit", key="a", amount=1)["detail"]


def test_a_retried_top_up_is_done_once_also_after_a_crash(node, store):
    server = node(rule(rate="2/day", algorithm="fixed-window"), **store)
    call = {"rule": "limit", "key": ["a"], "amount": "3", "idempotency_key": "ticket-7"}
    assert server.post("top-up", **call)["keys"] == [{"key": "a", "done": True, "remaining": "5"}]
    assert server.post("top-up", **call)["repeated"]
    assert server.restart(crash=True).post("top-up", **call)["repeated"]
    assert "other keys or amounts" in server.post("top-up", 422, **{**call, "amount": "4"})["detail"]
    assert server.passing("/limit?user=a") == 5


def test_past_use_is_loaded_from_a_file_once_however_often_it_is_run(node, store, tmp_path):
    server = node(rule(rate="100/day", decimals=2), **store)
    rows = [f"u{number};12,50;" for number in range(450)] + ["idle;0;", "over;150;", f"old;60;{time.time() - 2e5:.0f}"]
    file = tmp_path / "use.csv"
    file.write_text("\n".join(["user;used;at", *rows, "last;1,005e1;"]))
    refused = server.command("load", "limit", "--file", file)
    assert refused.returncode == 2 and "use.csv:455: " in refused.stderr and remaining(server, "u0") == "100.00"
    file.write_text("\n".join(["user;used;at", *rows]))
    assert "changed nothing" in server.command("load", "limit", "--file", file, "--dry-run").stdout
    runs = [json.loads(server.command("load", "limit", "--file", file, "--json").stdout) for _ in range(2)]
    assert [(run["changed"], run["repeated"]) for run in runs] == [(453, 0), (0, 453)]
    assert [remaining(server, key) for key in ("u0", "u449", "idle", "over", "old")] == [
        "87.50", "87.50", "100.00", "0.00", "100.00"]


def test_a_key_with_its_own_limit_and_billing_month_is_loaded_under_those(node):
    server = node(rule(rate="10/month", algorithm="fixed-window", limit_from="quota", billing_date="since"))
    assert "needs its `billing_date`" in server.command("load", "limit", "30", "a").stderr
    result = server.command("load", "limit", "30", "a", "--limit", "100", "--billing-date", "2020-01-15")
    assert result.stdout == "limit a: 70 left on this node.\n"
    assert remaining(server, "a", limit="50", billing_date="15") == "20"


def test_a_bucket_is_not_touched_without_the_keys_own_limit(node):
    server = node(rule(rate="1000/min", algorithm="token-bucket", limit_from="quota"))
    for words in (["key", "limit", "a"], ["top-up", "limit", "1", "a"]):
        assert "give the key's `limit`" in server.command(*words).stderr
    assert remaining(server, "a", limit="10") == "10"
    server.post("standing-overrides", rule="limit", key="a", limit=20)
    assert remaining(server, "a") == "20"
    assert "keep their own limits" in server.override("0/s")["note"]


def test_without_redis_nothing_is_changed_and_the_stock_is_not_known(one_redis, node):
    first, second = (node(STOCK, redis={"url": one_redis.url, "timeout": "10s"}) for _ in range(2))
    call = {"rule": "stock", "key": "teapot", "amount": 3, "idempotency_key": "delivery-1"}
    assert [first.post("restock", **call)["repeated"], second.post("restock", **call)["repeated"]] == [False, True]
    assert second.passing("/buy/teapot", 1) == 1 and stock_of(first) == {"teapot": "4"}
    one_redis.kill()
    wait_for(lambda: stock_of(first) == {"teapot": None})
    result = first.command("restock", "stock", "10", "teapot")
    assert (result.returncode, result.stderr) == (1, "penstock: nothing was changed: Redis is down\n")
    assert "Redis is down" in first.post("reset", rule="stock", key="cup")["warning"]
    one_redis.start()
    wait_for(lambda: stock_of(first) == {"teapot": "4"})
    assert "It may have lost data 1 time" in first.command("status").stdout
    assert first.metrics()["penstock_redis_losses_total"] == 1
    assert first.post("restock", **call)["repeated"]


def test_a_local_rule_of_a_fleet_is_adjusted_on_each_node_that_is_asked(one_redis, node):
    nodes = [node(rule(scope="local"), redis={"url": one_redis.url, "timeout": "10s"}) for _ in range(2)]
    answers = [each.post("load", rule="limit", key="a", amount=1, idempotency_key="move") for each in nodes]
    assert [(answer["shared"], answer["repeated"]) for answer in answers] == [(False, False)] * 2
    assert [each.passing("/limit?user=a") for each in nodes] == [1, 1]


def test_every_action_is_in_the_decision_log(node, tmp_path):
    server = node(STOCK, rule("sale", "9/s", "token-bucket", on_refuse={"waiting_room": {}}),
                  decision_log=str(tmp_path / "audit.jsonl"))
    for words in (["restock", "stock", "1", "a"], ["top-up", "sale", "1", "a"], ["load", "sale", "1", "a"],
                  ["set-limit", "sale", "5", "a"], ["unset-limit", "sale", "a"], ["pause", "sale"],
                  ["reset", "sale", "a"], ["end", server.override("1/s", rule="sale")["id"]]):
        assert server.command(*words).returncode == 0
    server.stop()
    lines = [json.loads(line) for line in (tmp_path / "audit.jsonl").read_text().splitlines()]
    assert [line["event"] for line in lines if line.get("operator") == "127.0.0.1"] == [
        "override", "restock", "top_up", "load", "standing_override", "standing_override_end", "room", "reset",
        "override_end"]
