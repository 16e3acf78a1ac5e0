"""Sentinel, Cluster, and primaries that change."""
import time

import pytest

from harness import free_port, wait_for
from redis_fleet import SETTLED, Load, admitted_in_all, rule, rules, section, statuses, wait_until_shared
from redis_servers import Cluster, Sentinels, on_both, on_both_and_the_module

LIMIT = 12
CLIENTS = 6
RATE = f"{LIMIT}/365d"


def assert_failover_bounds(totals):
    """A replica has every confirmed charge. The others are bounded by what a failover forgets and by `share`."""
    for path, total in totals.items():
        assert LIMIT - CLIENTS <= total <= (LIMIT if "money" in path else 2 * LIMIT + CLIENTS), path


def give_a_replica(start_redis, primary, *settings):
    start_redis(*settings, f"replicaof 127.0.0.1 {primary.port}")
    primary.wait_until_copied()


@on_both
def test_a_demoted_primary_is_left_for_the_new_one(start_redis, fleet):
    old = start_redis()
    new = start_redis(f"replicaof 127.0.0.1 {old.port}")
    gateways = fleet(section([new.url, old.url]) + rules(rule("user", RATE)))
    assert statuses(gateways, 6, "/user") == [200] * 6
    old.wait_until_copied()
    new("REPLICAOF", "NO", "ONE")
    old("REPLICAOF", "127.0.0.1", new.port)
    wait_until_shared(gateways, "user")
    assert statuses(gateways, 9, "/user") == [200] * 6 + [429] * 3


@on_both_and_the_module
def test_kill_9_of_a_primary_under_sentinel(start_redis, fleet):
    secured = ["requirepass hush", "masterauth hush"]
    group = Sentinels(start_redis, secured, password="hush")
    urls = [f"redis://127.0.0.1:{free_port()}", *group.urls]
    gateways = fleet(section(urls, timeout="2s", sentinel={"name": "shop"}, password="hush")
                     + rules(rule("money", RATE, confirm="replica"), rule("share", RATE, on_store_failure="share"),
                             rule("probe", RATE)))
    group.wait_until_acquainted()
    with Load(gateways, lambda n: f"/{['money', 'share'][n % 2]}?key={n // (4 * LIMIT)}") as load:
        load.run_for(300)
        group.primary.kill()
        load.pause = 0.03
        wait_for(lambda: group.replica.info("replication")["role"] == "master", "the failover")
        wait_until_shared(gateways, "probe")
        give_a_replica(start_redis, group.replica, *secured)
        wait_until_shared(gateways, "money")
        load.run_for(100)
    assert_failover_bounds(admitted_in_all(load, gateways[0]))
    assert statuses(gateways, 20, "/probe").count(200) == LIMIT


@on_both_and_the_module
def test_a_cluster_spreads_the_keys_and_charges_all_or_nothing(start_redis, fleet):
    cluster = Cluster(start_redis)
    site = rule("site", "100/day", key=[], match={"path": "/user"})
    gateways = fleet(section(cluster.urls[0]) + rules(site, rule("user", "2/day")))
    assert statuses(gateways, 20, "/user?key=a") == [200] * 2 + [429] * 18
    with Load(gateways, lambda n: f"/user?key={n // 12}", clients_each=4, pause=0) as load:
        load.run_for(40 * 12)
    load.answers.update({f"/user?key=more-{n}": [] for n in range(20)})
    time.sleep(1)
    totals = admitted_in_all(load, gateways[0]).values()
    assert max(totals) == 2 and sum(totals) == 98
    assert all(len(node.limit_keys()) >= 3 for node in cluster.primaries)
    has_module = [node.flavour == "module" for node in cluster.primaries]
    if any(has_module):
        assert [node.calls("penstock.decide") > 10 for node in cluster.primaries] == has_module
        assert "module on some primaries" in gateways[0].log()


def test_in_a_cluster_refused_users_take_nothing_from_a_wider_bucket(start_redis, fleet):
    cluster = Cluster(start_redis)
    site = rule("site", "100/day", key=[], match={"path": "/user"})
    quota = rule("quota", "3/day", "sliding-window", key=["query.team"], match={"path": "/user"})
    gateways = fleet(section(cluster.urls) + rules(site, quota, rule("user", "0/day", overrides={"vip": "50/day"})))
    with Load(gateways, lambda n: f"/user?key={n}&team={n}", clients_each=4, pause=0) as load:
        load.run_for(300)
    assert set(load.all_statuses()) == {429}
    assert statuses(gateways, 9, "/user?key=vip").count(200) == 3
    limits = gateways[0].request("/user?key=vip&team=new").headers["RateLimit"]
    assert '"site";r=96;' in limits and '"user";r=46;' in limits


@on_both_and_the_module
@pytest.mark.threaded
def test_resharding_loses_nothing_and_holds_up_only_hard_caps(start_redis, fleet):
    cluster = Cluster(start_redis)
    twin = rule("twin", f"{2 * LIMIT}/59min", "sliding-window", match={"path": "/user"})
    gateways = fleet(section(cluster.urls) + rules(rule("user", "1/59min", capacity=LIMIT, on_store_failure="refuse"),
                                                   twin, rule("cap", RATE)))
    caps = [f"/cap?key={n}" for n in range(12)]
    assert all(statuses(gateways, 2, path) == [200] * 2 for path in caps)
    users = [f"/user?key={n}" for n in range(40)]
    with Load(gateways, lambda n: users[n % len(users)]) as load:
        wait_for(lambda: len(load.answers) == len(users), "a request of each user")
        load.pause = 0.01
        source, target = cluster.primaries[0], cluster.primaries[1]
        moves = [cluster.moving(slot, source, target)
                 for slot in {source("CLUSTER", "KEYSLOT", key) for key in source("KEYS", "*")}]
        for move in moves:
            move.__enter__()
        load.run_for(4 * len(users))
        for move in moves:
            move.__exit__(None, None, None)
        load.run_for(4 * len(users))
    assert not source.limit_keys() and set(load.all_statuses()) <= {200, 429}
    assert set(admitted_in_all(load, gateways[0]).values()) == {LIMIT}
    for path in caps:
        wait_for(lambda: gateways[0].request(path).status == 200, "the hard cap")
        assert gateways[0].statuses(LIMIT, path).count(200) == LIMIT - 3


@on_both_and_the_module
def test_kill_9_of_a_primary_in_a_cluster(start_redis, fleet):
    cluster = Cluster(start_redis, replicated=True, node_timeout_ms=1000)
    gateways = fleet(section(cluster.urls[0], timeout="2s")
                     + rules(rule("refuse", RATE), rule("share", RATE, on_store_failure="share")))
    time.sleep(SETTLED)
    earlier = [f"/refuse?key=early-{n}" for n in range(15)]
    assert all(statuses(gateways, 6, path) == [200] * 6 for path in earlier)
    cluster.primaries[0].wait_until_copied()
    with Load(gateways, lambda n: f"/{['refuse', 'share'][n % 2]}?key={n // (4 * LIMIT)}") as load:
        load.run_for(300)
        cluster.primaries[0].kill()
        load.pause = 0.03
        assert {gateways[0].request(f"/refuse?key=meanwhile-{n}").status for n in range(40)} >= {200}
        wait_for(lambda: cluster.replica.info("replication")["role"] == "master", "the failover")
        wait_for(lambda: all(gateway.request(f"/refuse?key={time.time()}").status == 200 for gateway in gateways * 30),
                 "every slot")
    assert_failover_bounds(admitted_in_all(load, gateways[0]))
    assert all(statuses(gateways, 9, path).count(200) == 6 for path in earlier)
