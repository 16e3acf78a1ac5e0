"""Hard caps forgive nothing when Redis loses data. The simulation tries many more orders of events."""
import itertools
import json
import time

import pytest

from harness import request, wait_for
from redis_fleet import Load, admitted_in_all, rule, rules, section
from redis_servers import Cluster, Sentinels

LIMITS = [rule("day", "100/365d", "fixed-window", align="first-request"), rule("sliding", "100/day", "sliding-window"),
          rule("bucket", "100/365d"),
          {"name": "stock", "match": {"path": "/stock"}, "key": ["query.key"], "total": 100}]
NAMES = [limit["name"] for limit in LIMITS]
COUNTED = 0.6  # seconds in which a node that has started is counted among those to wait for


@pytest.fixture
def node(start_redis, serve, tmp_path):
    """node(URL, NAME) is a decision service. One that is started again under a name has the same state file."""
    def start(url, name, listed=LIMITS, more="", **settings):
        return serve(f"api: {{listen: '127.0.0.1:0'}}\nstate_file: {tmp_path / name}\nworkers: 1\n{more}\n"
                     + section(url, **settings) + rules(*listed))
    return start


def check(node, name, cost, key="ada", **more):
    body = json.dumps({"attributes": {"path": f"/{name}", "query.key": key}, "cost": cost, **more})
    return request(node.port_of("api"), "/v1/check", "POST", body=body).json()


def charge(node, cost, key="ada"):
    assert [check(node, name, cost, key)["verdict"] for name in NAMES] == ["allow"] * len(NAMES)


def left(node, key="ada"):
    """By the first answer that is not `unavailable`. All the rules must agree."""
    def answer(name):
        found = check(node, name, 0, key)
        return found["verdict"] != "unavailable" and found
    remaining, = {wait_for(lambda: answer(name), "the recovery")["remaining"] for name in NAMES}
    return remaining


def flush(server):
    server("FLUSHALL")


def restart_empty(server):
    server.kill()
    (server.folder / "dump.rdb").unlink(missing_ok=True)
    server.start()


def restart_from_snapshot(server):
    server.kill()
    server.start()


def load_snapshot_in_place(server):
    server("DEBUG", "RELOAD", "NOSAVE")


@pytest.mark.parametrize("lose, flavour", [(flush, "mixed"), (restart_empty, "valkey"),
                                           (restart_from_snapshot, "mixed"), (restart_from_snapshot, "redis"),
                                           (load_snapshot_in_place, "redis")])
def test_a_loss_forgives_nothing(start_redis, node, lose):
    server = start_redis("enable-debug-command yes")
    first, second = node(server.url, "first"), node(server.url, "second")
    charge(first, 10)
    server("SAVE")
    charge(first, 20)
    charge(second, 30)
    charge(second, 7, "bob")
    lose(server)
    assert [left(second), left(first), left(first, "bob")] == [40, 40, 93]
    for one in (first, second):
        assert one.log().count("Redis may have lost data") == 1 and "hard caps are restored" in one.log()


def test_two_losses_in_a_row(start_redis, node):
    server = start_redis()
    first, second = node(server.url, "first"), node(server.url, "second")
    charge(first, 10)
    charge(second, 20)
    flush(server)
    wait_for(server.limit_keys, "the first keys to be put back")
    server("SAVE")
    restart_from_snapshot(server)
    assert left(first) == 70
    charge(first, 5)
    flush(server)
    assert left(second) == 65


@pytest.mark.parametrize("crash", [False, True])
def test_nodes_that_stop_with_redis_restore_from_their_files(start_redis, node, crash):
    server = start_redis()
    nodes = [node(server.url, name) for name in "ab"]
    time.sleep(2 * COUNTED)
    charge(nodes[0], 10)
    charge(nodes[1], 20)
    for one in nodes:
        one.kill() if crash else one.stop()
    restart_empty(server)
    first = node(server.url, "a")
    until = time.monotonic() + 1.6  # longer than the wait once all nodes have reported
    while time.monotonic() < until:
        assert check(first, "day", 1)["verdict"] == "unavailable"
        time.sleep(0.02)
    node(server.url, "b")
    assert left(first) == 70


@pytest.mark.parametrize("lose", [restart_empty, restart_from_snapshot])
def test_a_node_that_returns_after_the_timeout_adds_what_is_missing(start_redis, node, lose):
    server = start_redis()
    staying, away = (node(server.url, name, recovery_timeout="2s") for name in ("staying", "away"))
    charge(away, 10)
    charge(staying, 1)
    server("SAVE")
    time.sleep(2 * COUNTED)
    charge(away, 20)
    charge(away, 3, "bob")
    away.kill()
    lose(server)
    assert left(staying) == 89
    assert "did not report in time (1)" in staying.log()
    charge(staying, 5)
    back = node(server.url, "away", recovery_timeout="2s")
    assert [left(back), left(staying), left(staying, "bob")] == [64, 64, 97]


def test_a_lagging_replica_is_promoted(start_redis, node):
    servers = Sentinels(start_redis)
    first, second = (node(servers.urls, name, sentinel={"name": "shop"}) for name in "ab")
    charge(first, 10)
    servers.wait_until_acquainted()
    servers.primary.wait_until_copied()
    with servers.replica.frozen():
        servers.primary("CLIENT", "KILL", "TYPE", "replica")
        charge(second, 20)
        servers.primary.kill()
    assert left(first) == 70
    assert "Keys that this node put back: 4" in wait_for(lambda: "restored in" in second.log() and second.log(), "it")


@pytest.mark.threaded
@pytest.mark.parametrize("flavour", ["mixed"])
def test_one_primary_of_a_cluster_is_emptied_under_load(start_redis, nginx, gateway):
    cluster = Cluster(start_redis)
    limit = section(cluster.urls) + rules(rule("cap", "20/day", "sliding-window"))
    gateways = [gateway(nginx.url, limit, workers=2) for _ in range(2)]
    paths = itertools.cycle(f"/cap?key={key}" for key in range(24))
    with Load(gateways, lambda _: next(paths)) as load:
        load.run_for(240)
        flush(cluster.primaries[0])
        load.run_for(240)
        for one in gateways:
            wait_for(lambda: "hard caps are restored" in one.log(), "the recovery")
        load.run_for(48)
    assert set(admitted_in_all(load, gateways[0]).values()) == {20}
    assert load.all_statuses()[503] and gateways[0].log().count("Redis may have lost data") == 1


def test_a_node_refuses_new_keys_that_it_has_no_memory_to_restore(start_redis, node):
    server = start_redis()
    only = node(server.url, "only", LIMITS[:1], "memory: 100KiB")
    keys = itertools.takewhile(lambda key: check(only, "day", 1, str(key))["verdict"] == "allow", range(1000))
    count = len(list(keys))
    assert 200 < count < 500
    assert [check(only, "day", 1, key)["verdict"] for key in ("new", "0")] == ["unavailable", "allow"]
    assert only.log().count("the rule day has used three quarters") == 1
    flush(server)
    wait_for(lambda: f"Keys that this node put back: {count}" in only.log(), "the recovery")


def test_a_new_node_that_finds_redis_empty_lets_nothing_through_before_the_others_are_back(start_redis, node):
    server = start_redis()
    old = node(server.url, "old")
    charge(old, 60)
    server.kill()
    waiting = node(server.url, "waiting")
    time.sleep(2.2)  # until the old node only tries to connect now and then
    server.start()
    assert [left(waiting), left(node(server.url, "new"))] == [40, 40]
    flush(server)
    assert left(node(server.url, "newer")) == 40


@pytest.mark.parametrize("lose", [restart_empty, restart_from_snapshot])
def test_refunds_and_an_operators_changes_come_out_right(start_redis, node, lose):
    server = start_redis()
    first, second = (node(server.url, name, more="admin: {listen: '127.0.0.1:0'}") for name in "ab")

    def post(port, call, **body):
        assert request(port, f"/v1/{call}", "POST", {"Content-Type": "application/json"}, json.dumps(body)).status < 300

    for key in ("reset", "topped-up"):
        charge(first, 50, key)
    receipts = [check(first, name, 30, receipt=True)["receipt"] for name in NAMES]
    server("SAVE")
    charge(first, 5)
    for name, receipt in zip(NAMES, receipts):
        post(second.port_of("api"), "refund", receipt=receipt)
        post(second.admin_port, "reset", rule=name, key=["reset"])
        post(second.admin_port, "top-up", rule=name, key=["topped-up"], amount="20")
        post(second.admin_port, "load", rule=name, key=["loaded"], amount="45")
    wait_for(lambda: check(first, NAMES[-1], 0, "reset")["remaining"] == 100, "the last reset")
    lose(server)
    assert [left(first, key) for key in ("ada", "reset", "topped-up", "loaded")] == [95, 100, 70, 55]


def test_a_key_that_is_only_refused_is_restored_too(start_redis, node):
    server = start_redis()
    gone = node(server.url, "gone", [rule("day", "1/30min", capacity=100)])
    assert check(gone, "day", 100)["verdict"] == "allow"
    gone.stop()
    only = node(server.url, "only", [rule("day", "100/365d")])
    assert check(only, "day", 50)["verdict"] == "deny"
    flush(server)
    wait_for(lambda: "hard caps are restored" in only.log(), "the recovery")
    assert check(only, "day", 50)["verdict"] == "deny"


def test_use_that_has_moved_to_another_algorithm_is_restored_once(start_redis, node):
    server = start_redis()
    old = node(server.url, "only", [rule("day", "100/365d", "sliding-window")])
    assert check(old, "day", 10)["remaining"] == 90
    assert check(old, "day", 20, "bob")["remaining"] == 80
    old.stop()
    new = node(server.url, "only", [rule("day", "100/365d")])
    assert check(new, "day", 1)["remaining"] == 89
    flush(server)
    wait_for(lambda: "hard caps are restored" in new.log(), "the recovery")
    assert [check(new, "day", 0, key)["remaining"] for key in ("ada", "bob")] == [89, 80]
