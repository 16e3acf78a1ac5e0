"""The waiting room over HTTP: on one gateway, and on two that share a Redis."""
import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import free_port, wait_for
from redis_servers import Cluster, on_both
from replay_support import START, replay
from room_support import Sale, Visitor, iso, let_in, rule_list, shared_through

DOCS = Path(__file__).resolve().parents[2] / "docs"
USES = 4  # of one ticket
BROWSER = {"Accept": "text/html,application/xhtml+xml"}


def room(rate, settings="", more=""):
    return f"name: door, algorithm: token-bucket, rate: {rate}, on_refuse: {{waiting_room: {{{settings}}}}}, {more}"


def line_up(door, count):
    """Uses up the limit first."""
    visitors = []
    while len(visitors) < count:
        visitor = Visitor(f"/?visitor={len(visitors)}")
        if not visitor.knock(door):
            visitors.append(visitor)
    return visitors


def places(door, visitors):
    """Once the gateways have heard of each other's visitors."""
    time.sleep(0.15)
    assert not any(visitor.knock(door) for visitor in visitors)
    return [visitor.place for visitor in visitors]


@pytest.mark.threaded
def test_visitors_reach_the_shop_in_the_order_that_they_came(open_sale):
    sale = open_sale(room("3/s", more="capacity: 1"))
    visitors = line_up(sale, 5)
    assert let_in(sale, visitors) == visitors


def test_an_api_client_is_told_its_place_and_keeps_it(open_sale):
    sale = open_sale(room("1/min"))
    visitors = line_up(sale, 3)
    assert places(sale, visitors[::-1] * 2) == [3, 2, 1] * 2
    response, news = visitors[2].response, visitors[2].news
    assert response.status == news["status"] == 429 and news["wait"] == 180
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.headers["Cache-Control"] == "no-store"
    assert response.headers["Penstock-Ticket"] == news["ticket"]
    assert int(response.headers["Retry-After"]) == news["retry_after"] >= 20
    cookie, *attributes = response.headers["Set-Cookie"].split("; ")
    assert attributes == ["Path=/", "HttpOnly", "SameSite=Lax", "Max-Age=780"]
    assert sale.request(headers={"Cookie": f"theme=dark; {cookie}"}).json()["place"] == 3


@pytest.mark.threaded
def test_copied_reused_and_forged_tickets_gain_four_admissions_in_all(open_sale):
    sale = open_sale(room("3/s"))
    first, *others = line_up(sale, 60)
    staying = others[-20:]  # without them, a used-up copy would get in as a newcomer to an empty line
    places(sale, staying)
    admitted = []
    with ThreadPoolExecutor(6) as pool:
        for _ in range(3):
            time.sleep(0.7)
            admitted += pool.map(lambda _: Visitor("/copy", first.ticket).knock(sale), range(6))
    assert admitted.count(True) == USES
    forged = others[0].ticket[:-1] + ("0" if others[0].ticket[-1] != "0" else "1")
    cheats = [Visitor("/cheat", ticket) for ticket in (first.ticket, forged, "<b>", "f" * 4000)]
    *theirs, last = places(sale, [*cheats, staying[-1]])
    assert min(theirs) > last
    let_in(sale, others[:1])


def test_those_who_left_are_passed_over(open_sale):
    sale = open_sale(room("5/s"))
    last = line_up(sale, 300)[-1]  # a minute of them
    let_in(sale, [last])


def test_nobody_gets_in_before_the_opening_and_then_the_early_are_shuffled(open_sale, nginx):
    opening = time.time() + 2.5
    sale = open_sale(room("1/day", f"opens_at: {iso(opening)}"))
    visitors = [Visitor() for _ in range(20)]
    assert not any(visitor.knock(sale) for visitor in visitors)
    assert all(visitor.place is None and visitor.news["opens_in"] <= 3 for visitor in visitors)
    winner, = let_in(sale, visitors, 1)
    assert nginx.seen(1)[0][0] >= opening - 0.01
    visitors.remove(winner)
    late = Visitor()
    *drawn, last = places(sale, [*visitors, late])
    assert sorted(drawn) == list(range(1, 20)) and last == 20
    assert drawn != sorted(drawn)


def test_a_post_is_not_carried_out_until_it_is_sent_again(gateway, upstream):
    door = gateway(upstream.url, rule_list(room("1/s", f"opens_at: {iso(time.time() + 1.5)}")))
    page = door.request("/order", "POST", BROWSER, "item=teapot")
    assert page.status == 429 and b"unsent" in page.body
    assert b"http-equiv" not in page.body and b"teapot" not in page.body
    buyer = Visitor("/order", page.headers["Penstock-Ticket"])
    assert not upstream.has_caller()
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(wait_for, lambda: buyer.knock(door, method="POST", body="item=teapot"))
        shop = upstream.accept()
        assert shop.message().body == b"item=teapot"
        shop.answer()
        sent.result()
    assert not upstream.has_caller()


def test_nothing_of_the_request_reaches_the_page(gateway, nginx):
    door = gateway(nginx.url, rule_list(room("1/h", more="key: header.x-item")))
    headers = {**BROWSER, "Host": "marker.example", "X-Item": "<marker>", "Penstock-Ticket": "marker{place}"}
    door.request(headers=headers)
    page = door.request('//marker.example/"><script>marker</script>?next=javascript:marker', headers=headers)
    assert page.status == 429 and b"You are in line" in page.body
    assert b"marker" not in page.body and "marker" not in str(page.headers)


def test_the_page_can_be_replaced(gateway, nginx, tmp_path):
    (tmp_path / "own.html").write_text(
        "<style>p{a:b}</style>{state}: 第{place}位 {wait} {wait_minutes} {wait_seconds} {x}{")
    door = gateway(nginx.url, rule_list(room("1/90min", "page: own.html")))
    line_up(door, 1)
    page = door.request(headers=BROWSER).body.decode()
    assert page.startswith("<style>p{a:b}</style>waiting: 第2位 3 h 180 10800 {x}{<noscript>")


def test_the_cookie_is_secure_behind_a_proxy_that_speaks_https(gateway, nginx):
    door = gateway(nginx.url, rule_list(room("1/h")), "trusted_proxies: [127.0.0.1]")
    line_up(door, 1)
    assert door.request(headers={"X-Forwarded-Proto": "https"}).headers["Set-Cookie"].endswith("; Secure")


def test_an_address_gets_only_so_many_tickets(gateway, nginx):
    door = gateway(nginx.url, rule_list(room("1/h", "tickets_per_ip: 2/h")))
    visitors, greedy = line_up(door, 2), Visitor()
    assert not greedy.knock(door) and greedy.ticket is None and "Set-Cookie" not in greedy.response.headers
    assert places(door, visitors) == [1, 2]


def test_the_example_in_the_manual_has_a_line_only_for_real_items(gateway, nginx):
    rules = re.search(r"```yaml\n(.*?)```", (DOCS / "flash-sale.md").read_text(), re.S)[1]
    door = gateway(nginx.url, rules.replace("2027-06-18", "2100-06-18"))
    assert [door.request(f"/sale/{item}").status for item in ("teapot", "invented")] == [429, 200]


def test_a_reload_keeps_the_line(open_sale):
    sale = open_sale(room("1/h"))
    visitors = line_up(sale, 3)
    for door in sale.gateways:
        door.rules_path.write_text(door.rules_path.read_text().replace("1/h", "1/2h"))
        door.process.send_signal(signal.SIGHUP)
        wait_for(lambda: not visitors[0].knock(door) and "w=7200" in visitors[0].response.headers["RateLimit-Policy"])
    assert places(sale, [Visitor(), *visitors[::-1]]) == [4, 3, 2, 1]


def test_a_local_line_and_the_tickets_that_were_just_used_survive_a_restart(serve, nginx, tmp_path):
    rules = (f'gateway: {{listen: "127.0.0.1:{free_port()}", upstream: "{nginx.url}"}}\n'
             f"state_file: {tmp_path}/state\n" + rule_list(room("1/h", f"opens_at: {iso(time.time() + 1.5)}")))
    door = serve(rules)
    visitors = [Visitor() for _ in range(5)]
    spent, = let_in(door, visitors, 1)
    visitors.remove(spent)
    before = places(door, visitors)
    door.stop(signal.SIGTERM)
    assert places(serve(rules), [spent, *visitors[::-1]]) == [1, *[place + 1 for place in before[::-1]]]


# Through Redis

@on_both
def test_the_line_survives_the_loss_of_every_gateway(start_redis, gateway, nginx):
    sections = shared_through(start_redis().url) + rule_list(room("2/h"))
    door = gateway(nginx.url, sections)
    visitors = line_up(door, 4)
    assert places(door, visitors) == [1, 2, 3, 4]
    door.kill()
    door = gateway(nginx.url, sections)
    assert places(door, [Visitor(), *visitors[::-1]]) == [5, 4, 3, 2, 1]


def test_a_used_up_ticket_stays_so_for_a_gateway_that_never_heard_of_it(start_redis, gateway, nginx):
    store = start_redis()
    sections = shared_through(store.url) + rule_list(room("4/s", more="capacity: 1"))
    door, other_door = gateway(nginx.url, sections), gateway(nginx.url, sections)
    first, second = line_up(door, 2)
    for _ in range(USES):
        let_in(door, [first])
    store("DEL", *store("KEYS", "*}notes"))  # as they are after a minute
    assert not second.knock(other_door)
    time.sleep(0.3)
    assert not first.knock(other_door) and first.place == 2
    let_in(other_door, [second])


def test_the_rights_in_the_manual_are_enough(start_redis, gateway, nginx):
    manual = (DOCS / "redis.md").read_text()
    rights = re.search(r"^(~penstock.*?)```.*?waiting room.*? needs `(.*?)`.*?`pass` `(.*?)`", manual, re.S | re.M)
    store = start_redis(f"user shop on >secret {' '.join(' '.join(rights.groups()).split())}")
    sections = shared_through(store.url.replace("//", "//shop:secret@"))
    door = gateway(nginx.url, sections + rule_list(room("3/s")))
    let_in(door, let_in(door, line_up(door, 1)))
    door = gateway(nginx.url, sections + rule_list(room("3/s", "pass: 1s, max_visitors: 1")))
    let_in(door, line_up(door, 1))
    assert store("ACL", "LOG") == []


def test_the_room_works_on_a_cluster(start_redis, gateway, nginx):
    sections = shared_through(Cluster(start_redis).urls[0]) + rule_list(room("3/s", more="capacity: 1"))
    sale = Sale([gateway(nginx.url, sections) for _ in range(2)])
    visitors = line_up(sale, 3)
    assert let_in(sale, visitors) == visitors


@pytest.mark.parametrize("policy", ["share", "refuse"])
def test_while_redis_is_silent_nobody_loses_a_place(start_redis, gateway, nginx, policy):
    store = start_redis()
    door = gateway(nginx.url, f'redis: {{url: "{store.url}", timeout: 500ms}}\n'
                   + rule_list(room("2/s", more=f"on_store_failure: {policy}")))
    visitors, newcomer = line_up(door, 8), Visitor()
    with store.frozen():
        assert not newcomer.knock(door) and newcomer.ticket is None and newcomer.news["retry_after"] == 2
        if policy == "share":
            assert let_in(door, visitors, 1)[0] in visitors[:2]
        else:
            assert places(door, visitors) == list(range(1, 9))
    wait_for(lambda: not visitors[-1].knock(door) and (newcomer.knock(door) or newcomer.ticket))
    assert newcomer.place > visitors[-1].place


def pipelined(wire, tickets):
    """Returns the answers' bodies."""
    bodies = []
    for start in range(0, len(tickets), 200):
        batch = tickets[start:start + 200]
        wire.send("".join(f"GET / HTTP/1.1\r\nHost: shop\r\nPenstock-Ticket: {ticket}\r\n\r\n" for ticket in batch))
        bodies += [json.loads(wire.message().body) for _ in batch]
    return bodies


def script_calls(store):
    return int(store.info("commandstats")["cmdstat_evalsha"].split(",")[0].removeprefix("calls="))


def test_coming_back_costs_redis_next_to_nothing_and_its_keys_expire(start_redis, gateway, nginx, connect):
    store = start_redis()
    sections = shared_through(store.url) + rule_list(room("1/h"))
    door = gateway(nginx.url, sections)
    door.request()
    wire = connect(door)
    tickets = [news["ticket"] for news in pipelined(wire, [""] * 3000)]
    calls, began = script_calls(store), time.monotonic()
    assert pipelined(wire, tickets)[-1]["place"] == 3000
    assert script_calls(store) - calls < 100 + 40 * (time.monotonic() - began)
    keys = store("KEYS", "*{room:door}*")
    assert len(keys) == 2 and all(store("TTL", key) > 0 for key in keys)
    assert sum(store("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys) < 3000 * 20
    assert places(gateway(nginx.url, sections), [Visitor(ticket=tickets[-1])])[0] > 2800


def test_replay_forecasts_the_line(tmp_path):
    rules = rule_list(room("10/s", f"opens_at: {iso(START + 60)}", "key: item"))
    early = "".join(f"{START + number / 100},hot\n" for number in range(1010))
    summary = replay(tmp_path, rules, f"time,item\n{early}{START + 70},cold\n{START + 70},hot\n{START + 500},hot\n")
    assert summary.stdout.endswith("        1011  would wait\n        1010  in the longest line\n"
                                   "    149.910s  at most, until 2027-01-15T08:02:40Z\n")
