"""The server module beside the script: whichever decides, and whenever that changes, there is one count."""
import contextlib
import re
import time

import pytest
from redis import ResponseError

from harness import PENSTOCK, wait_for
from operate_support import rule as node_rule
from redis_fleet import Load, admitted_in_all, rule, rules, section, statuses, wait_until_shared
from redis_servers import MODULE, module_can_load

LIMIT = 12
RATE = f"{LIMIT}/365d"
COMMAND = "penstock.decide"
ALGORITHMS = {"token-bucket": {}, "sliding-window": {}, "fixed-window": {"align": "first-request"}}
EACH_ALGORITHM = [rule(name, RATE, name, match={"path": "/all"}, **settings) for name, settings in ALGORITHMS.items()]
BY_MODULE, BY_SCRIPT = "decides with Penstock's module\"", "decides with the script"


@pytest.fixture
def flavour():
    if not module_can_load():
        pytest.skip("this build's module cannot be loaded")
    return "module"


def contents(server):
    return {key: (server("GET", key), server("PEXPIRETIME", key)) for key in server.limit_keys()}


def unloads(server):
    with contextlib.suppress(ResponseError):
        return server("MODULE", "UNLOAD", "penstock")


def test_unloading_and_loading_under_load_lose_and_refuse_nothing(start_redis, fleet):
    server = start_redis("enable-module-command yes")
    gateways = fleet(section(server.url) + rules(*EACH_ALGORITHM))
    # Each key is in use for a while, so some are on either side of each change.
    with Load(gateways, lambda n: f"/all?key={n // 120}-{n % 8}") as load:
        load.run_for(170)
        assert all(BY_MODULE in gateway.log() for gateway in gateways) and server.calls(COMMAND) > 20
        load.pause = 0.03
        assert not unloads(server)  # which would crash Redis 8, while connections hold on to the command
        wait_for(lambda: unloads(server), "the nodes to move to the script")
        assert "cmd=penstock" not in server("CLIENT", "LIST").decode() and "be unloaded" in gateways[0].log()
        load.run_for(60)
        server("MODULE", "LOAD", str(MODULE))
        wait_for(lambda: server.calls(COMMAND) > 100, "the module's return")
    assert set(load.all_statuses()) == {200, 429}
    assert set(admitted_in_all(load, gateways[0]).values()) == {LIMIT}


def test_a_node_that_finds_it_gone_uses_the_script_and_says_so(start_redis, node):
    server = start_redis("enable-module-command yes")
    running = node(node_rule(), redis={"url": server.url, "timeout": "10s"})

    def shown():
        metrics = running.metrics()
        return (running.get("status")["redis"]["decides_with"],
                *(metrics[f'penstock_redis_decides_with{{code="{code}"}}'] for code in ("module", "script")))

    assert shown() == ("module", 1, 0)
    wait_for(lambda: unloads(server), "the unloading")
    assert running.statuses(3, "/limit") == [200, 200, 429]
    server("CLIENT", "KILL", "TYPE", "normal")  # or it would take until the next inspection
    server("CONFIG", "RESETSTAT")
    wait_for(lambda: BY_SCRIPT in running.log(), "the news")
    assert shown() == ("script", 0, 1)
    assert running.request("/limit?user=new").status == 200
    assert "errorstat_ERR" not in server.info("errorstats")


@pytest.mark.parametrize("first, second", [("module", "redis"), ("redis", "module")])
def test_a_failover_between_servers_with_and_without_it(start_redis, fleet, first, second):
    old = start_redis(flavour=first)
    new = start_redis(f"replicaof 127.0.0.1 {old.port}", flavour=second)
    old.wait_until_copied()
    gateways = fleet(section([new.url, old.url]) + rules(*({**each, "confirm": "replica"} for each in EACH_ALGORITHM)))
    assert statuses(gateways, 6, "/all") == [200] * 6
    assert len(contents(new)) == 3 and contents(new) == contents(old)
    new("REPLICAOF", "NO", "ONE")
    old("REPLICAOF", "127.0.0.1", new.port)
    new.wait_until_copied()
    wait_until_shared(gateways, "all")
    assert statuses(gateways, 9, "/all") == [200] * 6 + [429] * 3
    assert contents(new) == contents(old)
    assert (old if first == "module" else new).calls(COMMAND) >= 6


def test_the_append_only_file_has_whole_calls_that_any_server_can_apply(start_redis, fleet):
    server = start_redis("appendonly yes", "appendfsync always")
    gateway, = fleet(section(server.url) + rules(*EACH_ALGORITHM), count=1)
    assert gateway.statuses(5, "/all") == [200] * 5 and server.calls(COMMAND) >= 5
    before = contents(server)
    server.kill()
    written = b"".join(path.read_bytes() for path in server.folder.rglob("*.incr.aof"))
    transactions = re.findall(rb"MULTI\r\n(.*?)EXEC\r\n", written, re.S)
    assert [each.count(b"\r\nSET\r\n") for each in transactions if b"KEEPTTL" in each] == [3 + 1] * 5  # and the fence
    plain = start_redis(f"dir {server.folder}", "appendonly yes", flavour="redis")
    wait_for(lambda: plain.info("persistence")["loading"] == "0", "the data")
    assert contents(plain) == before


def test_a_user_needs_the_right_to_it_and_to_its_keys(start_redis, fleet):
    server = start_redis(f"user shop on >hush ~penstock:* +@all -{COMMAND}")
    sections = section(server.url, username="shop", password="hush") + rules(rule("user", RATE))
    without, = fleet(sections, count=1)
    assert without.statuses(4, "/user") == [200] * 4 and server.calls(COMMAND) == 0
    assert "module that is not used" in without.log() and "NOPERM" in without.log()

    server("ACL", "SETUSER", "shop", f"+{COMMAND}")
    entitled, = fleet(sections, count=1)
    assert entitled.statuses(4, "/user") == [200] * 4 and server.calls(COMMAND) >= 4
    shop = server.client.client()
    shop.execute_command("AUTH", "shop", "hush")
    with pytest.raises(ResponseError, match="permission"):
        shop.execute_command(COMMAND, 1, "penstock:mine", "theirs", b"\0")
    shop.execute_command("RESET")

    server("ACL", "SETUSER", "shop", f"-{COMMAND}")
    assert entitled.statuses(5, "/user") == [200] * 4 + [429]


def test_it_is_not_unloaded_while_a_user_names_it_which_would_crash_the_server(start_redis):
    server = start_redis("enable-module-command yes", f"user shop on nopass +get +{COMMAND}")
    assert not unloads(server) and "ACL user" in (server.folder / "redis.log").read_text()
    server("ACL", "SETUSER", "shop", "nocommands", "+get")
    assert unloads(server) and server("ACL", "LIST")


def test_a_module_of_another_version_is_left_alone(start_redis, fleet):
    server = start_redis(module=PENSTOCK.parent / "tests/redis/module_of_another_version.so")
    gateway, = fleet(section(server.url) + rules(rule("user", "2/day")), count=1)
    assert gateway.statuses(3, "/user") == [200, 200, 429] and server.calls(COMMAND) == 0
    assert "its version is 999" in gateway.log()


def test_a_full_server_fails_the_call_and_writes_nothing(start_redis, fleet):
    server = start_redis()
    gateway, = fleet(section(server.url) + rules(rule("user", RATE)), count=1)
    assert gateway.statuses(4, "/user") == [200] * 4
    before = contents(server)
    server("CONFIG", "SET", "maxmemory", 1)
    assert [gateway.request(path).status for path in ("/user", "/user?key=new")] == [503, 503]
    assert "OOM" in gateway.log() and contents(server) == before
    server("CONFIG", "SET", "maxmemory", 0)
    server("CONFIG", "RESETSTAT")
    assert gateway.statuses(9, "/user") == [200] * 8 + [429] and server.calls(COMMAND) >= 8


def test_its_keys_expire_on_the_primary_and_its_replica(start_redis, fleet):
    primary = start_redis("hz 100")
    replica = start_redis(f"replicaof 127.0.0.1 {primary.port}", flavour="redis")
    primary.wait_until_copied()
    gateway, = fleet(section(primary.url) + rules(rule("user", "5/s", confirm="replica")), count=1)
    began = time.monotonic()
    assert gateway.request("/user").status == 200 and primary.calls(COMMAND)
    wait_for(lambda: replica.calls("del") + replica.calls("unlink"), "the expiry")
    assert time.monotonic() - began >= 0.2 and not primary.limit_keys()
