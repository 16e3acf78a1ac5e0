"""Forward auth, by itself and behind the proxies of examples/proxies."""
import http.client
import re
import shutil
import time

import jwt
import pytest

from example_support import EXAMPLES, Example
from harness import PATIENCE, Response, program, request, wait_for

BY_IP = "rules: [{name: limit, key: [ip], algorithm: token-bucket, rate: 1/h, capacity: 2}]"
needs_traefik = pytest.mark.skipif(not shutil.which("traefik"),
                                   reason="traefik is not on the PATH, and Debian does not have it")


def ask(node, path="/v1/auth", **headers):
    return request(node.api, path, headers={name.replace("_", "-"): value for name, value in headers.items()})


def from_address(address, port, method, path, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE, source_address=(address, 0))
    try:
        connection.request(method, path, "a body" if method == "POST" else None, headers or {})
        return Response(connection.getresponse())
    finally:
        connection.close()


RELAYING_PROXIES = ["nginx-rooms", "caddy", pytest.param("traefik", marks=needs_traefik)]


@pytest.fixture
def proxy(request, start_nginx, serve, tmp_path):
    nginx = start_nginx('location /checkout { return 200 "$request_method $content_length $http_penstock_visitor"; }')
    node = serve((EXAMPLES / "proxies" / "rules.yaml").read_text().replace(":8081", ":0"))
    with Example(tmp_path, EXAMPLES / "proxies", 8080, {8081: node.port, 3000: nginx.port}) as example:
        paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (example.folder / "main.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log off; {paths} include {request.param}.conf; }}""")
        commands = {"caddy": ["caddy", "run", "--config", "Caddyfile"],
                    "traefik": ["traefik", "--configFile=traefik.yaml"]}
        example.start(*commands.get(request.param,
                                    [program("nginx"), "-p", example.folder, "-e", "stderr", "-c", "main.conf"]))
        wait_for(lambda: from_address("127.0.0.1", example.port, "GET", "/").status == 200, "the proxy's routes")
        yield example.port


@pytest.mark.parametrize("proxy", ["nginx", *RELAYING_PROXIES], indirect=True)
def test_behind_a_proxy_a_client_sees_429_cannot_choose_who_it_is_and_is_paced(proxy):
    def log_in(address, lie, path="/login"):
        return from_address(address, proxy, "POST", path, {
            "X-Forwarded-For": lie, "X-Real-IP": lie, "Forwarded": f"for={lie}", "X-Forwarded-Uri": "/",
            "X-Forwarded-Method": "GET", "Connection": "X-Forwarded-For, X-Forwarded-Uri"})
    answers = [log_in("127.0.0.2", f"192.0.2.{n}", path)
               for n, path in enumerate(["/login", "/login?x=1", "/%6cogin", "/login", "/Login/"])]
    assert [answer.status for answer in answers] == [200, 200, 200, 429, 429]
    assert answers[0].body == b"ok\n" and 0 < int(answers[3].headers["Retry-After"]) <= 60
    assert log_in("127.0.0.3", "127.0.0.2").status == 200

    started = time.monotonic()
    assert [request(proxy, "/export").status for _ in range(3)] == [200] * 3
    assert time.monotonic() - started >= 0.5


@pytest.mark.parametrize("proxy", RELAYING_PROXIES, indirect=True)
def test_behind_a_proxy_a_visitor_waits_gets_a_pass_and_is_named_to_the_application(proxy):
    def visit(path, method="GET", after=None):
        cookie = {"Cookie": after.headers["Set-Cookie"].split(";")[0]} if after else {}
        return from_address("127.0.0.1", proxy, method, path,
                            {"Accept": "text/html", "Accept-Language": "zh", "Penstock-Visitor": "sale=boss", **cookie})
    stranger = visit("/checkout")
    assert stranger.status == 403 and b'href="/sale"' in stranger.body
    assert visit("/sale", "POST").status == 200
    waiting = visit("/sale", "POST")
    assert waiting.status == 429 and "您正在排队" in waiting.body.decode() and b"waiting resent" in waiting.body
    wait_for(lambda: visit("/sale?penstock-poll=page", after=waiting).headers["Penstock-Room"].startswith("turn"))
    admitted = visit("/sale", after=waiting)
    assert admitted.status == 200 and admitted.headers["Set-Cookie"].startswith("penstock-pass-sale=")
    assert re.fullmatch(rb"POST 6 sale=\w{16}", visit("/checkout", "POST", admitted).body)
    plain = visit("/checkout-help")
    assert plain.body == b"GET  " and not {"Set-Cookie", "Penstock-Pass", "Cache-Control"} & set(plain.headers)


def test_behind_ingress_nginx_a_client_cannot_describe_another_request(service, start_nginx):
    node = service("""rules: [{name: login, match: {method: POST, host: shop.example, path: /login},
                               algorithm: sliding-window, rate: 2/h}]""")
    ingress = start_nginx(f"""
        location /login {{ auth_request /auth; auth_request_set $real $upstream_http_x_penstock_status;
                           add_header Real-Status $real always; proxy_pass http://127.0.0.1:$server_port/; }}
        location = /auth {{ internal; proxy_pass http://127.0.0.1:{node.api}/v1/auth/nginx;
                            proxy_pass_request_body off; proxy_set_header Content-Length "";
                            proxy_set_header X-Original-URL $scheme://$http_host$request_uri;
                            proxy_set_header X-Original-Method $request_method;
                            proxy_set_header X-Forwarded-For $remote_addr; }}""")

    def log_in(**lies):
        headers = {"Host": "shop.example:80", **{f"X-Forwarded-{name}": lie for name, lie in lies.items()}}
        answer = request(ingress.port, "/login", "POST", headers, "a body")
        return int(answer.headers["Real-Status"] or answer.status)
    assert [log_in(), log_in(Uri="/login", Method="POST", Host="Shop.example"), log_in()] == [200, 200, 429]
    assert [log_in(Uri="/", Method="GET"), log_in(Uri="/"), log_in(Method="GET"), log_in(Host="other")] == [400] * 4


def test_the_client_is_the_last_address_that_is_no_trusted_proxy(service):
    node = service(BY_IP, api="trusted_proxies: [10.0.0.0/8]")
    chains = ["192.0.2.1", "192.0.2.9, 192.0.2.1", "192.0.2.1, 10.0.0.7", "192.0.2.1, 192.0.2.2"]
    assert [ask(node, X_Forwarded_For=chain).status for chain in chains] == [200, 200, 429, 200]
    assert "trusted proxy" not in node.server.log()


def test_a_refusal_is_the_rules_own_but_never_a_2xx(service):
    node = service("""
        rules:
          - {name: a, match: {host: a.example}, algorithm: fixed-window, rate: 0/s, on_refuse: {status: 503, body: No}}
          - {name: b, match: {host: b.example}, algorithm: fixed-window, rate: 0/s, on_refuse: {status: 200, body: Hi}}
        """)
    own = ask(node, X_Forwarded_Host="a.example")
    assert (own.status, own.body) == (503, b"No")
    assert ask(node, X_Forwarded_Host="b.example").status == 429
    for_nginx = ask(node, "/v1/auth/nginx", X_Forwarded_Host="a.example")
    assert (for_nginx.status, for_nginx.headers["X-Penstock-Status"]) == (403, "503")


@pytest.mark.parametrize("settings, status, cause", [
    ("match: {path: /a}, algorithm: fixed-window, rate: 1/s", 400, "X-Forwarded-Uri"),
    ("match: {method: POST}, algorithm: fixed-window, rate: 1/s", 400, "X-Forwarded-Method"),
    ("match: {body.item: x}, algorithm: fixed-window, rate: 1/s", 501, "body"),
    ("key: [jwt.sub], algorithm: fixed-window, rate: 1/s", 501, "jwt section"),
    ("concurrency: 5", 501, "concurrency"),
])
def test_a_rule_that_cannot_be_kept_lets_nothing_through(service, settings, status, cause):
    answer = ask(service(f"rules: [{{name: limit, {settings}}}]"))
    assert answer.status == status and cause in answer.json()["detail"]


def test_the_clients_token_is_verified_and_is_not_the_apis(service):
    secret = "s" * 32
    node = service(f"jwt: {{secret: {secret}}}\n" + BY_IP.replace("[ip]", "[jwt.sub]"), "token: own")

    def as_user(name, key=secret):
        token = jwt.encode({"sub": name, "exp": int(time.time()) + 600}, key)
        return ask(node, Authorization=f"Bearer {token}", X_Penstock_Token="own").status
    assert [as_user("a"), as_user("a"), as_user("a"), as_user("b"), as_user("c", "x" * 32)] == [200, 200, 429, 200, 401]
    assert ask(node, Authorization="Bearer own").status == 401


def test_the_older_headers_can_be_switched_on(nginx, gateway, service):
    def limit_fields(answer):
        return {name: value for name, value in answer.headers.items() if "RateLimit" in name}
    assert set(limit_fields(ask(service(BY_IP)))) == {"RateLimit", "RateLimit-Policy"}
    assert limit_fields(ask(service(BY_IP, api="limit_headers: x-ratelimit"))) == {
        "X-RateLimit-Limit": "2", "X-RateLimit-Remaining": "1", "X-RateLimit-Reset": "3600"}
    front = gateway(nginx.url, "rules: [{name: a, algorithm: token-bucket, rate: 2/s, capacity: 900, cost: 500}]",
                    "limit_headers: [spring]")
    admitted, refused = front.request(), front.request()
    assert limit_fields(admitted) == {"X-RateLimit-Remaining": "400", "X-RateLimit-Replenish-Rate": "2",
                                      "X-RateLimit-Burst-Capacity": "900", "X-RateLimit-Requested-Tokens": "500"}
    assert refused.status == 429 and set(limit_fields(refused)) == set(limit_fields(admitted))
