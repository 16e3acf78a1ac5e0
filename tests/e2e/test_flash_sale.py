"""The settings for a sale, through the gateway: on one, and on two that share a Redis."""
import heapq
import itertools
import json
import re
import time

import pytest

from harness import request
from room_support import iso

BUCKET = "name: r, algorithm: token-bucket"


def hammer(sale, seconds):
    """Returns when each admitted request was answered, from the start."""
    began, admitted = time.time(), []
    while time.time() - began < seconds:
        if sale.request().status == 200:
            admitted.append(time.time() - began)
    return admitted


def test_a_cold_key_has_no_burst_and_warms_up_under_refusals(open_sale):
    sale = open_sale(f"{BUCKET}, rate: 40/s, warmup: 1s, cold_factor: 4")
    for count, when in enumerate(hammer(sale, 1.2)):
        assert count <= 10 * when + 15 * when ** 2 + 1
    time.sleep(0.2)
    assert sale.statuses(6) == [200] * 6


def test_a_ramp_holds_its_first_rate_until_it_starts_and_ends_at_the_full_one(open_sale):
    def ramp(name, start):
        return (f"name: {name}, match: {{path: /{name}}}, algorithm: sliding-window, rate: 22/h, "
                f"ramp: {{from: 2/h, start: {iso(time.time() + start)}, over: 10h}}")
    sale = open_sale(ramp("before", 3600), ramp("during", -5 * 3600 - 400), ramp("after", -11 * 3600))
    assert [sale.statuses(25, path).count(200) for path in ("/before", "/during", "/after")] == [2, 12, 22]


def test_a_rule_holds_only_while_it_is_active(open_sale):
    now = time.time()
    today, in_two_days = (time.strftime("%a", time.gmtime(now + 8 * 3600 + days * 86400)) for days in (0, 2))
    tomorrow = time.strftime("%a", time.gmtime(now + 32 * 3600))
    schedules = {"on": f"from: {iso(now - 60)}, until: {iso(now + 600)}", "over": f"until: {iso(now - 1)}",
                 "open": f'hours: "{today},{tomorrow} 00:00-24:00", timezone: Asia/Shanghai',
                 "shut": f'hours: "{in_two_days} 00:00-24:00", timezone: Asia/Shanghai'}
    sale = open_sale(*(f"name: {name}, match: {{path: /{name}}}, active: {{{schedule}}}, "
                       "algorithm: token-bucket, rate: 1/h" for name, schedule in schedules.items()))
    assert [sale.statuses(3, f"/{name}").count(200) for name in schedules] == [1, 3, 1, 3]


def test_items_have_their_own_limits_among_100000_overrides_and_tiers(open_sale):
    many = ", ".join(f"sku-{number}: {number % 5 + 3}/h" for number in range(100_000))
    sale = open_sale(f'{BUCKET}, match: {{path: "/{{item}}"}}, key: param.item, rate: 2/h, tier: header.x-plan, '
                     f'tiers: {{gold: 9/h}}, overrides: {{"gift-*": 1/h, {many}}}')
    assert sale.statuses(50, "/hot").count(200) == 2
    admitted = [sale.statuses(10, path).count(200) for path in ("/cold", "/SKU-99999", "/gift-a", "/gift-b")]
    assert admitted == [2, 7, 1, 1]
    assert sale.statuses(10, "/lamp", headers={"X-Plan": "gold"}).count(200) == 9


def test_the_operator_sees_which_item_is_hot_and_how_many_wait(open_sale):
    sale = open_sale(f'{BUCKET}, match: {{path: "/{{item}}"}}, key: param.item, rate: 2/h, '
                     "on_refuse: {waiting_room: true}")
    for number in range(50):
        assert sale.statuses(2, f"/cold-{number}") == [200, 200]
    sale.statuses(40, "/teapot")
    admin_port = sale.gateways[-1].admin_port
    hot = request(admin_port, "/v1/hot-keys/r").json()
    assert hot["busiest"][0]["key"] == "teapot" and [row["key"] for row in hot["most_refused"]] == ["teapot"]
    assert re.search(rb'room_visitors{rule="r"} [1-9]', request(admin_port, "/metrics").body)


def test_checkout_passes_when_browsing_is_shed(open_sale):
    sale = open_sale(f"{BUCKET}, rate: 10/h, priority: {{match: {{path: /checkout}}, reserve: 30%}}")
    assert sale.statuses(20, "/browse").count(200) == 7
    assert sale.statuses(5, "/checkout") == [200] * 3 + [429] * 2


def test_a_refusal_can_be_a_text_a_file_a_redirect_or_a_fallback(open_sale, start_nginx, tmp_path):
    (tmp_path / "busy.html").write_text("<p>Ещё {retry_after} с")
    fallback = start_nginx("location /fallback { return 200 stand-in; }")
    refusals = {"text": 'status: 503, headers: {X-Wait: "{retry_after}"}, body: "请 {retry_after} 秒后再试"',
                "file": "file: busy.html", "redirect": "redirect: /sorry", "fallback": f'upstream: "{fallback.url}"'}
    sale = open_sale(*(f"name: {name}, match: {{path: /{name}}}, algorithm: token-bucket, rate: 1/h, "
                       f"on_refuse: {{{refusal}}}" for name, refusal in refusals.items()))
    assert [sale.request(f"/{name}").body for name in refusals] == [b"ok\n"] * 4
    text, file, redirect, stand_in = (sale.request(f"/{name}") for name in refusals)
    wait = text.headers["Retry-After"]
    assert (text.status, text.headers["X-Wait"], text.body.decode()) == (503, wait, f"请 {wait} 秒后再试")
    assert 3500 < int(wait) <= 3600
    assert (file.status, file.headers["Content-Type"]) == (429, "text/html; charset=utf-8")
    assert file.body.decode() == f"<p>Ещё {file.headers['Retry-After']} с"
    assert (redirect.status, redirect.headers["Location"]) == (302, "/sorry")
    assert (stand_in.status, stand_in.body) == (200, b"stand-in")


def test_a_shadow_rule_reports_and_refuses_nothing(open_sale, tmp_path):
    log = tmp_path / "access.log"
    sale = open_sale(f"{BUCKET}, rate: 5/h", "name: trial, mode: shadow, algorithm: token-bucket, rate: 2/h",
                     settings=f"access_log: {log}")
    assert sale.statuses(5) == [200] * 5
    last = sale.request()
    assert last.status == 429 and "trial" not in str(last.headers)
    for door in sale.gateways:
        door.stop()
    assert sum('would_refuse="trial"' in line for line in log.read_text().splitlines() if "verdict=allow" in line) == 3


class Crowd:
    """Visitors who come back when they are told to, many to a connection."""

    def __init__(self, wires):
        self.wires = itertools.cycle(wires)
        self.returns = []  # (when, number, ticket)
        self.size = 0
        self.walked_in = set()  # without waiting

    def send(self, requests):
        wire = next(self.wires)
        wire.send("".join(f"GET {target} HTTP/1.1\r\nHost: shop\r\nPenstock-Ticket: {ticket}\r\n\r\n"
                          for target, ticket in requests))
        return [self.read(wire.file) for _ in requests]

    @staticmethod
    def read(file):
        head = b"".join(iter(file.readline, b"\r\n"))
        return int(head[9:12]), file.read(int(re.search(rb"Content-Length: (\d+)", head)[1]))

    def step(self, newcomers):
        due = []
        while self.returns and self.returns[0][0] <= time.time():
            due.append(heapq.heappop(self.returns)[1:])
        due = sorted(due) + [(self.size + index, "") for index in range(newcomers)]
        self.size += newcomers
        for start in range(0, len(due), 200):
            batch = due[start:start + 200]
            answers = self.send([(f"/sale/hot?{number}", ticket) for number, ticket in batch])
            for (number, ticket), (status, body) in zip(batch, answers):
                if status == 200 and not ticket:
                    self.walked_in.add(number)
                elif status != 200:
                    news = json.loads(body)
                    heapq.heappush(self.returns, (time.time() + news["retry_after"], number, news["ticket"]))


@pytest.mark.threaded
@pytest.mark.alone
def test_a_thousandfold_spike(open_sale, nginx, connect):
    rate, calm = 50, 10
    sale = open_sale('name: shop, algorithm: token-bucket, rate: 600/s, '
                     'priority: [{match: {path: /checkout}, reserve: 20%}, {match: {path: "/sale/*"}, reserve: 30%}]',
                     f'name: sale, match: {{path: "/sale/{{item}}"}}, key: param.item, algorithm: token-bucket, '
                     f'rate: {rate}/s, on_refuse: {{waiting_room: true}}')
    crowd, began = Crowd([connect(door) for door in sale.gateways]), time.time()
    for _ in range(calm):
        crowd.step(1)
        time.sleep(0.1)
    assert not crowd.returns

    # In each tenth of a second, a thousand come where one did. Then they wait, while others go on browsing.
    shed = 0
    for tenth in range(40):
        due = time.time() + 0.1
        crowd.step(1000 if tenth < calm else 0)
        shed += sum(status == 429 for status, _ in crowd.send([("/browse", "")] * 200))
        assert [status for status, _ in crowd.send([("/sale/cold", ""), ("/checkout", "")])] == [200, 200]
        time.sleep(max(due - time.time(), 0))
    assert shed

    seen = nginx.seen()
    hot = [(when, int(target.split("?")[1])) for when, _, _, target in seen if target.startswith("/sale/hot")]
    for limit, times in (600, [when for when, *_ in seen]), (rate, [when for when, _ in hot]):
        assert all(count <= limit * (1 + when + 0.001 - began) for count, when in enumerate(times, 1))
    assert max(crowd.walked_in) < calm + 1000  # gateways hear of each other's lines within a tenth of a second
    queued = [number for number in range(crowd.size) if number not in crowd.walked_in]
    order = [number for _, number in hot if number not in crowd.walked_in]
    assert len(set(order)) == len(order) > 2 * rate
    assert max(abs(queued.index(number) - position) for position, number in enumerate(order)) <= rate
