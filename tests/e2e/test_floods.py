"""A flood of invented keys keeps nobody else out. The test is a trusted proxy, and names each client's address."""
import collections

from harness import wait_for
from operate_support import rule
from wire import get

PROXY = {"trusted_proxies": ["127.0.0.1"]}
RULES = rule("daily", "2/day", "fixed-window"), rule("login", "2/min")


def flood(wire, most):
    """From 100 addresses, until a whole batch is refused. Returns how many keys it added."""
    statuses = collections.Counter()
    for first in range(0, most, 500):
        wire.send("".join(get(f"/daily?user=invented-{number}", f"X-Forwarded-For: 198.51.100.{number % 100}")
                          for number in range(first, first + 500)))
        batch = [wire.message().status for _ in range(500)]
        statuses.update(batch)
        if 200 not in batch:
            return statuses[200]
    raise AssertionError(f"nothing stopped the flood: {statuses}")


def customers(server, name, count=200):
    """The statuses that new customers get, each from an address of their own."""
    return {server.request(f"/{name}?user=customer-{number}", headers={"X-Forwarded-For": f"203.0.113.{number}"}).status
            for number in range(count)}


def assert_nobody_else_is_kept_out(server, wire, most):
    assert server.request("/daily?user=regular").status == 200
    assert flood(wire, most) > 1000
    assert customers(server, "daily") == customers(server, "login") == {200}
    from_the_flood = {"X-Forwarded-For": "198.51.100.1"}
    assert server.statuses(2, "/daily?user=regular", headers=from_the_flood) == [200, 429]


def test_a_flood_in_memory_keeps_nobody_out(node, connect):
    server = node(*RULES, memory="1MiB", gateway=PROXY)
    assert_nobody_else_is_kept_out(server, connect(server), 100_000)


def test_a_flood_in_redis_keeps_nobody_out(start_redis, node, connect):
    redis = start_redis("maxmemory 12mb")
    server = node(*RULES, redis={"url": redis.url, "timeout": "10s"}, gateway=PROXY)
    assert_nobody_else_is_kept_out(server, connect(server), 200_000)
    assert not [name for name in redis.info("errorstats") if "OOM" in name]


def test_a_flood_in_an_outage_keeps_nobody_out(one_redis, node, connect):
    rules = [{**each, "rate": "1000/day", "on_store_failure": "share"} for each in RULES]
    server = node(*rules, redis={"url": one_redis.url}, gateway=PROXY)
    assert server.request("/daily").status == 200
    one_redis.kill()
    wait_for(lambda: not server.metrics()["penstock_redis_up"])
    assert flood(connect(server), 400_000) > 1000
    assert customers(server, "daily") == customers(server, "login") == {200}
