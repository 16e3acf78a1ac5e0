"""Three gateways under load while their one Redis fails."""
import signal
import socket
import time

import pytest

from harness import wait_for
from redis_fleet import SETTLED, Load, Proxy, admitted_in_all, rule, rules, section, statuses, wait_until_shared
from redis_servers import on_both, on_both_and_the_module

LIMIT = 12
CLIENTS = 6
DURABLE = ["appendonly yes", "appendfsync no"]
POLICIES = rules(*(rule(name, f"{LIMIT}/365d", on_store_failure=name) for name in ("refuse", "share", "allow")))


def fresh_keys(number):
    """Each key is asked for twice its limit, and then the next."""
    return f"/{['refuse', 'share'][number % 2]}?key={number // (4 * LIMIT)}"


def assert_within_bounds(load, gateways):
    """The documented bounds: the requests that were on their way may be lost either way."""
    wait_until_shared(gateways, "refuse")
    totals = admitted_in_all(load, gateways[0])
    for path, total in totals.items():
        assert LIMIT - CLIENTS <= total <= (LIMIT if "refuse" in path else LIMIT * 5 // 3 + CLIENTS), path
    assert sum(total != LIMIT for total in totals.values()) <= 4 * CLIENTS
    return totals


@on_both
def test_script_flush_loses_nothing(start_redis, fleet):
    server = start_redis()
    gateways = fleet(section(server.url) + POLICIES)
    with Load(gateways, fresh_keys) as load:
        for _ in range(10):
            load.run_for(40)
            server("SCRIPT", "FLUSH")
    assert set(load.all_statuses()) == {200, 429}
    assert set(admitted_in_all(load, gateways[0]).values()) == {LIMIT}


@on_both_and_the_module
@pytest.mark.threaded
def test_a_restart(start_redis, fleet):
    server = start_redis(*DURABLE)
    gateways = fleet(section(server.url) + POLICIES, workers=2)
    time.sleep(SETTLED)
    with Load(gateways, fresh_keys) as load:
        load.run_for(200)
        server.kill()
        load.run_for(300)
        server.start()
        wait_until_shared(gateways, "refuse")
        load.run_for(200)
    time.sleep(SETTLED)
    assert_within_bounds(load, gateways)
    assert 503 in load.all_statuses() and f"Redis at 127.0.0.1:{server.port}" in gateways[0].log()
    assert all(503 not in seen for path, seen in load.answers.items() if "share" in path)


@pytest.mark.threaded
def test_a_frozen_redis(start_redis, fleet):
    server = start_redis()
    gateways = fleet(section(server.url, timeout="500ms") + POLICIES, workers=2)
    time.sleep(SETTLED)
    with Load(gateways, fresh_keys) as load:
        load.run_for(200)
        with server.frozen():
            load.run_for(300)  # which would take over 20 s if each waited
            load.pause = 0.05
            time.sleep(1.5)  # so that the connections are given up, and made again
        wait_until_shared(gateways, "refuse")
        load.pause = 0.002
        load.run_for(200)
    time.sleep(SETTLED)
    totals = assert_within_bounds(load, gateways)
    assert {total for path, total in totals.items() if "refuse" in path} == {LIMIT}  # late charges were given back
    wait_for(lambda: "Redis is answering again" in gateways[0].log(), "the good news")


@on_both
def test_a_full_redis(start_redis, fleet):
    server = start_redis()
    gateways = fleet(section(server.url) + POLICIES)
    time.sleep(SETTLED)
    with Load(gateways, fresh_keys) as load:
        load.run_for(200)
        server("CONFIG", "SET", "maxmemory", 1)
        load.run_for(300)
        server("CONFIG", "SET", "maxmemory", 0)
        load.run_for(200)
    time.sleep(SETTLED)
    assert_within_bounds(load, gateways)
    assert 503 in load.all_statuses() and "OOM" in gateways[0].log()


def test_each_policy_applies_and_what_it_admitted_is_charged_afterwards(start_redis, fleet):
    server = start_redis(*DURABLE)
    gateways = fleet(section(server.url) + POLICIES)
    time.sleep(SETTLED)
    assert gateways[0].statuses(3, "/share") == [200] * 3
    server.kill()
    wait_for(lambda: all("cannot be reached" in gateway.log() for gateway in gateways), "the news")
    assert statuses(gateways, 3, "/refuse") == [503] * 3
    assert statuses(gateways, 9, "/allow") == [200] * 9
    assert gateways[0].statuses(3, "/share") == [200, 429, 429]
    assert gateways[1].statuses(6, "/share") == [200] * 4 + [429] * 2
    server.start()
    wait_until_shared(gateways, "refuse")
    assert [statuses(gateways, 15, f"/{name}").count(200) for name in ("refuse", "allow", "share")] == [12, 3, 4]


@pytest.mark.parametrize("algorithm", ["token-bucket", "sliding-window"])
def test_the_worst_overshoot_of_share_is_the_other_nodes_parts(start_redis, fleet, algorithm):
    server = start_redis()
    gateways = fleet(section(server.url) + rules(rule("user", "30/day", algorithm, on_store_failure="share")))
    time.sleep(SETTLED)
    assert gateways[0].statuses(30, "/user") == [200] * 30
    server.kill()
    assert [gateway.statuses(15, "/user").count(200) for gateway in gateways] == [0, 10, 10]


def test_penstock_starts_without_redis_and_joins_when_it_comes(start_redis, fleet):
    server = start_redis()
    server.kill()
    gateways = fleet(section(server.url) + POLICIES, count=2)
    assert [gateways[0].request(f"/{name}").status for name in ("refuse", "share", "allow")] == [503, 503, 200]
    server.start()
    wait_until_shared(gateways, "refuse")
    assert statuses(gateways, 15, "/allow").count(200) == LIMIT - 1


def test_a_fleet_keeps_its_secret_when_redis_forgets_everything(start_redis, fleet):
    server = start_redis()
    old, = fleet(section(server.url) + POLICIES, count=1)
    assert old.request("/refuse").status == 200
    key, = server.limit_keys()
    old.process.send_signal(signal.SIGSTOP)
    try:
        server("FLUSHALL")
        new, = fleet(section(server.url) + POLICIES, count=1)
    finally:
        old.process.send_signal(signal.SIGCONT)
    time.sleep(2 * SETTLED)
    assert statuses([new, old], 20, "/refuse").count(200) == LIMIT - 1
    assert server.limit_keys() == [key]


@pytest.mark.parametrize("policy, status", [("share", 200), ("allow", 200), ("refuse", 503)])
def test_a_call_whose_answer_is_lost_is_charged_once(start_redis, fleet, policy, status):
    proxy = Proxy(start_redis().port)
    gateway, = fleet(section(proxy.url) + POLICIES, count=1)
    assert gateway.request(f"/{policy}").status == 200
    proxy.armed = True
    assert gateway.request(f"/{policy}").status == status
    wait_until_shared([gateway], "refuse")
    assert gateway.statuses(LIMIT, f"/{policy}").count(200) == LIMIT - 2
    proxy.listener.shutdown(socket.SHUT_RDWR)


def test_a_demoted_primary_is_left_when_its_address_is_repointed(start_redis, fleet):
    old = start_redis()
    new = start_redis(f"replicaof 127.0.0.1 {old.port}")
    proxy = Proxy(old.port)
    gateways = fleet(section(proxy.url) + POLICIES)
    assert statuses(gateways, 6, "/refuse") == [200] * 6
    old.wait_until_copied()
    new("REPLICAOF", "NO", "ONE")
    proxy.port = new.port
    old("REPLICAOF", "127.0.0.1", new.port)
    wait_until_shared(gateways, "refuse")
    assert statuses(gateways, 9, "/refuse") == [200] * 6 + [429] * 3
    proxy.listener.shutdown(socket.SHUT_RDWR)


def test_money_waits_for_a_replica_and_holds_up_no_other_rule(start_redis, fleet):
    primary = start_redis()
    replica = start_redis(f"replicaof 127.0.0.1 {primary.port}")
    primary.wait_until_copied()
    gateway, = fleet(section(primary.url, timeout="1s") + rules(rule("money", "5/day", confirm="replica"),
                                                                rule("refuse", "5/day")), count=1)
    assert gateway.request("/money").status == 200
    key, = primary.limit_keys()
    assert replica("GET", key) == primary("GET", key)
    with replica.frozen():
        assert [gateway.request(path).status for path in ("/money", "/refuse")] == [503, 200]
    wait_until_shared([gateway], "money")
    assert gateway.statuses(6, "/money").count(200) == 4
