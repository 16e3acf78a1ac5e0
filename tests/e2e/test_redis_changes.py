"""What shared limits outlast: a change of rule, a step of Redis's clock, the loss of its data, and an upgrade."""
import datetime
import json
import signal
import time

import pytest

from harness import request, wait_for
from redis_fleet import SETTLED, rule, rules, section, skewed
from redis_servers import Cluster, on_both

YEAR = "365d"


@pytest.fixture
def node(start_redis, serve):
    """node(URL, RULE...) is a decision service."""
    def start(url, *listed, **options):
        return serve("api: {listen: '127.0.0.1:0'}\n" + section(url) + rules(*listed), **options)
    return start


def check(node, name, cost=1, key="ada"):
    body = json.dumps({"attributes": {"path": f"/{name}", "query.key": key}, "cost": cost, "hold": False})
    answer = request(node.port_of("api"), "/v1/check", "POST", body=body).json()
    return answer["verdict"], answer["remaining"]


# ---- Another algorithm, or other decimals ----

@on_both
def test_use_carries_over_to_another_algorithm_or_decimals(start_redis, node):
    url = start_redis().url
    forms = [("token-bucket", 0), ("sliding-window", 0), ("fixed-window", 2), ("leaky-bucket", 2), ("token-bucket", 15)]
    for used, (algorithm, decimals) in enumerate([*forms, forms[0]], start=1):
        only = node(url, rule("user", f"8/{YEAR}", algorithm, decimals=decimals))
        verdict, remaining = check(only, "user")
        assert (verdict, round(remaining, 2)) == ("allow", 8 - used)
        assert check(only, "user", key=f"new-{used}") == ("allow", 7)
        only.stop()


def test_a_reload_carries_use_over_and_rounds_it_up(start_redis, node):
    only = node(Cluster(start_redis).urls, rule("user", f"10/{YEAR}", "fixed-window", decimals=2))
    assert check(only, "user", 2.25) == ("allow", 7.75)
    only.rules_path.write_text(only.rules_path.read_text().replace('"decimals": 2', '"decimals": 0'))
    only.process.send_signal(signal.SIGHUP)
    wait_for(lambda: check(only, "user", 0) != ("allow", 7.75), "the reload")
    assert check(only, "user") == ("allow", 6)


@pytest.mark.threaded
def test_nodes_with_different_algorithms_keep_one_count_from_the_first_request(start_redis, node):
    url = start_redis().url
    site = rule("site", f"100/{YEAR}", match={})
    old = node(url, rule("user", f"10/{YEAR}", "sliding-window"), site)
    assert check(old, "user", 2) == ("allow", 8)
    time.sleep(0.3)  # in which it announces its form
    new = node(url, rule("user", f"10/{YEAR}"), site)
    assert [check(one, "user") for one in [new, old] * 4] == [("allow", left) for left in range(7, -1, -1)]
    assert [check(one, "user")[0] for one in (new, old)] == ["deny"] * 2
    assert check(new, "site", 0) == ("allow", 90)


# ---- Redis's clock ----

class Clock:
    """Restarts a server on a clock that the test sets."""

    def __init__(self, server, moment):
        self.path = server.folder / "clock"
        self.set(moment)
        settings = skewed("")
        # Redis's own allocator reads the clock while libfaketime starts.
        server.command = ["env", f"LD_PRELOAD={settings['LD_PRELOAD']} libc.so.6", "FAKETIME_DONT_FAKE_MONOTONIC=1",
                          "FAKETIME_NO_CACHE=1", f"FAKETIME_TIMESTAMP_FILE={self.path}", *server.command]
        server.kill()
        server.start()

    def set(self, moment):
        coming = self.path.with_suffix(".new")
        coming.write_text(f"{round(datetime.datetime.fromisoformat(moment + '+00:00').timestamp() - time.time()):+}")
        coming.replace(self.path)


def test_an_expired_window_is_not_granted_again_when_rediss_clock_steps_back(start_redis, node):
    server = start_redis()
    clock = Clock(server, "2040-01-02T10:10:00")
    limits = [rule("hour", "2/h", "fixed-window"), rule("day", "2/day", "fixed-window", timezone="Asia/Shanghai")]
    first = node(server.url, *limits)
    assert [check(first, name, 2)[0] for name in ("hour", "day")] == ["allow"] * 2
    keys = server.limit_keys()
    clock.set("2040-01-02T16:10:00")
    wait_for(lambda: not server("EXISTS", *keys), "the windows' end")
    assert check(first, "hour", 0) == ("allow", 2)
    clock.set("2040-01-02T10:20:00")
    wait_for(lambda: "stepped back" in first.log(), "the step")
    first.stop()

    # What is admitted now is the later window's, on a node that saw neither step.
    second = node(server.url, *limits)
    assert [check(second, name, 2)[0] for name in ("hour", "day")] == ["allow"] * 2
    clock.set("2040-01-02T16:20:00")
    wait_for(lambda: check(second, "day", 0)[0] == "allow", "a calendar around the new time")
    assert [check(second, name)[0] for name in ("hour", "day")] == ["deny"] * 2


def test_active_hours_follow_rediss_clock(start_redis, node):
    server = start_redis()
    Clock(server, "2040-01-02T10:10:00")
    hours = {"from": "2040-01-01T00:00:00Z", "hours": ["10:00-11:00"]}
    only = node(server.url, rule("shared", "0/s", active=hours), rule("own", "0/s", active=hours, scope="local"),
                rule("over", "0/s", active={"until": "2040-01-01T00:00:00Z"}))
    assert [check(only, name)[0] for name in ("shared", "own", "over")] == ["never", "allow", "allow"]


# ---- Permits ----

def lose_everything(server):
    server("FLUSHALL")


def go_back_to_a_snapshot(server):
    server.kill()
    server.start()


@pytest.mark.parametrize("lose", [lose_everything, go_back_to_a_snapshot])
def test_no_permit_is_granted_until_holders_are_known_again(start_redis, gateway, backend, connect, lose):
    server = start_redis()
    limit = section(server.url) + "rules: [{name: r, key: query.key, concurrency: 1, lease: 1min}]"
    holder, other = (gateway(backend.url, limit) for _ in range(2))
    time.sleep(SETTLED / 2)
    server("SAVE")
    connect(holder).get("/hold?key=held")
    wait_for(lambda: backend.inside, "the backend")

    holder.process.send_signal(signal.SIGSTOP)
    try:
        lose(server)
        until = time.monotonic() + 1.6  # longer than the pause once all nodes have been heard of
        while time.monotonic() < until:
            assert other.request("/?key=held").status == 503
            time.sleep(0.02)
    finally:
        holder.process.send_signal(signal.SIGCONT)
    wait_for(lambda: other.request("/?key=free").status == 200, "the recount")
    assert other.request("/?key=held").status == 429
    backend.let_go.set()


def test_a_new_connection_to_the_same_server_holds_up_no_permit(start_redis, gateway, backend):
    server = start_redis()
    only = gateway(backend.url, section(server.url) + "rules: [{name: r, concurrency: 1}]")
    mark, = server("KEYS", "*watch")
    era = server("GETRANGE", mark, 1, 7)
    server("CLIENT", "KILL", "TYPE", "normal")
    wait_for(lambda: only.request().status == 200, "the connection")
    assert server("GETRANGE", mark, 1, 7) == era


# ---- What the first release stored, on a clock in the year 2100, so that nothing has drained ----

RECORD = "01cd55faeb30930e3f5b7f2d8e43b1fdc31a10eb80084cac730253664507f3d0"
SAMPLES = [
    (rule("token", "10/day"), ("allow", 6), "31W5zb/WxRigEFBp",
     "113d4309ec30930e70ec41f89217000b06008021a8db070101010a"),
    (rule("leaky", "10/day", "leaky-bucket", max_wait="1ms"), ("deny", 9), "s7sOQbaabbN7fNYs",
     "12c65409ec30930e008021a8db07000b06008021a8db070101010a"),
    (rule("wide", "1234567/month", cost=1000), ("allow", 1230567), "JBRcdgkHNktJoq2I",
     "19fc6f09ec30930e000000000000001007000042076935090387d6120387d61208a0dddb951be5e96b000000"),
    (rule("sliding", "10/day", "sliding-window"), ("allow", 6), "74J1WvtvP+nfxj01",
     "134a9409ec30930e0300000000000006050060d71d147a8709ec30930e010000000000004a8a09ec30930e01000000000000"
     "4a9409ec30930e01000000000000"),
    (rule("slotted", "100/day", "sliding-window"), ("allow", 96), "I/soDn5qvw7F5Zt0",
     "1383a509ec30930e0300000000000006050060d71d1483a509ec30930e03000000000000"),
    (rule("fixed", f"10/{YEAR}", "fixed-window"), ("allow", 6), "aGE+JqjyKvjhkhOo",
     "1400a02bae51ad0e03000000000000070600e0138cae1c"),
    (rule("money", "99.50/day", "fixed-window", decimals=2, cost=1.25), ("allow", 94.5), "YzDCd9KmXMMF/i7D",
     "140020dbfa3a930e7701000000000006050060d71d14"),
    (rule("warming", "10/min", warmup="1h"), ("deny", 0), "cjwspK4Np26H+Nmt",
     "1993e709ec30930e00000000000000150600505c18a301022c01010a0600a0b8304603010306a04b6ed75e1003d820480528139a3004"
     "05287b5e920c"),
    (rule("ramp", "20/h", ramp={"from": "10/h", "start": "2101-01-01T00:00:00Z", "over": "1h"}), ("allow", 6),
     "LDq7JRTakPevNqC3",
     "19cd160aec30930e000000000000001d06004036e7bd2001c801140001010600a0b830460304808a67f60001640720"
     "21a1b4a4a901000000"),
]


@on_both
def test_what_the_first_release_stored_opens_whole(start_redis, node):
    server = start_redis()
    server("SET", "penstock:{fleet}record", bytes.fromhex(RECORD))
    for _, _, name, value in SAMPLES:
        server("SET", "penstock:{0T}" + name, bytes.fromhex(value))
    only = node(server.url, *(sample[0] for sample in SAMPLES))
    assert [check(only, sample[0]["name"]) for sample in SAMPLES] == [sample[1] for sample in SAMPLES]
    assert len(server.limit_keys()) == len(SAMPLES)
