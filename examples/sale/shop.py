#!/usr/bin/env python3
"""The demo shop. It has no queue, no stock count and no limits of its own: those are in examples/flash-sale.yaml.

It prints the free loopback port that it listens on. Then it reads the port of the gateway's admin listener, which it
asks how much stock is left. It stops when its input ends.
"""
import contextlib
import http.client
import http.server
import itertools
import json
import re
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

LAYOUT = Path(__file__).with_name("layout.html").read_text()


class Item(NamedTuple):
    title: str
    price: str
    description: str


ITEMS = {
    "teapot": Item("Stoneware teapot", "$19", "Holds four cups, and pours without a drip."),
    "kettle": Item("Stovetop kettle", "$29", "Enamelled steel, with a whistle that carries."),
    "lamp": Item("Reading lamp", "$39", "A warm light under a linen shade."),
}


class Shop(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.admin_port = 0
        self.order_numbers = itertools.count(1)
        self.orders: dict[str, str] = {}  # the item, by the order's number

    def stock(self, item: str) -> int:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=5)) as admin:
            admin.request("POST", "/v1/key", json.dumps({"rule": "stock", "key": [item]}),
                          {"Content-Type": "application/json"})
            return int(json.load(admin.getresponse())["rules"][0]["remaining"])

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def picture(item: str) -> str:
    return f'<svg class="picture {item}" viewBox="0 0 160 120" aria-hidden="true"><use href="#{item}"/></svg>'


def summary(item: str) -> str:
    return f'<div class="line">{picture(item)}<b>{ITEMS[item].title}</b><span>{ITEMS[item].price}</span></div>'


def button(action: str, text: str) -> str:
    return f'<form method="post" action="{action}"><button class="button">{text}</button></form>'


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # one write for each answer
    server: Shop

    def route(self) -> None:
        self.form = parse_qs(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode("latin-1"))
        method = "GET" if self.command == "HEAD" else self.command
        match [method, *urlsplit(self.path).path.strip("/").split("/")]:
            case ["GET", ""]:
                self.show_items()
            case ["GET", "stock"]:
                stock = {item: self.server.stock(item) for item in ITEMS}
                self.answer(200, {"Content-Type": "application/json"}, json.dumps(stock) + "\n")
            case ["GET", "sale", item] if item in ITEMS:
                self.show_item(item)
            case ["POST", "cart", item] if item in ITEMS:
                self.answer(303, {"Location": "/cart", "Set-Cookie": f"cart={item}; Path=/"})
            case ["GET", "cart" | "checkout"] if not self.cart():
                self.show("Your cart is empty", '<a class="button" href="/">See the sale</a>')
            case ["GET", "cart"]:
                self.show("Your cart", f'{summary(self.cart())}<a class="button" href="/checkout">Check out</a>')
            case ["GET", "checkout"]:
                self.show_checkout(self.cart())
            case ["POST", "buy", item] if item in ITEMS:
                self.take_order(item)
            case ["GET", "orders", number] if number in self.server.orders:
                self.show("Thank you", f"<p>Order {number} is on its way. When you leave, your place goes to the next "
                          f"person in line.</p>{summary(self.server.orders[number])}"
                          + button("/checkout/leave", "Leave the sale"))
            case ["POST", "checkout", "leave"]:
                self.answer(303, {"Location": "/", "Penstock-Pass": "end"})
            case _:
                self.show("No such page", '<a class="button" href="/">See the sale</a>', 404)

    do_GET = do_HEAD = do_POST = route

    def cart(self) -> str:
        """The item in it, or an empty string."""
        found = re.search(rf"\bcart=({'|'.join(ITEMS)})\b", self.headers["Cookie"] or "")
        return found[1] if found else ""

    def details(self, item: str) -> str:
        left = self.server.stock(item)
        stock = f'<span class="stock">{left} left</span>' if left else '<span class="stock gone">Sold out</span>'
        return (f'<h2>{ITEMS[item].title}</h2><p>{ITEMS[item].description}</p>'
                f'<p class="price">{ITEMS[item].price}<span data-live id="{item}-stock">{stock}</span></p>')

    def show_items(self) -> None:
        cards = "".join(f'<article>{picture(item)}<div>{self.details(item)}'
                        f'<a class="button" href="/sale/{item}">Get one</a></div></article>' for item in ITEMS)
        self.send_page(200, "Flash sale", '<h1>The flash sale</h1><p class="lead">Three things, while they last. '
                       f'One for each visitor.</p><section class="items">{cards}</section>')

    def show_item(self, item: str) -> None:
        self.send_page(200, ITEMS[item].title, '<h1>You are in</h1><p class="lead">Reload or look around, and you '
                       f'stay in.</p><article class="wide">{picture(item)}<div>{self.details(item)}'
                       f'{button(f"/cart/{item}", "Add to cart")}</div></article>')

    def show_checkout(self, item: str) -> None:
        self.show("Checkout", f"""{summary(item)}<form method="post" action="/buy/{item}">
            <label><input type="radio" name="card" value="good" checked> Pay with a pretend card</label>
            <label><input type="radio" name="card" value="declined"> Pay with one that is declined</label>
            <button class="button">Place the order</button></form>""")

    def take_order(self, item: str) -> None:
        if self.form.get("card") == ["declined"]:
            self.show("The card was declined", "<p>Nothing was bought, and the item is back in stock.</p>"
                      '<a class="button" href="/checkout">Try another card</a>', 402)
            return
        number = str(next(self.server.order_numbers))
        self.server.orders[number] = item
        self.answer(303, {"Location": f"/orders/{number}", "Set-Cookie": "cart=; Path=/; Max-Age=0"})

    def show(self, title: str, content: str, status: int = 200) -> None:
        self.send_page(status, title, f'<section class="panel"><h1>{title}</h1>{content}</section>')

    def send_page(self, status: int, title: str, content: str) -> None:
        page = LAYOUT.replace("{title}", title).replace("{cart}", "1" if self.cart() else "0")
        self.answer(status, {"Content-Type": "text/html; charset=utf-8"}, page.replace("{content}", content))

    def answer(self, status: int, headers: dict[str, str], text: str = "") -> None:
        body = text.encode()
        self.send_response(status)
        for name, value in {**headers, "Cache-Control": "no-store", "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def main() -> None:
    shop = Shop()
    print(shop.server_port, flush=True)
    with contextlib.suppress(KeyboardInterrupt, EOFError):
        shop.admin_port = int(input())
        threading.Thread(target=shop.serve_forever, daemon=True).start()
        sys.stdin.read()


if __name__ == "__main__":
    main()
