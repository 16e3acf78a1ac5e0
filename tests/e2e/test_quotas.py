"""Totals, a customer's own limit and calendar periods, on several nodes and in every kind of Redis."""
import collections
import concurrent.futures
import datetime
import json
import time

import pytest

from harness import wait_for
from operate_support import penstock
from redis_fleet import section
from redis_servers import Cluster, module_can_load
from service_support import rule


@pytest.fixture(params=["script", "module"])
def shared(request, start_redis):
    """The `redis` section of a fleet."""
    if request.param == "module" and not module_can_load():
        pytest.skip("this build's module cannot be loaded")
    if request.param == "cluster":
        return section(Cluster(start_redis).urls)
    return section(start_redis(flavour="module" if request.param == "module" else "redis").url)


def verdict(node, **more):
    return node.check(**more).json()["verdict"]


def check(node, cost, **attributes):
    return node.post("/v1/check", {"attributes": {"user": "u", **attributes}, "cost": cost}).json()


def ready(nodes):
    for node in nodes:
        wait_for(lambda: verdict(node, cost=0) == "allow", "Redis")
    return nodes


@pytest.mark.parametrize("shared", ["script", "module", "cluster"], indirect=True)
def test_a_stock_is_sold_exactly_and_is_gone_only_at_the_end(shared, service):
    rules = "rules: [{name: stock, total: 30}, {name: one-each, key: [user], total: 1}]"
    nodes = ready([service(shared + rules) for _ in range(2)])

    def buy(number):
        while (found := verdict(nodes[number % 2], user=f"u{number // 3}")) == "deny":
            time.sleep(0.02)
        return number // 3, found

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        buyers = collections.Counter(user for user, found in pool.map(buy, range(120)) if found == "allow")
    assert len(buyers) == 30 and set(buyers.values()) == {1}
    assert [verdict(node, user="late") for node in nodes] == ["never", "never"]


def test_open_charges_are_denied_until_they_end_or_lapse_with_their_node(shared, service):
    first, second = ready([service(shared + rule("total: 2"), api="receipt_ttl: 2s") for _ in range(2)])
    kept, refunded = (first.check(receipt=True).json()["receipt"] for _ in range(2))
    assert verdict(second) == "deny"
    assert second.end("release", kept) == 204
    wait_for(lambda: verdict(second, cost=2) == "never", "the charge to be final")
    assert second.end("refund", refunded) == 204
    wait_for(lambda: verdict(first, receipt=True) == "allow", "the refund")
    first.server.kill()
    assert verdict(second) == "deny"
    wait_for(lambda: verdict(second) == "never", "the charge to lapse")


def test_a_total_is_not_called_gone_while_redis_is_down(start_redis, service):
    server = start_redis()
    node, = ready([service(section(server.url) + rule("total: 1"))])
    assert [verdict(node), verdict(node)] == ["allow", "never"]
    server.kill()
    wait_for(lambda: verdict(node) == "unavailable", "the outage")
    assert verdict(node, cost=5) == "unavailable"


def test_a_customers_own_limit_keeps_its_use_on_every_node(shared, service):
    kinds = {"total": {"total": 2}, **{name: {"algorithm": name, "rate": "2/30day"}
                                       for name in ("token-bucket", "sliding-window", "fixed-window")}}
    rules = [{"name": name, "match": {"kind": name}, "key": "user", "limit_from": "cap", **limit}
             for name, limit in kinds.items()]
    first, second = (service(f"{shared}rules: {json.dumps(rules)}") for _ in range(2))
    for kind in kinds:
        for node in first, second:
            wait_for(lambda: check(node, 0, kind=kind)["verdict"] == "allow", "Redis")
        assert check(first, 40, kind=kind, cap="50")["remaining"] == 10
        assert check(second, 11, kind=kind, cap="50")["verdict"] != "allow"
        assert check(second, 11, kind=kind, cap="60")["remaining"] == 9
        assert check(first, 1, kind=kind)["verdict"] != "allow"


def test_windows_end_with_the_year_or_on_the_billing_date(shared, service):
    node, = ready([service(shared + rule("algorithm: fixed-window, rate: 1/year, billing_date: since"))])
    now = datetime.datetime.now(datetime.timezone.utc)
    anniversary = (now + datetime.timedelta(days=70)).replace(day=9, hour=0, minute=0, second=0, microsecond=0)
    new_year = anniversary.replace(year=now.year + 1, month=1, day=1)
    for attributes, end in ({}, new_year), ({"user": "v", "since": f"2020-{anniversary:%m-%d}"}, anniversary):
        assert check(node, 1, **attributes)["verdict"] == "allow"
        assert check(node, 1, **attributes)["retry_after"] == pytest.approx((end - now).total_seconds(), abs=60)


def test_check_describes_them(tmp_path):
    path = tmp_path / "rules.yaml"
    path.write_text("""rules:
      - {name: a, key: [user], total: 5, overrides: {vip: 9}, limit_from: cap}
      - {name: b, key: [user], algorithm: fixed-window, rate: 1/quarter, billing_date: since}
      - {name: c, algorithm: fixed-window, rate: 1/2years}
      - {name: d, algorithm: sliding-window, rate: 200000/30day}
    """)
    said = penstock("check", path).stdout
    for part in ("Total: 5 in all", "the total is 9", "has cap, that is its key's limit", "1 per billing quarter",
                 "start on the date in since", "1 per 2 years by the calendar", "1% of the period"):
        assert part in said
