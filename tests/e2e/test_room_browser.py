"""The waiting room in Chromium. Screenshots are left in each test's temporary folder."""
import time

import pytest
from selenium.common.exceptions import WebDriverException

from browser import DESKTOP, PHONE, chromium
from harness import free_port, wait_for
from room_support import Visitor, iso, rule_list, shared_through

SHOP = """location /sale/ { default_type text/html; return 200 '<link rel=icon href=data:,><p>Welcome in'; }
          location = /form { default_type text/html;
              return 200 '<link rel=icon href=data:,><form method=post action=/sale/order><button name=buy>Buy'; }"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def shop(start_nginx):
    return start_nginx(SHOP)


def room(rate, settings=""):
    return rule_list(f'name: door, match: {{path: "/sale/*"}}, algorithm: token-bucket, rate: {rate}, '
                     f"on_refuse: {{waiting_room: {{{settings}}}}}")


def shown(browser):
    """The visible text; none while the page reloads."""
    try:
        return " ".join(browser.find_element("tag name", "body").text.split())
    except WebDriverException:
        return ""


def see(browser, text):
    wait_for(lambda: text in shown(browser), f"the page to show {text!r}")


def sales(shop):
    return [(method, target) for _, _, method, target in shop.seen() if target.startswith("/sale/")]


@pytest.mark.parametrize("javascript", [True, False])
def test_the_page_takes_its_visitor_to_where_it_was_going(javascript, browser, gateway, shop, tmp_path):
    door = gateway(shop.url, room("1/5s"))
    target = "/sale/teapot?colour=red&next=//example.com/%22%3E%3Cscript%3E"
    browser.emulate(PHONE, javascript=javascript)
    browser.get(door.url)  # on a busy machine a browser's first page can take longer than the wait
    door.request("/sale/first")
    browser.get(f"{door.url}{target}#reviews")
    see(browser, "Your place 1")
    browser.save_screenshot(str(tmp_path / "phone.png"))
    see(browser, "Welcome in")
    assert browser.current_url == f"{door.url}{target}" + "#reviews" * javascript
    wait_for(lambda: len(sales(shop)) >= 2)
    assert sales(shop) == [("GET", "/sale/first"), ("GET", target)]


def test_refreshing_keeps_the_place_and_the_page_fits_any_screen(browser, gateway, shop, tmp_path):
    door = gateway(shop.url, room("1/h"))
    door.request("/sale/first")
    ahead = [Visitor("/sale/teapot") for _ in range(84)]
    assert not any(visitor.knock(door) for visitor in ahead * 2)
    browser.get(f"{door.url}/sale/teapot")
    for name, size, scheme in [("desktop", DESKTOP, "light"), ("phone-dark", PHONE, "dark"),
                               ("narrow", (280, 560), "light")]:
        browser.emulate(size, scheme)
        assert not any(visitor.knock(door) for visitor in ahead)
        browser.refresh()
        see(browser, "Your place 85 Expected wait 85 h")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= size[0]
        browser.save_screenshot(str(tmp_path / f"{name}.png"))


def test_before_the_opening_the_page_counts_down_and_shows_no_place(browser, gateway, shop, tmp_path):
    door = gateway(shop.url, room("1/s", f"opens_at: {iso(time.time() + 720)}, tickets_per_ip: 1/h"))
    browser.emulate(PHONE)
    browser.get(f"{door.url}/sale/teapot")
    see(browser, "Opens in 12 min")
    assert "Your place" not in shown(browser)
    browser.save_screenshot(str(tmp_path / "early.png"))
    browser.delete_all_cookies()
    browser.refresh()
    see(browser, "We cannot give you a place")
    browser.save_screenshot(str(tmp_path / "full.png"))


def test_a_form_is_sent_only_when_its_visitor_says_so(browser, gateway, shop, tmp_path):
    door = gateway(shop.url, room("1/4s"))
    browser.emulate(PHONE)
    browser.get(f"{door.url}/form")
    button = browser.find_element("tag name", "button")
    door.request("/sale/first")
    button.click()
    see(browser, "Your form has not been sent")
    browser.save_screenshot(str(tmp_path / "form.png"))
    time.sleep(4.5)
    assert sales(shop) == [("GET", "/sale/first")]
    browser.find_element("id", "again").click()
    see(browser, "Welcome in")
    shop.seen(3)
    assert sales(shop)[1:] == [("POST", "/sale/order")]


def test_the_page_waits_out_a_restart_of_the_gateway(browser, start_redis, serve, shop):
    rules = (f'gateway: {{listen: "127.0.0.1:{free_port()}", upstream: "{shop.url}"}}\n'
             + shared_through(start_redis().url) + room("1/3s"))
    door = serve(rules)
    door.request("/sale/first")
    browser.get(f"{door.url}/sale/teapot")
    door.kill()
    time.sleep(2)
    assert "You are in line" in shown(browser)
    serve(rules)
    see(browser, "Welcome in")
