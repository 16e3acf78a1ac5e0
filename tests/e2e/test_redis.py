"""Gateways that share their limits through a healthy server."""
import datetime
import re
import subprocess
import time
import zoneinfo
from pathlib import Path

import pytest

from harness import PATIENCE, PENSTOCK, program, request, wait_for
from redis_fleet import Load, rule, rules, section, statuses
from redis_servers import on_both

ALGORITHMS = ["token-bucket", "sliding-window", "fixed-window"]


def calls(server):
    found = re.search(r"calls=(\d+)", server.info("commandstats").get("cmdstat_evalsha", "calls=0"))
    return int(found[1])


@on_both
@pytest.mark.threaded
def test_three_gateways_admit_what_one_would(start_redis, fleet):
    server = start_redis()
    limits = [rule(name, "50/365d", name, **({"align": "first-request"} if name == "fixed-window" else {}))
              for name in ALGORITHMS]
    gateways = fleet(section(server.url) + rules(*limits), workers=2)
    with Load(gateways, lambda n: f"/{ALGORITHMS[n % 3]}?key={n // 3 % 2}", clients_each=4, pause=0) as load:
        load.run_for(900)
    assert [seen.count(200) for seen in load.answers.values()] == [50] * 6
    assert set(load.all_statuses()) == {200, 429}


def test_clocks_minutes_apart_change_nothing(start_redis, fleet, nginx):
    server = start_redis()
    gateways = fleet(section(server.url) + rules(rule("bucket", "10/s"), rule("window", "10/s", "sliding-window")),
                     clocks=["-7m", "+0", "+11m"])
    began = time.monotonic()
    with Load(gateways, lambda n: ["/bucket", "/window"][n % 2]) as load:
        time.sleep(2.5)
    seconds = time.monotonic() - began
    assert 20 <= load.answers["/bucket"].count(200) <= 10 + 10 * seconds
    assert 20 <= load.answers["/window"].count(200) <= 10 * (int(seconds) + 1)


def test_calendar_windows_follow_the_clock_of_redis(start_redis, fleet):
    server = start_redis()
    zone = next(zone for zone in map(zoneinfo.ZoneInfo, ["Asia/Shanghai", "America/Sao_Paulo"])
                if 1 <= datetime.datetime.now(zone).hour < 23)
    tomorrow = datetime.datetime.now(zone).date() + datetime.timedelta(1)
    midnight = datetime.datetime.combine(tomorrow, datetime.time(), zone)
    past_midnight = f"+{round(midnight.timestamp() - time.time()) + 300}"
    gateways = fleet(section(server.url) + rules(rule("day", "4/day", "fixed-window", timezone=zone.key)),
                     clocks=["+0", past_midnight, "-3d"])
    assert statuses(gateways, 9, "/day") == [200] * 4 + [429] * 5
    for gateway in gateways:
        retry_at = int(gateway.request("/day").headers["Retry-After"]) + time.time()
        assert retry_at == pytest.approx(midnight.timestamp(), abs=PATIENCE)


def test_a_leaky_bucket_spaces_the_requests_of_all_gateways(start_redis, fleet, nginx):
    gateways = fleet(section(start_redis().url) + rules(rule("export", "20/s", "leaky-bucket")))
    began = time.time()
    with Load(gateways, lambda n: "/export") as load:
        load.run_for(18)
    assert set(load.all_statuses()) == {200}
    for index, (arrived, *_) in enumerate(nginx.seen(18)):
        assert arrived >= began + index / 20 - 0.002


@on_both
def test_a_refusal_by_one_rule_charges_no_other(start_redis, fleet):
    site = rule("site", "10/h", key=[], match={"path": "/user"})
    local = rule("local", "3/h", scope="local", match={"path": "/user"})
    gateways = fleet(section(start_redis().url) + rules(site, rule("user", "2/h"), local))
    assert statuses(gateways, 20, "/user?key=a") == [200] * 2 + [429] * 18
    assert [statuses(gateways, 2, f"/user?key={user}") for user in "bcdef"] == [[200, 200]] * 4 + [[429, 429]]


def test_a_flood_that_a_local_rule_stops_never_reaches_redis(start_redis, fleet):
    server = start_redis()
    guard = rule("guard", "5/h", scope="local", key=[], match={"path": "/user"})
    gateway, = fleet(section(server.url) + rules(rule("user", "100/h"), guard), count=1)
    assert [gateway.request(f"/user?key={n}").status for n in range(50)].count(200) == 5
    assert len(server.limit_keys()) == 5


def test_a_flood_on_a_hot_item_costs_redis_almost_nothing(start_redis, fleet):
    server = start_redis()
    gateway, = fleet(section(server.url) + rules(rule("item", "10/h")), count=1)
    began = time.monotonic()
    report = subprocess.run([program("wrk"), "-t1", "-c16", "-d1s", f"{gateway.url}/item"], capture_output=True,
                            text=True, check=True).stdout
    requests = int(re.search(r"(\d+) requests in", report)[1])
    refused = int(re.search(r"3xx responses: (\d+)", report)[1])
    assert requests - refused == 10 and refused > 200
    assert calls(server) <= 20 * (time.monotonic() - began + 2)


def test_an_exhausted_key_is_looked_at_again_within_a_second(start_redis, fleet):
    server = start_redis()
    gateway, = fleet(section(server.url) + rules(rule("user", "1/day")), count=1)
    assert gateway.statuses(3, "/user") == [200, 429, 429]
    server("DEL", *server.limit_keys())
    time.sleep(1)
    assert gateway.statuses(2, "/user") == [200, 429]


@on_both
def test_keys_hide_their_values_and_all_expire(start_redis, fleet):
    server = start_redis()
    limits = [rule(name, "5/400ms", name) for name in [*ALGORITHMS, "leaky-bucket"]]
    gateways = fleet(section(server.url, prefix="shop/limits:") + rules(*limits, rule("slow", "5/h")))
    with Load(gateways, lambda n: f"/{limits[n % 4]['name']}?key=sk_live_{n % 20}", clients_each=7) as load:
        load.run_for(300)
        for key in server("KEYS", "*"):
            assert re.fullmatch(rb"shop/limits:(\{\w\w\}[\w+/]{16}|(\{\w\w\})?\{fleet\}[a-z]+)", key)
            assert server("PTTL", key) != -1
    wait_for(lambda: not server.limit_keys(), "the keys to expire")
    assert gateways[0].request("/slow?key=sk_live_1").status == 200
    key, = server.limit_keys()
    assert 720_000 - PATIENCE * 1000 < server("PTTL", key) <= 720_001
    assert b"sk_live" not in server("GET", key) and server("STRLEN", key) <= 28


def test_fleets_under_different_prefixes_share_nothing(start_redis, fleet):
    server = start_redis()
    gateways = [fleet(section(server.url, prefix=prefix) + rules(rule("user", "1/h")), count=1)[0] for prefix in "ab"]
    assert statuses(gateways, 4, "/user") == [200, 200, 429, 429]
    assert len({key[1:] for key in server.limit_keys()}) == 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_nodes_on_different_versions_of_a_rule_keep_one_count(start_redis, fleet, algorithm):
    url = start_redis().url
    usual, lowered, raised = (fleet(section(url) + rules(rule("user", f"{count}/365d", algorithm)), count=1)[0]
                              for count in (100, 10, 200))
    assert usual.statuses(20, "/user") == [200] * 20
    refusal, admission = lowered.request("/user"), raised.request("/user")
    assert (refusal.status, admission.status) == (429, 200)
    assert ";r=0;" in refusal.headers["RateLimit"] and ";r=179;" in admission.headers["RateLimit"]


def test_overrides_priority_and_shadow_rules_are_shared(start_redis, fleet):
    items = rule("item", "4/h", overrides={"hot": {"rate": "2/h"}})
    site = rule("site", "10/h", key=[], priority=[{"match": {"query.step": "checkout"}, "reserve": "30%"}])
    trial = rule("trial", "1/h", mode="shadow", match={"path": "/item"})
    gateways = fleet(section(start_redis().url) + rules(items, site, trial))
    assert statuses(gateways, 6, "/item?key=hot").count(200) == 2
    assert statuses(gateways, 6, "/item?key=cold").count(200) == 4
    assert statuses(gateways, 12, "/site?step=browse").count(200) == 7
    assert statuses(gateways, 12, "/site?step=checkout").count(200) == 3


def test_warm_up_and_ramps_are_shared(start_redis, fleet):
    start = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=5)
    ramp = {"from": "3/h", "start": start.isoformat(timespec="seconds"), "over": "1m"}
    limits = rules(rule("cold", "30/h", warmup="10h"), rule("sale", "30/h", ramp=ramp),
                   rule("warming", "100/s", warmup="1s", cold_factor=100))
    gateways = fleet(section(start_redis().url) + limits, clocks=["+0", "+10m", "-10m"])
    assert statuses(gateways, 9, "/cold") == [200] + [429] * 8
    assert statuses(gateways, 9, "/sale") == [200] * 3 + [429] * 6
    with Load(gateways, lambda n: "/warming") as load:
        wait_for(lambda: load.answers["/warming"].count(200) > 2 * PATIENCE, "more than the cold rate can admit")


def test_the_example_starts_three_gateways_on_one_limit():
    example = Path(__file__).resolve().parents[2] / "examples" / "redis" / "run"
    with subprocess.Popen([example], stdout=subprocess.PIPE, text=True) as running:
        try:
            ports = re.findall(r"127\.0\.0\.1:(\d+)", next(line for line in running.stdout if "curl" in line))
            answers = [request(int(port)).status for port in ports * 2]
        finally:
            running.terminate()
    assert len(ports) == 3 and answers == [200] * 2 + [429] * 4


def test_the_c_example_shares_a_limit_with_a_gateway(start_redis, fleet):
    gateway, = fleet(section(start_redis().url) + rules(rule("all", "2/h", key=["ip"], match={})), count=1)
    command = [PENSTOCK.parent / "examples" / "decide", gateway.rules_path, "ip", "127.0.0.1"]
    assert subprocess.check_output(command, text=True) == "allow\n"
    assert gateway.statuses(2) == [200, 429]
    assert subprocess.check_output(command, text=True) == "deny\n"
