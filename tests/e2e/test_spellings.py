"""A request means the same to the rules as to the upstream, whichever server that is."""
import pytest

from harness import request


def rule(settings, rate="1/h"):
    return f"rules: [{{name: r, algorithm: sliding-window, rate: {rate}, {settings}}}]"


def ask(wire, line, *headers, body=""):
    wire.send("\r\n".join([f"{line} HTTP/1.1", "Host: a", f"Content-Length: {len(body)}", *headers, "", body]))
    return (wire.head() if line.startswith("HEAD") else wire.message()).status


def test_the_upstream_gets_the_path_that_the_rules_saw(gateway, nginx, connect):
    client = connect(gateway(nginx.url, rule("match: {path: '/buy/{item}/*'}, key: param.item", "99/h")))
    sent_on = {
        "/buy/hot/../cold/x": "/buy/cold/x",
        "/buy/hot/x/%2e%2E/../../Free%20gift;v=1?a=/../b": "/Free%20gift;v=1?a=/../b",
        "/buy/hot/..;/cold/": "/buy/cold/",
        "/buy/hot//../x": "/buy/x",
        "/buy/./x": "/buy/x",
        "/buy/;hot/x": "/buy/x",
        "/buy/hot/..": "/buy/",
        "/../..": "/",
        "//shop.example/buy/hot": "/shop.example/buy/hot",
        "http://a/buy/hot/../cold": "/buy/cold",
        **{same: same for same in ["/a//b/", "/a/;jsessionid=1", "/.well-known/...", "/queues/%2F/a%2fb"]},
    }
    assert [ask(client, f"GET {target}") for target in sent_on] == [200] * len(sent_on)
    assert [row[3] for row in nginx.seen(len(sent_on))] == list(sent_on.values())
    for doubtful in ["/buy/hot%2f..%2fcold/x", "/buy/hot\\..\\cold", "/\\shop.example/buy/hot", "/a%2fb/../c"]:
        assert ask(client, f"GET {doubtful}") == 400


def test_no_header_replaces_the_target(gateway, upstream, connect):
    connect(gateway(upstream.url)).get("/", "X-Original-URL: /login", "x_rewrite_url: /login")
    assert "/login" not in upstream.accept().head().headers.values()


def test_another_way_to_name_a_method_gains_nothing(gateway, nginx, connect):
    client = connect(gateway(nginx.url, rule("match: {method: [GET, DELETE]}", "0/s")))
    assert ask(client, "POST /?method=DELETE&_method=PUT") == 200
    assert ask(client, "HEAD /") == 429
    for target in ["/?_method=delete", "/?+.method%00x=delete", "/?a=1;%5Fmethod=%44ELETE"]:
        assert ask(client, f"POST {target}") == 429
    for header in ["X-HTTP-Method-Override: DELETE", "X-HTTP-Method: get", "X_Method_Override: PUT, DELETE"]:
        assert ask(client, "POST /", header) == 429


FORM, JSON = "Content-Type: application/x-www-form-urlencoded", "Content-Type: application/json"
PARTS = "Content-Type: multipart/form-data; boundary=b"


def part(header, value="DELETE"):
    return f"--b\r\n{header}\r\n\r\n{value}\r\n--b--\r\n"


def test_a_method_in_the_body_gains_nothing(gateway, nginx, connect):
    client = connect(gateway(nginx.url, rule("match: {method: [DELETE, PURGE]}", "0/s")))
    named = "Content-Disposition: form-data; name"
    deleting = [
        *[(FORM, body) for body in ["_method=DELETE", "a=1&%5fmethod=d%65lete&b=2", "a=1; [_method]=purge",
                                    "+.method%00x=DELETE", "_method=PUT&_method=DELETE"]],
        *[(PARTS, part(header)) for header in [f'{named}="_method"', f"{named}='.method'", f'{named}="\\_meth\\od"',
                                               f'{named}="_met\r\nhod"', f"{named}*=UTF-8''%5Fmethod",
                                               "Content-ID: _method"]],
        (PARTS, part(f"{named}=_method").replace("\r", "")), (JSON, '{"a": "\\"{", "\\u005fmethod" : "delet\\u0065"}'),
        ("X-No-Type: 1", "_method=DELETE"), ("Content-Type: multipart/mixed", "_method=DELETE"),
        (f"{FORM}; a=/json", '{"_method": "DELETE"}'), (f"{FORM}; charset=IBM037", "x"),
        (f"{FORM}\r\nContent-Encoding: gzip", "x"),
    ]
    harmless = [(FORM, "payment_method=delete&a=_method%3DDELETE&method=DELETE"), (FORM, "_method=PATCH"),
                (PARTS, part(f'{named}="a"; filename*=UTF-8\'\'a')), (PARTS, part(f'{named}="a"', "_method=DELETE")),
                (f'{JSON}; charset="UTF-8"', '{"a": {"_method": "DELETE"}, "b": ["_method", "DELETE"]}'),
                ("Content-Type: text/plain", "_method=DELETE")]
    for status, requests in [(429, deleting), (200, harmless)]:
        for header, body in requests:
            assert ask(client, "POST /", header, body=body) == status, (header, body)


@pytest.mark.parametrize("settings, status", [
    ("unless: {method: POST}, algorithm: sliding-window, rate: 0/s", 429),
    ("match: {method: 'DEL*'}, cost: body.amount, algorithm: sliding-window, rate: 1/s", 429),
    ("tier: method, tiers: {DELETE: 0/s}, algorithm: sliding-window, rate: 9/s", 400),
    ("match: {method: DELETE}, mode: shadow, algorithm: sliding-window, rate: 0/s", 200),
])
def test_a_method_in_the_body_counts_as_one_in_the_query_does(gateway, nginx, connect, settings, status):
    client = connect(gateway(nginx.url, f"rules: [{{name: r, {settings}}}]"))
    assert ask(client, "POST /", FORM, body="amount=2") == 200
    assert ask(client, "POST /", FORM, body="amount=2&_method=DELETE") == status


def test_a_large_body_streams_and_a_late_method_never_reaches_the_upstream(gateway, upstream, connect):
    server = gateway(upstream.url, rule("match: {method: DELETE, path: /a}", "0/s"), "body_limit: 1KiB")
    for target, start, end, status in [("/a", "_method=DELETE&" + "x" * 2000, "", 429), ("/b", "x", "", 200),
                                       ("/a", "x" * 2000, "&_method=PUT", 200),
                                       ("/a", "x" * 2000, "&_method=DELETE", 400)]:
        client = connect(server).send(f"POST {target} HTTP/1.1\r\nHost: a\r\nContent-Length: 3000\r\n\r\n{start}")
        if status != 429:
            shop = upstream.accept()
            assert shop.head() and shop.file.read(len(start)).decode() == start
            client.send(end.rjust(3000 - len(start), "x"))
            rest = shop.file.read(3000 - len(start))
            assert (len(rest) == 3000 - len(start)) == (status == 200)
            if status == 200:
                shop.answer("", "Connection: close")
        assert client.message().status == status


def test_an_overridden_method_earns_no_exemption_and_no_route(gateway, nginx, connect):
    client = connect(gateway(None, rule("unless: {method: GET}", "0/s"),
                             f"routes: [{{match: {{method: GET}}, upstream: '{nginx.url}'}}]"))
    assert ask(client, "GET /") == 200
    assert ask(client, "GET /", "X-HTTP-Method-Override: POST") == 429
    assert ask(client, "POST /", "X-HTTP-Method-Override: GET") == 404


def test_forward_auth_sees_overridden_methods_and_refuses_a_path_that_it_cannot_resolve(service):
    node = service(rule("match: {method: DELETE, path: '/pay/*'}", "0/s"))
    statuses = [request(node.api, "/v1/auth", headers={"X-Forwarded-Method": "POST", "X-Forwarded-Uri": target}).status
                for target in ["//pay/1", "/pay/1?_method=DELETE", "/pay/1/../../free"]]
    assert statuses == [200, 429, 400]


def test_respelling_a_query_gains_nothing(gateway, nginx, connect):
    client = connect(gateway(nginx.url, rule("match: {query.do: buy}, key: query.item")))
    assert ask(client, "GET /?do=buy&item=42") == 200
    for query in ["a=1;do=buy;item=42", "do=buy&item=42;1", "do[]=buy&item%5B0%5D=42", "do=buy&item=%2B0042.00"]:
        assert ask(client, f"GET /?{query}") == 429, query
    assert ask(client, "GET /?do=buy&item=7&a=1;item=42") == 400
    assert [ask(client, f"GET /?do=buy&item={item}") for item in ["420", "4.2", "-42", "42."]] == [200] * 4


@pytest.mark.parametrize("written", ["1250.5", "1250.50", "'01250.*'"])
def test_an_amount_matches_however_it_is_written(gateway, nginx, connect, written):
    client = connect(gateway(nginx.url, rule(f"match: {{body.amount: {written}}}", "0/s")))
    same = ['"01250.50"'] + ["1250.5", "1250.50", '"1250.50"', "125050e-2"] * ("*" not in written)
    for amount, status in [*[(each, 429) for each in same], ("1250.05", 200), ("12505", 200)]:
        assert ask(client, "POST /", "Content-Type: application/json", body=f'{{"amount": {amount}}}') == status


def test_a_body_field_cannot_move_to_the_query(gateway, nginx, connect):
    client = connect(gateway(nginx.url, rule("match: {body.do: buy}", "0/s")))
    form = "Content-Type: application/x-www-form-urlencoded"
    assert ask(client, "POST /?do=buy") == 400
    assert ask(client, "POST /?do=buy", form, body="a=1") == 400
    assert ask(client, "POST /?a=1;do=buy", form, body="a=1") == 400
    assert ask(client, "POST /?a=1", form, body="do=look") == 200
