"""Journeys through the waiting room, in Chromium and Firefox. Screenshots are left in each test's temporary folder."""
import contextlib
import json
import re
import time

import pytest

from browser import DESKTOP, PHONE, chromium, firefox
from demo import demo, printed_line
from example_support import EXAMPLES
from harness import PENSTOCK, free_port, request
from journey_support import Shop, Tab, others_in_line
from room_support import iso, rule_list, shared_through

IS_SANITIZED = PENSTOCK.exists() and re.search(rb"lib[at]san", PENSTOCK.read_bytes())
FIRST = ("GET", "/sale/first")


# A browser is slow to start, so all its journeys run on one worker, and share it.
@pytest.fixture(scope="module", params=[
    pytest.param(chromium, marks=pytest.mark.xdist_group("chromium")),
    pytest.param(firefox, marks=[pytest.mark.xdist_group("firefox"),
                                 pytest.mark.skipif(bool(IS_SANITIZED), reason="Chromium runs the same server code")])])
def start_browser(request):
    return request.param


@pytest.fixture(scope="module")
def browser(start_browser):
    with start_browser() as started:
        yield started


@pytest.fixture
def shop(serve):
    with contextlib.closing(Shop()) as running:
        yield running


@pytest.fixture
def tab(browser, shop, tmp_path):
    """On a phone, without cookies. All the ports of 127.0.0.1 have the same ones."""
    browser.emulate(PHONE)
    browser.get(shop.url)
    browser.delete_all_cookies()
    yield Tab(browser, tmp_path)
    browser.get("about:blank")


def room(rate, settings="", *other_rules, more=""):
    return 'admin: {listen: "127.0.0.1:0"}\n' + rule_list(
        f'name: door, match: {{path: "/sale/*"}}, algorithm: token-bucket, rate: {rate}, '
        f"on_refuse: {{waiting_room: {{{settings}}}}}, {more}", *other_rules)


def post_to_admin(port, path, **fields):
    answer = request(port, path, "POST", {"Content-Type": "application/json"}, json.dumps(fields))
    assert answer.status < 300, answer.body


@pytest.mark.parametrize("javascript", [True, False])
def test_the_page_takes_its_visitor_to_where_it_was_going(javascript, browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/3s"))
    target = "/sale/teapot?colour=red&next=//example.com/%22%3E%3Cscript%3E"
    browser.emulate(PHONE, javascript=javascript)
    door.request("/sale/first")
    browser.get(f"{door.url}{target}#reviews")
    tab.see("Your place 1", "waiting")
    tab.see("Welcome in")
    assert browser.current_url == f"{door.url}{target}" + "#reviews" * javascript
    assert shop.sales == [FIRST, ("GET", target)]


def test_the_place_outlasts_a_reload_back_and_a_second_tab_and_fits_any_screen(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/h"))
    door.request("/sale/first")
    with others_in_line(door, 12):
        browser.get(f"{door.url}/sale/teapot")
        for name, size, scheme in [("desktop", DESKTOP, "light"), ("dark", PHONE, "dark"),
                                   ("narrow", (280, 560), "light")]:
            browser.emulate(size, scheme)
            browser.refresh()
            tab.see("Your place 13 Expected wait 13 h", name)
            assert tab.fits_width(size[0])
        browser.get(f"{door.url}/form")
        browser.back()
        tab.see("Your place 13")
        first_tab = browser.current_window_handle
        browser.switch_to.new_window("tab")
        browser.get(f"{door.url}/sale/teapot")
        tab.see("Your place 13")
        browser.close()
        browser.switch_to.window(first_tab)


def test_a_long_wait_has_a_date_in_english_and_in_chinese(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/160h"))
    door.request("/sale/first")
    browser.get(f"{door.url}/sale/teapot")
    assert re.search(r"\d:\d\d", tab.see("Expected wait 6 days 16 h", "english"))
    browser.emulate(PHONE, language="zh-CN")
    browser.refresh()
    assert not re.search("[A-Za-z]", tab.see("6 天 16 小时", "chinese")) and tab.fits_width(PHONE[0])


def test_before_the_opening_the_page_counts_down_and_shows_no_place(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/s", f"opens_at: {iso(time.time() + 720)}, tickets_per_ip: 1/h"))
    browser.get(f"{door.url}/sale/teapot")
    assert "Your place" not in tab.see("Opens in 12 min", "early")
    browser.delete_all_cookies()
    browser.refresh()
    tab.see("We cannot give you a place", "full")


def test_after_a_double_click_the_page_does_not_deny_that_the_order_was_sent(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/h"))
    shop.next_answers["/sale/order"] = "slow"
    browser.get(f"{door.url}/form")
    # WebDriver would wait for the first click's answer before it made the second.
    browser.execute_script("const click = () => document.querySelector('button').click(); "
                           "setTimeout(click); setTimeout(click, 300)")
    assert "has not been sent" not in tab.see("may have been sent", "double-click")
    assert shop.sales == [("POST", "/sale/order")]


def test_a_form_keeps_its_place_and_is_sent_only_when_its_visitor_says_so(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/3s"))
    browser.get(f"{door.url}/form")
    door.request("/sale/first")
    with others_in_line(door, 1):
        tab.follow("button")
        assert "Your form has not been sent" in tab.see("Your place 2", "form")
        tab.mark()
        with others_in_line(door, 5):
            tab.see("Your place 1")
            tab.see("It is your turn", "turn")
            time.sleep(1)
            assert tab.is_marked() and shop.sales == [FIRST, ("GET", "/sale/other")]
            tab.follow("#again")
            tab.see("Welcome in")
    assert shop.sales[2] == ("POST", "/sale/order")


@pytest.mark.parametrize("mishap", ["redirect", "5xx", "broken connection"])
def test_a_mishap_at_the_turn_does_not_cost_the_place(mishap, browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/3s"))  # the line waits for a failure only if nothing has succeeded for 2 s
    shop.next_answers["/sale/teapot"] = mishap
    door.request("/sale/first")
    browser.get(f"{door.url}/sale/teapot")
    with others_in_line(door, 5):
        tab.see("Welcome in")
    assert [target[:12] for _, target in shop.sales[1:3]] == ["/sale/teapot"] * 2


def test_a_refusal_by_another_rule_leaves_a_page_that_goes_on(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/3s", "", "name: other, match: {path: [/sale/teapot, /other]}, key: ip, "
                                              "algorithm: token-bucket, rate: 1/5s"))
    door.request("/sale/first")
    browser.get(f"{door.url}/sale/teapot")
    assert door.request("/other").status == 200
    tab.see("another limit is holding you up", "delayed")
    tab.see("Welcome in")


def test_the_busy_page_retries_a_get_but_neither_a_form_nor_a_limit_of_zero(browser, tab, gateway, shop):
    busy = f"algorithm: token-bucket, on_refuse: {{file: {EXAMPLES}/busy.html, reload: true}}"
    door = gateway(shop.url, rule_list(f'name: busy, match: {{path: "/sale/*"}}, rate: 1/2s, {busy}',
                                       f"name: shut, match: {{path: /shut}}, rate: 0/s, {busy}"))
    door.request("/sale/first")
    browser.get(f"{door.url}/sale/teapot")
    tab.see("This page will try again", "busy")
    tab.see("Welcome in")

    browser.get(f"{door.url}/form")
    browser.execute_script("fetch('/sale/first').then(() => document.forms[0].submit())")
    tab.see("send it again", "busy-form")
    time.sleep(2.5)
    assert not any(target == "/sale/order" for _, target in shop.sales)

    browser.get(f"{door.url}/shut")
    tab.mark()
    time.sleep(0.5)
    assert tab.is_marked() and "try again later" in tab.text()


def test_a_plain_refusal_is_laid_out_for_a_phone(browser, tab, gateway, shop):
    door = gateway(shop.url, rule_list("name: usual, match: {path: /usual}, algorithm: token-bucket, rate: 1/14h",
                                       "name: own, match: {path: /own}, algorithm: token-bucket, rate: 0/s, "
                                       "on_refuse: {body: One <b>each</b>}"))
    door.request("/usual")
    for name, text in ("usual", "14 h"), ("own", "One <b>each</b>"):
        browser.get(f"{door.url}/{name}")
        tab.see(text, name)
        assert tab.fits_width(PHONE[0])


def test_without_cookies_the_page_says_that_they_are_needed(start_browser, gateway, shop, tmp_path):
    door = gateway(shop.url, room("1/h"))
    door.request("/sale/first")
    with start_browser(cookies=False) as browser:
        browser.emulate(PHONE)
        browser.get(f"{door.url}/sale/teapot")
        assert "Expected wait" not in Tab(browser, tmp_path).see("Please turn on cookies", "no-cookies")


def test_the_page_follows_a_pause_and_the_close_without_reloading(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/s"))
    post_to_admin(door.admin_port, "/v1/rooms", rule="door", state="paused", message="Back at <b>ten</b>")
    browser.get(f"{door.url}/sale/teapot")
    assert "Your place 1" in tab.see("Back at <b>ten</b>", "paused")
    tab.mark()
    post_to_admin(door.admin_port, "/v1/rooms", rule="door", state="closed", message="See you next year")
    assert "Your place" not in tab.see("See you next year", "closed")
    assert tab.is_marked() and not shop.sales


def test_an_override_of_zero_pauses_the_line_until_it_ends(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/s"))
    post_to_admin(door.admin_port, "/v1/overrides", rule="door", limit="0/s", **{"for": "3s"})
    browser.get(f"{door.url}/sale/teapot")
    tab.see("paused")
    tab.see("Welcome in")


def test_those_in_line_see_the_sell_out(browser, tab, gateway, shop):
    door = gateway(shop.url, room("1/6s", "pass: 1min, closes_with: stock",
                                  "name: stock, match: {method: POST}, total: 1"))
    passed = door.request("/sale/first").headers["Penstock-Pass"]
    browser.get(f"{door.url}/sale/teapot")
    tab.see("You are in line")
    assert door.request("/sale/order", "POST", {"Penstock-Pass": passed}).status == 200
    assert "Your place" not in tab.see("Sold out", "sold-out")


def test_the_page_waits_out_a_restart_of_the_gateway(browser, tab, start_redis, serve, shop):
    rules = (f'gateway: {{listen: "127.0.0.1:{free_port()}", upstream: "{shop.url}"}}\n'
             + shared_through(start_redis().url) + room("1/3s"))
    door = serve(rules)
    door.request("/sale/first")
    browser.get(f"{door.url}/sale/teapot")
    door.kill()
    time.sleep(2)
    assert "You are in line" in tab.text()
    serve(rules)
    tab.see("Welcome in")


def test_in_the_demo_one_can_queue_get_in_buy_one_and_see_it_sell_out(browser, tab):
    port, admin_port = free_port(), free_port()
    url = f"http://127.0.0.1:{port}"
    with demo(port, admin_port, opens_in=0) as process:
        printed_line(process, "Ctrl-C")
        post_to_admin(admin_port, "/v1/rooms", rule="sale", state="paused")
        browser.get(f"{url}/checkout")
        tab.see("Please come in by the entrance", "needs-pass")
        tab.follow("#door")
        tab.see("50 left", "items")
        tab.follow('[href="/sale/teapot"]')
        tab.see("Your place 1")
        post_to_admin(admin_port, "/v1/rooms", rule="sale", state="open")
        tab.see("Add to cart", "item")
        for _ in range(5):
            browser.refresh()
            assert "Add to cart" in tab.text()
        tab.follow("button")
        tab.see("Your cart", "cart")
        tab.follow('[href="/checkout"]')
        tab.see("Place the order", "checkout")
        tab.click("[value=declined]")
        tab.follow("button")
        tab.see("The card was declined")
        tab.follow('[href="/checkout"]')
        tab.see("Place the order")
        tab.follow("button")
        tab.see("Order 1 is on its way", "order")

        browser.emulate(DESKTOP)
        browser.get(url)
        tab.see("49 left", "items-desktop")
        for address, text in ("/sale/teapot", "Add to cart"), ("/checkout", "Place the order"):
            browser.get(url + address)
            tab.see(text)
            tab.follow("button")
        tab.see("We have your order already", "one-each")

        browser.get(f"{url}/orders/1")
        tab.follow("button")
        tab.see("The flash sale")
        browser.get(f"{url}/checkout")
        tab.see("Please come in by the entrance")

        browser.get(url)
        post_to_admin(admin_port, "/v1/overrides", rule="stock", key=["teapot"], limit="1", **{"for": "1h"})
        tab.see("Sold out", "items-sold-out")
        tab.follow('[href="/sale/teapot"]')
        tab.see("the line has closed")
