"""Queues beside permits, windows and breakers, as the backend sees them. `store` runs each locally and on Redis."""
import itertools
import signal
import threading
import time

import pytest

from guard_support import in_parallel
from harness import wait_for
from operate_support import rule


def queued(server):
    return sum(value for name, value in server.metrics().items() if name.startswith("penstock_queued_requests"))


def most_within(times, span):
    return max(sum(start <= each < start + span for each in times) for start in times)


def arrivals(backend):
    return [when for when, _, _ in backend.seen]


@pytest.mark.parametrize("concurrency", [20, "auto"])
def test_one_users_queue_holds_no_permits(store, node, connect, concurrency):
    server = node(rule(rate="1/min", algorithm="leaky-bucket", capacity=100),
                  {"name": "permits", "concurrency": concurrency}, **store)
    server.request("/limit?user=greedy")
    for _ in range(60):
        connect(server).get("/limit?user=greedy")
    wait_for(lambda: queued(server) >= 10)
    assert [server.request(f"/limit?user={number}").status for number in range(50)] == [200] * 50
    wait_for(lambda: queued(server) == 60)


def test_a_window_counts_requests_as_they_leave_a_queue(store, node, backend):
    server = node(rule(rate="1/s", algorithm="leaky-bucket", capacity=5), rule("all", "10/s", key=(), match={}),
                  gateway={"upstream": backend.url}, **store)

    def visit(number):
        """Two users queue five requests each. From the next second on, others come at 20 a second."""
        time.sleep(0 if number < 10 else 0.55 + number * 0.05)
        return server.request(f"/limit?user={number % 2 if number < 10 else number}").status

    assert set(in_parallel(70, visit)) == {200, 429}
    assert len(backend.seen) >= 25 and most_within(arrivals(backend), 0.9) <= 10


def test_a_breaker_that_opens_stops_those_in_a_queue(store, node, backend):
    server = node(rule(rate="10/s", algorithm="leaky-bucket", key=(), capacity=60),
                  {"name": "health", "breaker": {"failure_count": 3, "open_for": "1h"}},
                  gateway={"upstream": backend.url}, **store)
    backend.status = 500
    statuses = in_parallel(20, lambda _: server.request("/limit").status)
    assert 3 <= len(backend.seen) <= 5 and statuses.count(503) == 20 - len(backend.seen)


def test_the_places_of_clients_that_give_up_go_to_those_behind(store, node, backend, connect):
    server = node(rule(rate="1200/min", algorithm="leaky-bucket", key=()), gateway={"upstream": backend.url}, **store)
    wires, started = [], time.monotonic()
    for number in range(160):
        time.sleep(max(0, started + number / 40 - time.monotonic()))
        wires.append(connect(server).get("/limit"))
        if number >= 20:
            wires[number - 20].close()
    assert sum(started + 2 <= when < started + 4 for when in arrivals(backend)) >= 0.9 * 40
    for wire in wires:
        wire.close()
    wait_for(lambda: not queued(server))
    started = time.monotonic()
    assert server.request("/limit").status == 200 and time.monotonic() - started < 0.5


def test_after_a_stall_waiters_leave_evenly(store, node, backend, connect):
    server = node(rule(rate="10/s", algorithm="leaky-bucket", key=(), capacity=60), gateway={"upstream": backend.url},
                  **store)
    wires = [connect(server).get("/limit") for _ in range(25)]
    wait_for(lambda: queued(server) >= 15)
    server.process.send_signal(signal.SIGSTOP)
    time.sleep(2)
    server.process.send_signal(signal.SIGCONT)
    assert [wire.message().status for wire in wires] == [200] * 25
    assert most_within(arrivals(backend), 0.5) <= 7


@pytest.fixture
def sharing(one_redis, node, backend):
    """Two nodes that share one permit for each user."""
    permits = {"name": "permits", "key": ["query.user"], "concurrency": 1, "max_wait": "30s"}
    return [node(permits, gateway={"upstream": backend.url}, redis={"url": one_redis.url}) for _ in range(2)]


@pytest.mark.parametrize("users", [1, 200])
def test_waiters_for_shared_permits_put_no_load_on_redis(one_redis, sharing, backend, connect, users):
    def script_calls():
        return sum(map(one_redis.calls, ["evalsha", "fcall"]))

    wires = [connect(sharing[0]).get(f"/hold?user={number}") for number in range(users)]
    wait_for(lambda: backend.inside == users)
    wires += [connect(sharing[1]).get(f"/?user={number % users}") for number in range(400)]
    wait_for(lambda: queued(sharing[1]) == 400)
    time.sleep(0.5)
    before = script_calls()
    time.sleep(1)
    assert 0 < script_calls() - before < 1500
    backend.let_go.set()
    assert {wire.message().status for wire in wires} == {200} and backend.most_inside == users


def test_waiters_for_shared_permits_outlast_a_pause_of_redis(one_redis, sharing, backend, connect):
    wires = [connect(sharing[0]).get("/hold")]
    wait_for(lambda: backend.inside)
    wires += [connect(sharing[1]).get("/") for _ in range(20)]
    wait_for(lambda: queued(sharing[1]) == 20)
    with one_redis.frozen():
        time.sleep(0.5)
    backend.let_go.set()
    assert [wire.message().status for wire in wires] == [200] * 21 and backend.most_inside == 1


@pytest.mark.threaded
def test_a_sale_under_reloads_gives_the_backend_only_what_every_rule_allows(store, node, backend, connect):
    """Greedy and modest buyers, some of whom give up, meet two queues, a window, permits, a breaker and the stock."""
    def rules(turn):
        listed = [rule("buyer", "20/s", "leaky-bucket", match={}, overrides={f"nobody-{turn}": "unlimited"}),
                  rule("pace", "150/s", "token-bucket", key=(), match={}, capacity=10, max_wait="2s"),
                  rule("orders", "40/day", match={}),
                  rule("second", "100/s", key=(), match={}),
                  rule("stock", "300/day", key=(), match={}, on_refuse={"status": 410}),
                  {"name": "backend", "concurrency": 4, "max_wait": "2s", "breaker": {"failure_ratio": 0.9}}]
        return listed[::1 if turn % 2 else -1]

    def shop(number):
        if number == 0:
            for turn in itertools.count():
                if sold_out.wait(0.1):
                    return
                servers[turn % len(servers)].reload(*rules(turn))
        server = servers[number % len(servers)]
        for visit in itertools.count():
            path = f"/?user={'greedy' if number < 12 else f'{number}-{visit}'}"
            if visit % 4 == 3:
                connect(server).get(path).close()
            elif server.request(path).status == 410 or sold_out.is_set():
                return sold_out.set()

    servers = [node(*rules(0), gateway={"upstream": backend.url}, **store) for _ in range(2 if store else 1)]
    sold_out, backend.pause = threading.Event(), 0.005
    in_parallel(24, shop)
    greedy = [when for when, path, _ in backend.seen if "greedy" in path]
    assert 200 < len(backend.seen) <= 300 and 0 < len(greedy) <= 40 and backend.most_inside <= 4
    assert most_within(arrivals(backend), 0.7) <= 100 and most_within(greedy, 0.7) <= 20
    wait_for(lambda: not any(map(queued, servers)))
