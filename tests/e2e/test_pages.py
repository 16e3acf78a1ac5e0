"""What a browser is sent in place of the upstream's page, and how passes travel. test_room_browser.py runs browsers."""
import re
import subprocess

import pytest

from harness import PENSTOCK, wait_for
from room_support import rule_list

BROWSER = {"Accept": "text/html,application/xhtml+xml"}
ECHO = """location /who { add_header Cache-Control "public, max-age=60"; add_header CDN-Cache-Control max-age=60;
                          return 200 "$http_penstock_visitor"; }
          location /logo { add_header Cache-Control public; return 200; }
          location /who/leave { add_header Penstock-Pass end; return 200; }
          location /sick { return 503; }"""


@pytest.fixture
def nginx(start_nginx):
    return start_nginx(ECHO)


def room(rate, settings="", match="{path: [/sale, /sick]}"):
    return (f"name: sale, match: {match}, algorithm: token-bucket, rate: {rate}, "
            f"on_refuse: {{waiting_room: {{{settings}}}}}")


def with_cookie(response):
    return {**BROWSER, "Cookie": response.headers["Set-Cookie"].split(";")[0]}


def state(response):
    return re.search(r'<html lang="\S+" class="(.*?)"', response.body.decode())[1]


@pytest.mark.threaded
def test_a_pass_names_its_visitor_to_the_upstream_until_that_ends_it(open_sale):
    sale = open_sale(room("1/h", 'pass: 1min, protects: {path: "/who*"}'))
    admitted = sale.request("/sale")
    by_header = {"Penstock-Pass": admitted.headers["Penstock-Pass"]}
    assert admitted.headers["Cache-Control"] == "private" and "HttpOnly" in admitted.headers["Set-Cookie"]
    lies = {"Penstock-Visitor": "sale=boss", "Penstock_Visitor": "sale=boss"}
    first, second = (sale.request("/who", headers={**lies, **own}) for own in (by_header, with_cookie(admitted)))
    assert re.fullmatch(rb"sale=\w{16}", first.body) and second.body == first.body
    assert first.headers.get_all("Cache-Control") == ["private, max-age=60"]
    assert "CDN-Cache-Control" not in first.headers
    assert sale.request("/logo", headers=by_header).headers["Cache-Control"] == "public"

    stranger, page = sale.request("/who", headers=lies), sale.request("/who", headers=BROWSER)
    assert (stranger.status, stranger.json()["state"], stranger.json()["door"]) == (403, "needs-pass", "/sale")
    assert page.status == 403 and b'id="door" href="/sale"' in page.body

    assert sale.request("/who/leave", headers=by_header).headers["Penstock-Pass"] == "end"
    wait_for(lambda: sale.statuses(2, "/who", headers=by_header) == [403, 403], "every gateway to hear of the end")


def test_the_pass_outlasts_the_gateways_own_retries(gateway, backend):
    door = gateway(backend.url, rule_list(room("1/h", "pass: 1min, protects: {path: /cart}")), "retry: {attempts: 3}")
    backend.script = [503, 503]
    admitted = door.request("/sale")
    assert admitted.status == 200 and len(admitted.headers.get_all("Set-Cookie")) == 1
    backend.headers = {"Penstock-Pass": "end"}
    assert door.statuses(2, "/cart", headers=with_cookie(admitted)) == [200, 403]


def test_a_client_cannot_name_a_visitor_where_there_is_no_room(gateway, nginx):
    answer = gateway(nginx.url).request("/who", headers={"Penstock-Visitor": "sale=boss"})
    assert (answer.body, answer.headers["Cache-Control"]) == (b"", "public, max-age=60")


def test_a_poll_needs_nothing_that_other_rules_read_from_the_body(gateway, nginx):
    door = gateway(nginx.url, rule_list(room("1/h"), "name: r, key: body.item, cost: body.count, total: 9"))
    form = {**BROWSER, "Content-Type": "application/x-www-form-urlencoded"}
    _, page = (door.request("/sale", "POST", form, "item=a&count=1") for _ in range(2))
    assert state(door.request("/sale?penstock-poll=unsent", headers=with_cookie(page))).startswith("waiting")


def test_a_poll_keeps_a_forms_place_and_never_reaches_the_upstream(gateway, nginx):
    door = gateway(nginx.url, rule_list(room("1/s", match="{method: POST, query.item: '*'}")))
    door.request("/sale?item=a", "POST")
    page = door.request('/sale?item=a&"', "POST", BROWSER, "x=1")
    assert state(page) == "waiting unsent" and b'src="?item=a&amp;&quot;&amp;penstock-poll=unsent"' in page.body

    def poll(headers):
        return state(door.request("/sale?item=a&penstock-poll=unsent", headers=headers))
    wait_for(lambda: poll(with_cookie(page)) == "turn unsent", "the turn")
    assert door.request("/sale?item=a", "POST").status == 429
    assert (poll(BROWSER), poll({**BROWSER, "Cookie": "a=b"})) == ("no-cookies unsent", "ready unsent")
    assert door.request("/sale?item=a", "POST", with_cookie(page)).status == 200
    assert [method for _, _, method, _ in nginx.seen(2)] == ["POST", "POST"]


@pytest.mark.threaded
def test_the_second_copy_of_a_form_is_not_called_unsent_on_any_gateway(open_sale):
    sale = open_sale(room("1/h"))
    ann, bob = ({**BROWSER, "Cookie": f"session={name}"} for name in ("ann", "bob"))
    assert sale.request("/sale", "POST", ann, "x=1").status == 200
    again, other = (sale.request("/sale", "POST", headers, "x=1") for headers in (ann, bob))
    assert state(again) == "waiting resent" and b"not been sent" not in again.body
    assert state(other) == "waiting unsent" and b"Your form has not been sent" in other.body


def test_a_failure_at_the_turn_reloads_a_page_but_not_a_form(gateway, nginx):
    door = gateway(nginx.url, rule_list(room("2/s, capacity: 1")))
    door.request("/sale")
    answer = door.request("/sick", headers=BROWSER)
    for method in "GET", "POST":
        headers = with_cookie(answer)
        answer = wait_for(lambda: (latest := door.request("/sick", method, headers)).status == 503 and latest)
        assert answer.headers["Retry-After"] and ("Refresh" in answer.headers) == (method == "GET")


def test_a_closed_line_is_410_and_an_own_page_that_cannot_say_so_is_not_used(gateway, nginx, tmp_path):
    (tmp_path / "old.html").write_text("You are number {place}")
    (tmp_path / "new.html").write_text("<h1>{text.title}</h1>")
    door = gateway(nginx.url, rule_list(*(
        room("1/s", f"closes_at: 2020-01-01T00:00:00Z, page: {name}.html", f"{{path: /{name}}}").replace("sale", name)
        for name in ("old", "new"))))
    news, old, new = door.request("/old"), door.request("/old", headers=BROWSER), door.request("/new", headers=BROWSER)
    assert (news.status, news.json()["state"], news.headers["Retry-After"]) == (410, "closed", None)
    assert (old.status, state(old), old.headers["Penstock-Room"]) == (410, "closed", "closed;ms=30000")
    assert new.body.startswith(b"<h1>We are closed</h1>")


def test_pages_follow_accept_language_and_a_file_adds_one(gateway, nginx, tmp_path):
    (tmp_path / "fr.yaml").write_text('try_in: "Réessayez <dans> {wait}."\nminutes: "{count} minutes"')
    door = gateway(nginx.url, "languages: [fr.yaml]\n" + rule_list("name: r, algorithm: token-bucket, rate: 1/10min"))
    door.request()
    for accepted, parts in [("zh-CN,en;q=0.5", ['lang="zh"', "请在 10 分钟后重试"]), ("de", ["try again in 10 min."]),
                            ("fr-CA", ["Réessayez &lt;dans&gt; 10 minutes.", "Too many requests"])]:
        page = door.request(headers={**BROWSER, "Accept-Language": accepted}).body.decode()
        assert all(part in page for part in parts)


@pytest.mark.parametrize("name, text, cause", [
    ("fr.yaml", "try_inn: x", "fr.yaml:1:1: .*try_in"), ("fr.yaml", "try_in: x", "fr.yaml:1:9: .*{wait}"),
    ("french.yaml", "", "rules.yaml:1:13: .*tag"), ("fr.yaml", None, "rules.yaml:1:13: cannot read")])
def test_a_bad_language_file_is_reported_with_its_place(tmp_path, name, text, cause):
    if text is not None:
        (tmp_path / name).write_text(text)
    (tmp_path / "rules.yaml").write_text(f"languages: [{name}]\nrules: []")
    checked = subprocess.run([PENSTOCK, "check", tmp_path / "rules.yaml"], capture_output=True, text=True)
    assert checked.returncode and re.search(cause, checked.stderr)


@pytest.mark.parametrize("setting", ["reload: true", 'headers: {Refresh: "{retry_after}"}'])
def test_an_own_refusal_reloads_only_where_that_is_safe_and_of_use(gateway, nginx, tmp_path, setting):
    (tmp_path / "busy.html").write_text("{text.advice}")
    door = gateway(nginx.url, rule_list(*(
        f"name: {name}, match: {{path: /{name}}}, algorithm: token-bucket, rate: {rate}, "
        f"on_refuse: {{file: busy.html, {setting}}}" for name, rate in [("busy", "1/10min"), ("shut", "0/s")])))
    door.request("/busy")
    page, form, shut = door.request("/busy"), door.request("/busy", "POST"), door.request("/shut")
    assert (page.headers["Refresh"], page.body) == (page.headers["Retry-After"], b"This page will try again in 10 min.")
    assert "Refresh" not in form.headers and b"send it again in 10 min" in form.body
    assert "Refresh" not in shut.headers and shut.body == b"Please try again later."


def test_plain_text_is_put_in_a_page_for_a_browser_alone(gateway, nginx):
    door = gateway(nginx.url, rule_list("name: r, algorithm: token-bucket, rate: 0/s, on_refuse: {body: No <b>}"))
    page = door.request(headers=BROWSER)
    assert b"viewport" in page.body and b"No &lt;b&gt;" in page.body and door.request().body == b"No <b>"


def test_a_total_is_in_the_headers_only_if_asked_for(gateway, nginx):
    rules = rule_list("name: stock, total: 2", "name: pace, algorithm: token-bucket, rate: 9/h")
    plain = gateway(nginx.url, rules, "limit_headers: [ratelimit, x-ratelimit]")
    headers = plain.request().headers
    assert "stock" not in str(headers) and (headers["X-RateLimit-Limit"], headers["RateLimit"][:7]) == ("9", '"pace";')
    plain.request()
    assert "Nothing is left" in plain.request().json()["detail"]
    headers = gateway(nginx.url, rules, "limit_headers: [ratelimit, totals]").request().headers
    assert headers["RateLimit"].startswith('"stock";r=1, ') and headers["RateLimit-Policy"].startswith('"stock";q=2, ')


def test_sold_out_is_not_said_while_a_refund_may_come(gateway, backend, connect):
    door = gateway(backend.url, rule_list("name: stock, total: 1, refund: [4xx], on_refuse: {body: Sold out}"))
    buyer = connect(door).get("/hold")
    wait_for(lambda: backend.seen)
    assert b"Sold out" not in door.request().body
    backend.let_go.set()
    assert buyer.message().status == 200
    wait_for(lambda: door.request().body == b"Sold out")


def test_a_request_that_no_rule_covers_can_be_forbidden(gateway, nginx):
    door = gateway(nginx.url, "unmatched: refuse\n" + rule_list(room("1/s")))
    answer = door.request("/other")
    assert (answer.status, answer.json()["detail"]) == (403, "No rule covers this request.")
    assert b"No rule covers" in door.request("/other", headers=BROWSER).body and door.request("/sale").status == 200
