"""The rules' decisions, as a client and an upstream see them."""
import collections
import concurrent.futures
import re
import socket
import subprocess
import time

import pytest

from harness import PATIENCE, free_port, wait_for
from wire import get

BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}
JSON_POST = "POST / HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n"


def rule(rate, more="", algorithm="sliding-window"):
    return f"rules: [{{name: limit, algorithm: {algorithm}, rate: {rate}, {more}}}]"


def test_a_refusal_says_why_and_when_to_come_back(gateway, nginx):
    server = gateway(nginx.url, rule("2/h", "key: [ip]", "token-bucket"))
    first, second, third = (server.request() for _ in range(3))
    assert (first.status, first.body, second.status, third.status) == (200, b"ok\n", 200, 429)
    assert first.headers["RateLimit"] == '"limit";r=1;t=1800'
    assert first.headers["RateLimit-Policy"] == third.headers["RateLimit-Policy"] == '"limit";q=2;w=3600'
    seconds = int(third.headers["Retry-After"])
    assert 1800 - PATIENCE < seconds <= 1800
    assert third.headers["RateLimit"] == f'"limit";r=0;t={seconds}'
    assert third.headers["Content-Type"] == "application/problem+json"
    assert third.json() == {"type": "https://iana.org/assignments/http-problem-types#quota-exceeded", "status": 429,
                            "title": "Too Many Requests", "detail": f"Please try again in {seconds} seconds.",
                            "violated-policies": ["limit"]}
    page = server.request(headers=BROWSER)
    assert page.headers["Content-Type"].startswith("text/html") and b"Please try again in" in page.body
    assert len(nginx.seen(2)) == 2


def test_a_client_that_obeys_retry_after_passes(gateway, nginx):
    server = gateway(nginx.url, rule("1/700ms"))
    refusal = wait_for(lambda: (answer := server.request()).status == 429 and answer)
    assert refusal.headers["Retry-After"] == "1"
    time.sleep(1)
    assert server.request().status == 200


def test_the_headers_list_every_enforced_rule_in_whole_numbers(gateway, nginx):
    server = gateway(nginx.url, """
        rules:
          - {name: quick, algorithm: token-bucket, rate: 20/250ms}
          - {name: trial, algorithm: token-bucket, rate: 1/h, mode: shadow}
          - {name: free, algorithm: token-bucket, rate: unlimited}
          - {name: money, algorithm: sliding-window, rate: 100.50/h, decimals: 2, cost: query.amount}
          - {name: elsewhere, algorithm: token-bucket, rate: 1/h, match: {path: /other}}
        """)
    headers = server.request("/?amount=10.75").headers
    assert headers.get_all("RateLimit-Policy") == ['"quick";q=80;w=1, "money";q=100;w=3600']
    assert headers.get_all("RateLimit") == ['"quick";r=19;t=1, "money";r=89;t=3600']


def test_a_request_that_can_never_pass_has_no_retry_time(gateway, nginx):
    answer = gateway(nginx.url, rule("0/s")).request()
    assert (answer.status, answer.headers["Retry-After"]) == (429, None)


def test_a_bad_cost_or_an_ambiguous_key_is_a_400_that_charges_nothing(gateway, nginx, connect):
    server = gateway(nginx.url, rule("1/h", "key: [header.x-user], cost: query.n"))
    assert [server.request(f"/{query}").status for query in ("", "?n=0", "?n=-1", "?n=0.5")] == [400] * 4
    client = connect(server)
    assert client.get("/?n=1", "X-User: a", "X-User: b").message().status == 400
    assert client.get("/?n=1", "X-User: a", "X_User: b").message().status == 400
    assert client.get("/?n=1", "X-User: a").message().status == 200


def test_respelling_a_request_gains_nothing(gateway, nginx, connect):
    client = connect(gateway(nginx.url, rule("1/h", "match: {path: /a/login, host: shop.example}, key: [ip]")))
    targets = ["/a/login", "/a//login", "/a/%6cogin", "/a/./login", "/A/login/?x", "http://SHOP.example:80/a/login"]
    statuses = [client.get(target, f"X-Forwarded-For: 192.0.2.{number}").message().status
                for number, target in enumerate(targets)]
    assert statuses == [200] + [429] * 5


def test_rules_do_not_see_a_header_that_the_upstream_will_not(gateway, nginx, connect):
    client = connect(gateway(nginx.url, rule("0/s", "unless: {header.x-dry-run: 'yes'}")))
    assert client.get("/", "X-Dry-Run: yes").message().status == 200
    assert client.get("/", "X-Dry-Run: yes", "Connection: X-Dry-Run").message().status == 429


def test_a_refused_body_is_skipped_and_never_read_as_a_request(gateway, upstream, connect):
    server = gateway(upstream.url, rule("0/s", "match: {method: POST}"))
    post = f"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {len(get())}\r\n"
    client = connect(server)
    for _ in range(3):
        assert client.send(post + "\r\n").message().status == 429
        client.send(get())
    answer = client.send(post + "Expect: 100-continue\r\n\r\n").message()
    assert (answer.status, answer.headers["Connection"], client.rest()) == (429, "close", b"")
    assert connect(server).send(post.replace("Length: ", "Length: 100000") + "\r\n").send(bytes(1 << 20)) \
        .message().status == 429
    assert not upstream.has_caller()


@pytest.mark.threaded
@pytest.mark.parametrize("algorithm", ["token-bucket", "sliding-window", "fixed-window, align: first-request"])
def test_many_connections_across_workers_get_exactly_the_limit(gateway, nginx, connect, algorithm):
    server = gateway(nginx.url, rule("500/month", "key: [query.user]", algorithm), workers=4)

    def flood(client):
        client.send((get("/?user=a") + get("/?user=b")) * 50)
        return [("ab"[number % 2], client.message().status) for number in range(100)]

    with concurrent.futures.ThreadPoolExecutor(32) as threads:
        answers = collections.Counter(sum(threads.map(flood, [connect(server) for _ in range(32)]), []))
    assert answers == {("a", 200): 500, ("b", 200): 500, ("a", 429): 1100, ("b", 429): 1100}
    assert len(nginx.seen(1000)) == 1000


@pytest.mark.threaded
def test_wrk_gets_exactly_the_limit(gateway, nginx):
    server = gateway(nginx.url, rule("100/h"), workers=2)
    report = subprocess.run(["wrk", "-t1", "-c32", "-d1s", server.url], capture_output=True, text=True,
                            check=True).stdout
    assert "Socket errors" not in report and int(re.search(r"Non-2xx or 3xx responses: (\d+)", report)[1]) > 0
    assert len(nginx.seen(100)) == 100


@pytest.mark.alone
def test_a_leaky_bucket_releases_in_order_and_never_early(gateway, upstream, connect):
    server = gateway(upstream.url, rule("4000/s", "capacity: 100", "leaky-bucket"))
    client = connect(server)
    started = time.monotonic()
    client.send("".join(get(f"/{number}") for number in range(16)))
    for number in range(16):
        assert upstream.accept().head().target == f"/{number}"
        assert time.monotonic() - started >= number / 4000


@pytest.mark.threaded
def test_waiting_requests_block_no_others(gateway, nginx, connect):
    server = gateway(nginx.url, rule("200/s", "capacity: 100, match: {path: /export}", "leaky-bucket"), workers=2)
    clients = [connect(server) for _ in range(100)]
    started = time.time()
    for client in clients:
        client.get("/export")
    assert server.request("/other").status == 200
    assert [client.message().status for client in clients] == [200] * 100
    arrivals = [when for when, _, _, target in nginx.seen(101) if target == "/export"]
    assert all(when + 0.002 >= started + number / 200 for number, when in enumerate(arrivals))


@pytest.mark.parametrize("body", ["", "x" * 70_000], ids=["no body", "more body than is read ahead"])
def test_a_waiting_client_that_leaves_gives_its_place_back(gateway, nginx, connect, body):
    server = gateway(nginx.url, rule("1/h", "capacity: 1, max_wait: 90min", "token-bucket"))
    assert server.request("/first").status == 200
    waiting = connect(server).get("/left", f"Content-Length: {len(body)}").send(body)
    assert server.request().status == 429
    waiting.socket.shutdown(socket.SHUT_WR)
    assert waiting.rest() == b""
    later = connect(server).get("/later")
    later.socket.settimeout(0.3)
    with pytest.raises(TimeoutError):
        later.message()
    assert [target for _, _, _, target in nginx.seen(1)] == ["/first"]


def test_a_body_that_a_rule_reads_is_passed_on_whole(gateway, upstream, connect):
    server = gateway(upstream.url, rule("10/h", "cost: body.amount"), settings="body_limit: 1KiB")
    client = connect(server).send(JSON_POST + "Expect: 100-continue\r\n\r\n")
    assert client.head().status == 100
    client.send('5\r\n{"amo\r\n7\r\nunt":7}\r\n0\r\n\r\n')
    shop = upstream.accept()
    assert shop.message().body == b'{"amount":7}'
    assert shop.answer() and client.message().headers["RateLimit"].startswith('"limit";r=3;')
    assert client.send(JSON_POST + "\r\n800\r\n" + " " * 0x800).message().status == 413


def test_a_shadow_rule_refuses_no_body_for_its_size(gateway, upstream, connect):
    server = gateway(upstream.url, rule("10/h", "cost: body.amount, mode: shadow"), settings="body_limit: 1KiB")
    client = connect(server).send(JSON_POST + "\r\n800\r\n" + "a" * 0x800 + "\r\n")
    shop = upstream.accept()
    client.send("1\r\nb\r\n0\r\n\r\n")
    assert shop.message().body == b"a" * 0x800 + b"b"


def test_an_attribute_that_no_request_has_is_pointed_out(gateway, nginx):
    assert "Did you mean header.user?" in gateway(nginx.url, rule("1/h", "key: [user, ip, query.a]")).log()


def test_on_refuse_sets_the_status_headers_and_body(gateway, nginx):
    server = gateway(nginx.url, rule("1/h", 'on_refuse: {status: 503, headers: {X-Wait: "{retry_after} s"}, '
                                            'body: "请 {retry_after} 秒后再试"}'))
    server.request()
    answer = server.request()
    seconds = answer.headers["Retry-After"]
    assert (answer.status, answer.headers["X-Wait"]) == (503, f"{seconds} s")
    assert answer.body.decode() == f"请 {seconds} 秒后再试"
    assert "utf-8" in answer.headers["Content-Type"] and answer.headers["Cache-Control"] == "no-store"


def test_on_refuse_serves_a_file(gateway, nginx, tmp_path, connect):
    page = "<!doctype html>" + "<p>Sold out</p>" * 20_000
    (tmp_path / "busy.html").write_text(page)
    client = connect(gateway(nginx.url, rule("0/s", "on_refuse: {file: busy.html}"))).send(get() * 3)
    for answer in (client.message() for _ in range(3)):
        assert (answer.status, answer.headers.get_content_type(), answer.body.decode()) == (429, "text/html", page)


def test_on_refuse_redirects(gateway, nginx):
    server = gateway(nginx.url, rule("1/h", 'on_refuse: {redirect: "https://shop.example/busy"}'))
    server.request()
    answer = server.request()
    assert (answer.status // 100, answer.headers["Location"], answer.body) == (3, "https://shop.example/busy", b"")


def test_on_refuse_falls_back_to_another_upstream_and_refuses_if_that_is_down(gateway, nginx, start_nginx):
    spare = start_nginx('location = /a { return 200 "cached"; }')
    server = gateway(nginx.url, rule("1/h", f'on_refuse: {{upstream: "{spare.url}"}}'))
    first, second = server.request("/a"), server.request("/a", "POST", body="a body")
    assert (first.body, second.body, second.headers["Cache-Control"]) == (b"ok\n", b"cached", "no-store")
    spare.stop()
    assert server.request("/a").status == 429


def test_a_store_that_is_down_is_a_503(gateway, nginx):
    answer = gateway(nginx.url, f"redis: {{url: 'redis://127.0.0.1:{free_port()}'}}\n" + rule("5/h")).request()
    assert answer.status == 503 and int(answer.headers["Retry-After"]) >= 1
    assert answer.json()["type"].endswith("#temporary-reduced-capacity")


def test_each_refusal_of_a_flood_tells_its_own_figures(gateway, nginx):
    server = gateway(nginx.url, """
        rules:
          - {name: user, key: header.x-user, cost: header.x-cost, algorithm: sliding-window, rate: 5/h,
             overrides: {b: 6/h, c: 5/day}}""", "limit_headers: [ratelimit, spring]")

    def ask(user, cost, accept="*/*"):
        answer = server.request(headers={"X-User": user, "X-Cost": str(cost), "Accept": accept})
        fields = ["RateLimit-Policy", "X-RateLimit-Remaining", "X-RateLimit-Requested-Tokens", "Content-Type"]
        return answer.status, *(answer.headers[name] for name in fields), "Retry-After" in answer.headers

    assert [ask(user, cost)[0] for user, cost in [("a", 5), ("b", 6), ("c", 5), ("d", 4)]] == [200] * 4
    hour, problem = '"user";q=5;w=3600', "application/problem+json"
    for asked, told in [
        (("a", 2), (hour, "0", "2", problem, True)),
        (("b", 2), ('"user";q=6;w=3600', "0", "2", problem, True)),
        (("c", 2), ('"user";q=5;w=86400', "0", "2", problem, True)),
        (("d", 2), (hour, "1", "2", problem, True)),
        (("d", 3), (hour, "1", "3", problem, True)),
        (("d", 3, "text/html"), (hour, "1", "3", "text/html; charset=utf-8", True)),
        (("d", 9), (hour, "1", "9", problem, False)),
    ]:
        assert [ask(*asked), ask(*asked)] == [(429, *told)] * 2
