"""Five thousand shoppers and four kinds of bot at three gateways, judged by what the shop receives."""
import asyncio
import collections
import contextlib
import itertools
import runpy
import time

import pytest

from example_support import EXAMPLES
from harness import PATIENCE, free_port
from room_support import shared_through

crowd = runpy.run_path(EXAMPLES / "sale" / "crowd.py")

SHOPPERS, STOCK, RATE, MAX_VISITORS, TICKETS_PER_IP = 5000, 300, 100, 75, 2
IN_FLIGHT = 3 * crowd["Balancer"].CONNECTIONS_EACH
SHOP = """location /buy/ { if ($arg_shopper ~ ^declined) { return 402; } return 200; }
          location = /checkout/leave { add_header Penstock-Pass end; return 200; }"""
RULES = f"""
rules:
  - name: sale
    match: {{path: ["/sale/{{item}}", "/buy/{{item}}"]}}
    key: [param.item]
    algorithm: token-bucket
    rate: {RATE}/s
    on_refuse:
      waiting_room:
        pass: 15min
        max_visitors: {MAX_VISITORS}
        protects: {{path: ["/cart/*", "/checkout/*"]}}
        closes_with: stock
        tickets_per_ip: {TICKETS_PER_IP}/h
  - {{name: stock, match: &order {{method: POST, path: "/buy/{{item}}"}}, key: param.item, total: {STOCK}, refund: 4xx}}
  - {{name: one-for-a-pass, match: *order, key: visitor.sale, total: 1, refund: 4xx}}
  - {{name: one-for-an-account, match: *order, key: header.x-account, total: 1, refund: 4xx}}
"""


class Sale:
    """What the shoppers have in common."""

    def __init__(self, balancer):
        self.balancer = balancer
        self.numbers = itertools.count(1)
        self.line = []  # the shoppers, as they get their first ticket
        self.shoppers = []
        self.orders = self.first_answers = 0
        self.has_everybody, self.is_under_way, self.is_over = asyncio.Event(), asyncio.Event(), asyncio.Event()


class Shopper(crowd["Shopper"]):
    """It has an address and an account of its own, and remembers what it was told."""
    seconds_on_a_page = 0.1

    def __init__(self, sale, kind="shopper"):
        self.number = number = next(sale.numbers)
        super().__init__(sale.balancer, "teapot", f"{kind}-{number}")
        self.headers.update({"X-Forwarded-For": f"198.18.{number // 256}.{number % 256}", "X-Account": self.name})
        self.sale = sale
        self.has_asked = asyncio.Event()
        self.due = self.granted_pass = self.last_state = self.answer_number = self.got_in_at = None
        self.asked_in_line_at = 0  # when it made the last request that was told to go on waiting
        self.lateness = 0
        self.has_ticket = self.was_queued_again = False
        sale.shoppers.append(self)

    async def ask(self, method, path):
        asked_at = time.monotonic()
        answer = await super().ask(method, path)
        if not self.has_asked.is_set():
            self.answer_number = self.sale.first_answers = self.sale.first_answers + 1
            self.has_asked.set()
        if self.due and not self.granted_pass and self.sale.has_everybody.is_set():
            self.lateness = max(self.lateness, time.monotonic() - self.due)
        self.last_state = answer.headers.get("penstock-room")
        if "penstock-ticket" in answer.headers:
            self.was_queued_again |= bool(self.granted_pass)
            self.asked_in_line_at = asked_at
            if not self.has_ticket:
                self.has_ticket = True
                self.sale.line.append(self)
        if not self.granted_pass and "penstock-pass" in answer.headers:
            self.granted_pass, self.got_in_at = answer.headers["penstock-pass"], time.monotonic()
        if path.startswith("/buy/") and answer.status == 200:
            self.sale.orders += 1
            if self.sale.orders == STOCK // 3:
                self.sale.is_under_way.set()
            if self.sale.orders == STOCK:
                self.sale.is_over.set()
        return answer

    def came_before(self, other):
        """Whether it had its first answer before the other's first request was sent. Requests that are in flight
        together get their tickets in any order."""
        return self.answer_number + IN_FLIGHT < other.number

    async def wait(self, seconds):
        """The end of the sale cuts one wait short, or the test would last as long as the longest."""
        self.due = time.monotonic() + seconds
        if self.sale.is_over.is_set():
            await asyncio.sleep(min(seconds, 0.5))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.sale.is_over.wait()

    async def buy(self):
        """The first ones in linger until the whole crowd has come, however slow the machine is."""
        await self.sale.has_everybody.wait()
        await self.ask("GET", "/sale/teapot")  # a reload
        return await super().buy()


class Refresher(Shopper):
    async def wait(self, seconds):
        await super().wait(0.05)


class DoorSkipper(Shopper):
    """It goes straight to the pages behind the door, with no ticket and with an invented pass."""

    async def visit(self):
        self.headers["Penstock-Pass"] = "0123456789abcdef" * 4
        while not self.sale.is_over.is_set():
            for method, path in ("POST", "/buy/teapot"), ("POST", "/cart/teapot"), ("GET", "/checkout"):
                self.cookies.clear()
                await self.ask(method, path)
            await asyncio.sleep(0.1)


class PassSharer(Shopper):
    """Once it is in, it orders at the same moment as five friends with their own accounts, who copy its pass."""

    async def buy(self):
        friends = [Shopper(self.sale) for _ in range(5)]
        for friend in friends:
            friend.name, friend.headers["Penstock-Pass"] = self.name, self.granted_pass
        await asyncio.gather(*(buyer.ask("POST", "/buy/teapot") for buyer in [*friends, self]))
        await self.insist("POST", "/checkout/leave")


class Hoarder(Shopper):
    """One of many that have the same address and account. It leaves if it gets no ticket."""

    def __init__(self, sale):
        super().__init__(sale, "hoarder")
        self.headers.update({"X-Forwarded-For": "198.19.0.1", "X-Account": "hoarder"})

    async def visit(self):
        await self.ask("GET", "/sale/teapot")
        if self.has_ticket or self.granted_pass:
            await super().visit()


def arrivals(sale):
    """The bots come early enough to have a chance, but once there is a line."""
    for number in range(SHOPPERS):
        yield Shopper(sale, "declined" if number % 20 == 7 else "shopper")
        if number == MAX_VISITORS + 10:
            yield from (Hoarder(sale) for _ in range(50))
            yield from (PassSharer(sale, "sharer") for _ in range(5))
            yield from (DoorSkipper(sale, "skipper") for _ in range(5))
        if number in (STOCK // 2, 3 * STOCK):
            yield from (Refresher(sale, "refresher") for _ in range(5))


async def run_sale(urls, restart):
    async def restart_when_under_way():
        await sale.is_under_way.wait()
        await asyncio.to_thread(restart)

    async with crowd["balancer_for"](urls) as balancer:
        sale = Sale(balancer)
        with contextlib.suppress(TimeoutError):  # the assertions say more
            async with asyncio.timeout(3 * PATIENCE), asyncio.TaskGroup() as tasks:
                tasks.create_task(restart_when_under_way())
                for count, shopper in enumerate(arrivals(sale)):
                    tasks.create_task(shopper.visit())
                    if count % 500 == 0:
                        await shopper.has_asked.wait()
                sale.has_everybody.set()
    return sale


def check_order(sale, admitted):
    """A visitor is let in only if there is room for all who are ahead of it, and those get in when they next ask.
    Shoppers who come back late may be passed over."""
    line = [shopper for shopper in sale.line if shopper.lateness < 1 and not isinstance(shopper, DoorSkipper)]
    entered = [shopper for shopper in line if shopper.got_in_at]
    assert len(entered) > STOCK // 3
    for shopper in entered:
        passed = [other for other in line
                  if other.came_before(shopper) and admitted.get(other.name, SHOPPERS) > admitted[shopper.name]]
        assert len(passed) < MAX_VISITORS + IN_FLIGHT
        assert not [other.name for other in passed if other.asked_in_line_at > shopper.got_in_at + 1]


@pytest.mark.alone
def test_a_crowd_with_bots_buys_exactly_the_stock_one_each_in_order(start_redis, start_nginx, serve):
    shop = start_nginx(SHOP)
    store = shared_through(start_redis().url)
    files = [f'workers: 1\ngateway: {{listen: "127.0.0.1:{free_port()}", upstream: "{shop.url}", '
             f"trusted_proxies: 127.0.0.1}}\n{store}{RULES}" for _ in range(3)]
    gateways = [serve(text) for text in files]

    def restart():
        gateways[0].stop()
        serve(files[0])

    sale = asyncio.run(run_sale([gateway.url for gateway in gateways], restart))
    seen = [tuple(target.split("?shopper=")) for *_, target in shop.seen()]

    buyers = [name for path, name in seen if path == "/buy/teapot" and not name.startswith("declined")]
    assert len(buyers) == len(set(buyers)) == STOCK
    kinds = collections.Counter(name.partition("-")[0] for name in buyers)
    assert (kinds["hoarder"], kinds["sharer"], kinds["refresher"]) == (1, 5, 5)
    assert not any(name.startswith("skipper") for _, name in seen)
    assert sum(shopper.name.startswith("hoarder") for shopper in sale.line) <= 3 * TICKETS_PER_IP

    admitted, inside, most_inside = {}, set(), 0
    for path, name in seen:
        admitted.setdefault(name, len(admitted))
        (inside.remove if path == "/checkout/leave" else inside.add)(name)
        most_inside = max(most_inside, len(inside))
    assert MAX_VISITORS // 2 < most_inside <= MAX_VISITORS
    assert not any(shopper.was_queued_again for shopper in sale.shoppers)

    check_order(sale, admitted)

    left_out = [shopper for shopper in sale.line if shopper.name not in admitted and type(shopper) is Shopper]
    assert len(left_out) > SHOPPERS - 2 * STOCK and {shopper.last_state for shopper in left_out} == {"sold-out"}
