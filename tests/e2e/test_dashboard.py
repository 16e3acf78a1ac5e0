import contextlib
import http.server
import threading

import pytest
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select

from browser import DESKTOP, PHONE, chromium
from harness import wait_for
from operate_support import rule
from redis_fleet import Load

MARKUP = "<img src=x onerror=alert(1)>"


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, server):
        self.browser.get(f"http://127.0.0.1:{server.admin_port}/")

    def find(self, selector):
        return wait_for(lambda: [each for each in self.browser.find_elements(By.CSS_SELECTOR, selector)
                                 if each.is_displayed()], selector)[0]

    def click(self, selector):
        """The page redraws itself every second, which can replace an element that was just found."""
        def attempt():
            with contextlib.suppress(StaleElementReferenceException):
                self.find(selector).click()
                return True
        wait_for(attempt, selector)

    def expect(self, selector, text):
        wait_for(lambda: text in self.browser.execute_script("return document.querySelector(arguments[0]).innerText",
                                                             selector), f"{text!r} in {selector}")

    def fill(self, form, **fields):
        for name, value in fields.items():
            self.find(f"{form} [name={name}]").clear()
            self.find(f"{form} [name={name}]").send_keys(value)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, node):
    """It leaves before the server stops. A script's error or a breach of the page's policy fails the test."""
    browser.emulate(DESKTOP)
    browser.get_log("browser")
    yield Page(browser)
    browser.get("about:blank")
    assert [entry for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_the_page_shows_live_traffic_breakers_rooms_and_nodes(one_redis, node, page):
    rules = [rule(rate="2/s", algorithm="leaky-bucket", capacity=2),
             rule("sale", "1/h", "token-bucket", on_refuse={"waiting_room": {}}, scope="local"),
             {"name": "pay", "match": {"path": "/pay"}, "breaker": {"failure_ratio": 0.5}}]
    server, other = (node(*rules[:count], redis={"url": one_redis.url, "timeout": "10s"}) for count in (3, 2))
    server.override(rule="pay", breaker="open")
    page.open(server)
    with Load([server], lambda number: "/limit?user=busy" if number % 2 else f"/limit?user={number}", clients_each=4):
        for lane in ("allowed", "waiting", "refused"):
            wait_for(lambda: page.find(f"[data-rule=limit] .figures .{lane} b").text != "0", lane)
            wait_for(lambda: page.find(f"[data-rule=limit] polygon.{lane}").size["height"] > 0, f"the {lane} area")
    page.expect("#hot-keys", "busy")
    server.statuses(4, "/sale")
    page.expect("#sales", "3 in line")
    page.expect("#protection", "forced open")
    page.expect("#nodes", other.get("status")["nodes"][0]["version"])
    page.expect("#health", "nodes differ")
    loaded = page.browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")
    assert loaded and all(url.startswith(f"http://127.0.0.1:{server.admin_port}/") for url in loaded)
    page.browser.emulate(PHONE, "dark")
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= PHONE[0]


def test_an_operator_looks_up_explains_resets_and_overrides(node, page):
    server = node(rule("other"), rule())
    path = f"/limit?user={MARKUP.replace(' ', '+')}"
    assert server.passing(path, 3) == 2
    page.open(server)
    page.click("[data-rule=limit]")
    page.click("[data-key]")
    page.expect("#key-form output", f"{MARKUP} 0 left of 2/h")
    page.fill("#explain-form", attributes=f"path={path}")
    page.click("#explain-form button")
    page.expect("#explain-form output", "limit would refuse it")

    page.click("[value=reset]")
    page.browser.switch_to.alert.accept()
    page.expect("#key-form output", "as good as new")
    Select(page.find("[name=target]")).select_by_value("key")
    page.fill("#override-form", limit="many")
    page.click("#override-form button")
    page.expect("#override-form output", 'rate: "many"')
    page.fill("#override-form", limit="5/h")
    page.click("#override-form button")
    page.expect("#overrides", MARKUP)
    assert [server.passing(path), server.passing("/limit?user=b")] == [5, 2]
    assert page.browser.find_elements(By.CSS_SELECTOR, "main img") == []
    page.click("[data-end]")
    wait_for(lambda: server.get("status")["overrides"] == [])

    server.write(rule(rate="often"))
    page.click("#reload")
    page.expect("#alerts", 'rate: "often"')
    server.stop()
    page.expect("#alerts", "does not answer")


def test_an_operator_runs_a_sale_and_gives_a_key_more(node, page):
    server = node(rule(rate="2/day", algorithm="fixed-window"),
                  rule("sale", "9/s", "token-bucket", key=["query.item"], on_refuse={"waiting_room": {"pass": "1min"}}),
                  {"name": "stock", "match": {"path": "/buy/{item}"}, "key": ["param.item"], "total": 1})
    assert server.statuses(1, "/sale?item=cup") + server.statuses(1, "/buy/cup") == [200, 200]
    page.open(server)
    page.expect("#sales", "1 in")
    page.fill("[data-room]", message=MARKUP)
    page.click("[value=paused]")
    page.expect("#sales .message", MARKUP)
    page.fill("[data-room]", key="pot")
    page.click("[value=closed]")
    page.browser.switch_to.alert.accept()
    page.expect("#sales table", "pot closed")
    page.expect("#sales", "none left")
    page.click("[data-restock]")
    page.browser.switch_to.alert.send_keys("3")
    page.browser.switch_to.alert.accept()
    page.expect("#sales", "3 left")
    assert server.passing("/buy/cup") == 3 and server.statuses(1, "/sale?item=cup") != [200]

    page.fill("#key-form", key="a")
    page.fill("#adjust-form", amount="2")
    page.click("[value=top-up]")
    page.expect("#adjust-form output", "a had 4 left")
    Select(page.find("[name=target]")).select_by_value("standing")
    page.fill("#override-form", limit="5")
    page.click("#override-form button")
    page.expect("[data-rule=limit]", "1 standing override")
    assert server.passing("/limit?user=a") == 7
    page.browser.emulate(PHONE)
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= PHONE[0]


def test_the_page_asks_for_the_token(node, page):
    page.open(node(rule(), admin={"listen": "127.0.0.1:0", "token": "open sesame"}))
    page.fill("#sign-in", token="open barley\n")
    page.expect("#sign-in output", "missing or wrong")
    page.fill("#sign-in", token="open sesame\n")
    page.find("[data-rule=limit]")


class Blank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_another_website_can_neither_read_nor_change_nor_frame_it(node, browser):
    server = node(rule())
    admin = f"http://127.0.0.1:{server.admin_port}"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as website:
        threading.Thread(target=website.serve_forever, args=[0.01]).start()
        try:
            browser.get(f"http://127.0.0.1:{website.server_port}/")
        finally:
            website.shutdown()
    outcomes = browser.execute_async_script("""
        const [admin, done] = arguments;
        const body = JSON.stringify({rule: "limit", limit: "0/s", for: "1h"});
        const frame = document.body.appendChild(document.createElement("iframe"));
        Promise.allSettled([
            fetch(`${admin}/v1/status`),
            fetch(`${admin}/v1/overrides`, {method: "POST", body, mode: "no-cors"}),
            fetch(`${admin}/v1/overrides`, {method: "POST", body, headers: {"Content-Type": "application/json"}}),
            new Promise(resolve => Object.assign(frame, {onload: resolve, src: admin})),
        ]).then(results => done(results.map(result => result.status)));""", admin)
    assert outcomes == ["rejected", "rejected", "rejected", "fulfilled"]
    assert server.get("status")["overrides"] == []
    browser.switch_to.frame(0)
    assert browser.find_elements(By.ID, "reload") == []
    browser.switch_to.default_content()
