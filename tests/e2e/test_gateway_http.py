"""The gateway as a proxy: what reaches the upstream, and what comes back."""
import os
import random
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, wait_for
from wire import get

POST = "POST / HTTP/1.1\r\nHost: shop.example\r\n"
CHUNKED = POST + "Transfer-Encoding: chunked\r\n\r\n"


def curl(*arguments):
    return subprocess.run(["curl", "-sS", "--noproxy", "*", *arguments], capture_output=True, check=True,
                          timeout=PATIENCE).stdout


@pytest.mark.parametrize("framing", [[], ["-H", "Transfer-Encoding: chunked"]], ids=["sized", "chunked"])
def test_curl_uploads_and_downloads_a_large_file_through_to_nginx(gateway, nginx, tmp_path, framing):
    server = gateway(nginx.url)
    content = os.urandom(8 << 20)
    (tmp_path / "upload").write_bytes(content)
    curl("--fail", "-T", tmp_path / "upload", *framing, f"{server.url}/files/copy")
    assert (nginx.root / "copy").read_bytes() == content
    assert curl(f"{server.url}/files/copy") == content


def test_head_and_not_modified_have_no_body_and_keep_the_connection(gateway, nginx, connect):
    (nginx.root / "page").write_text("hello")
    client = connect(gateway(nginx.url))
    head = client.send("HEAD /files/page HTTP/1.1\r\nHost: a\r\n\r\n").head()
    assert (head.status, head.headers["Content-Length"]) == (200, "5")
    assert client.get("/files/page", f"If-None-Match: {head.headers['ETag']}").head().status == 304
    assert client.get("/files/page").message().body == b"hello"


def test_clients_share_one_upstream_connection(gateway, nginx):
    assert gateway(nginx.url).statuses(10) == [200] * 10
    assert len({connection for _, connection, _, _ in nginx.seen(10)}) == 1


def test_headers_for_one_hop_are_not_passed_on(gateway, upstream, connect):
    client = connect(gateway(upstream.url))
    client.get("/a%20b?c=d", "Connection: keep-alive, X-Secret", "X-Secret: 1", "Keep-Alive: 5", "TE: trailers",
               "Proxy-Authorization: Basic eDp5", "Upgrade: h2c", "HTTP2-Settings: AA", "Cookie: a=1", "Cookie: b=2")
    shop = upstream.accept()
    seen = shop.head()
    assert seen.line == "GET /a%20b?c=d HTTP/1.1"
    assert seen.headers.items() == [
        ("Host", "shop.example"), ("Cookie", "a=1"), ("Cookie", "b=2"), ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-Proto", "http"), ("X-Forwarded-Host", "shop.example")]
    shop.answer("hi", "Connection: X-Inner", "X-Inner: 1", "Keep-Alive: timeout=5", "Set-Cookie: a", "Set-Cookie: b")
    assert client.message().headers.keys() == ["Set-Cookie", "Set-Cookie", "Date", "Content-Length"]


CLAIMS = ["X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https", "X-Forwarded-Host: other.example",
          "X-Forwarded-Port: 443", "X_Forwarded_For: 192.0.2.66"]


@pytest.mark.parametrize("settings, expected", [
    ("", {"X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "http", "X-Forwarded-Host": "shop.example"}),
    ("trusted_proxies: [127.0.0.1]", {"X-Forwarded-For": "192.0.2.1, 127.0.0.1", "X-Forwarded-Proto": "https",
                                      "X-Forwarded-Host": "other.example", "X-Forwarded-Port": "443"}),
], ids=["stranger", "trusted"])
def test_only_a_trusted_proxy_speaks_for_its_client(gateway, upstream, connect, settings, expected):
    connect(gateway(upstream.url, settings=settings)).get("/", *CLAIMS)
    assert sorted(upstream.accept().head().headers.items()) == sorted({"Host": "shop.example", **expected}.items())


def test_a_whole_url_as_the_target_overrides_the_host(gateway, upstream, connect):
    connect(gateway(upstream.url)).get("http://real.example:81/a?b")
    seen = upstream.accept().head()
    assert (seen.target, seen.headers.get_all("Host")) == ("/a?b", ["real.example:81"])


def test_a_request_sent_byte_by_byte_is_framed_afresh(gateway, upstream, connect):
    client = connect(gateway(upstream.url))
    for byte in "\r\n" + CHUNKED + "5;note=1\r\nhello\r\n00B\r\n, the world\r\n0\r\nX-Trailer: 1\r\n\r\n":
        client.send(byte)
        time.sleep(0.001)
    shop = upstream.accept()
    assert shop.message().body == b"hello, the world"
    hints = "HTTP/1.1 103 Early Hints\r\n\r\n"
    for byte in hints + "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n":
        shop.send(byte)
        time.sleep(0.001)
    assert client.message().body == b"ok"
    client.get("/next")
    assert shop.head().target == "/next"


def test_pipelined_reads_run_side_by_side_and_are_answered_in_order(gateway, upstream, connect):
    client = connect(gateway(upstream.url)).send(get("/1") + get("/2") + get("/3"))
    shops = {(shop := upstream.accept()).head().target: shop for _ in range(3)}
    for target in ("/3", "/2", "/1"):
        shops[target].answer(target)
    assert [client.message().body for _ in range(3)] == [b"/1", b"/2", b"/3"]


def test_a_long_pipeline_is_answered_to_its_end(gateway, nginx, connect):
    client = connect(gateway(nginx.url)).send("".join(get(f"/{number}", "X: " + "a" * 200) for number in range(600)))
    client.socket.shutdown(socket.SHUT_WR)
    assert client.rest().count(b"200 OK") == 600
    assert sorted(int(target[1:]) for _, _, _, target in nginx.seen(600)) == list(range(600))


def test_a_pipelined_write_waits_for_its_turn(gateway, upstream, connect):
    client = connect(gateway(upstream.url)).send(get("/1") + POST + "Content-Length: 2\r\n\r\nhi" + get("/3"))
    shop = upstream.accept()
    for target, body in [("/1", b""), ("/", b"hi"), ("/3", b"")]:
        seen = shop.message()
        assert (seen.target, seen.body, upstream.has_caller()) == (target, body, False)
        shop.answer(target)
        assert client.message().body == target.encode()


def test_continue_is_sent_once_the_body_is_wanted(gateway, upstream, connect):
    client = connect(gateway(upstream.url)).send(POST + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
    assert client.head().status == 100
    client.send("hi")
    seen = upstream.accept().message()
    assert (seen.body, seen.headers["Expect"]) == (b"hi", None)


def test_a_response_that_ends_with_its_connection_is_chunked_for_the_client(gateway, upstream, connect):
    client = connect(gateway(upstream.url)).get()
    shop = upstream.accept()
    shop.head()
    shop.send("HTTP/1.0 200 OK\r\n\r\nall of it").close()
    answer = client.message()
    assert (answer.body, answer.headers["Connection"]) == (b"all of it", None)


def test_an_http_1_0_client_gets_no_chunks(gateway, upstream, connect):
    client = connect(gateway(upstream.url)).send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    shop = upstream.accept()
    assert shop.head().headers["Host"] == f"127.0.0.1:{upstream.port}"
    assert shop.answer("1") and client.message().headers["Connection"] == "keep-alive"
    client.send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
    shop.head()
    shop.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n")
    assert (client.head().headers["Connection"], client.rest()) == ("close", b"ok")


def test_a_client_that_has_finished_sending_still_gets_its_answers(gateway, nginx, connect):
    client = connect(gateway(nginx.url)).send(get() + POST + "Content-Length: 2\r\n\r\nhi")
    client.socket.shutdown(socket.SHUT_WR)
    assert [client.message().status, client.message().status, client.rest()] == [200, 200, b""]


def test_an_early_answer_reaches_a_client_that_is_still_sending(gateway, upstream, connect):
    client = connect(gateway(upstream.url)).send(POST + "Content-Length: 10000000\r\n\r\nstart")
    shop = upstream.accept()
    shop.head()
    shop.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n").close()
    answer = client.send(bytes(100_000)).message()
    assert (answer.status, answer.headers["Connection"]) == (413, "close")


def fill(wire, most):
    """Sends until nothing more is taken. Returns how much was."""
    wire.socket.settimeout(0.3)
    sent = 0
    with pytest.raises(TimeoutError):
        while sent < most:
            sent += wire.socket.send(bytes(1 << 16))
    wire.socket.settimeout(PATIENCE)
    return sent


def test_a_reader_that_stalls_holds_back_the_writer_in_both_directions(gateway, upstream, connect):
    size = 200 << 20
    client = connect(gateway(upstream.url)).send(POST + f"Content-Length: {size}\r\n\r\n")
    shop = upstream.accept()
    shop.head()
    sent = fill(client, size)
    assert shop.file.read(sent) == bytes(sent)
    shop.send(f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n")
    sent = fill(shop, size)
    assert client.head().status == 200 and client.file.read(sent) == bytes(sent)


def test_large_and_small_chunks_reach_a_slow_reader_whole(gateway, upstream, connect):
    pieces = [bytes([number % 251]) * size for number in range(400) for size in (40_000, 3)]
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    client = connect(gateway(upstream.url)).send(CHUNKED)
    shop = upstream.accept()
    for writer, reader, start in [(client, shop, b""),
                                  (shop, client, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")]:
        with ThreadPoolExecutor() as pool:
            pool.submit(writer.send, start + chunks)
            time.sleep(0.1)  # for the buffers to fill
            assert reader.message().body == b"".join(pieces)


def test_a_client_that_pipelines_without_reading_is_held_back(gateway, upstream, connect):
    client = connect(gateway(upstream.url, "rules: [{name: shut, algorithm: fixed-window, rate: 0/s}]"))
    client.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(5000):
            client.send(get() * 1000)


AMBIGUOUS = {
    "both lengths": POST + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "both lengths, coding first": POST + "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    "empty coding beside a length": POST + "Transfer-Encoding:\r\nContent-Length: 2\r\n\r\nhi",
    "two lengths": POST + "Content-Length: 2\r\nContent-Length: 3\r\n\r\nhi",
    "a list of lengths": POST + "Content-Length: 2, 2\r\n\r\nhi",
    "a length with a space in it": POST + "Content-Length: 1 2\r\n\r\nhi",
    "signed length": POST + "Content-Length: +2\r\n\r\nhi",
    "empty length": POST + "Content-Length:\r\n\r\n",
    "length past 63 bits": POST + "Content-Length: 18446744073709551615\r\n\r\n",
    "another coding": POST + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    "misspelt coding": POST + "Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
    "two codings": POST + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "chunks in HTTP/1.0": "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "bare CR in a header": POST + "X: a\rXTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "bare CR in an empty header": POST + "X:\rXTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "space before the colon": POST + "Content-Length : 2\r\n\r\nhi",
    "folded header": POST + "X: a\r\n b: c\r\n\r\n",
    "folded empty header": POST + "X:\r\n\tb\r\n\r\n",
    "space before the first header": "GET / HTTP/1.1\r\n Host: a\r\n\r\n",
    "bare LF after the request line": "GET / HTTP/1.1\nHost: a\r\n\r\n",
    "bare LF after a header": POST + "X: a\nY: b\r\n\r\n",
    "bare LF after an empty header": POST + "X:\nY: b\r\n\r\n",
    "bare LF after the headers": POST + "\n",
    "NUL in a header": POST + "X: a\0b\r\n\r\n",
    "two bytes after chunk data": CHUNKED + "2\r\nhiXX0\r\n\r\n",
    "bare LF after a chunk size": CHUNKED + "2\nhi\r\n0\r\n\r\n",
    "bare LF in a chunk extension": CHUNKED + "2;a=\"\n\"\r\nhi\r\n0\r\n\r\n",
    "bare LF after the last chunk": CHUNKED + "0\r\n\n",
    "chunk size past 64 bits": CHUNKED + "10000000000000002\r\nhi\r\n0\r\n\r\n",
    "HTTP/0.9": "GET /\r\n\r\n",
    "HTTP/2.0": "GET / HTTP/2.0\r\nHost: a\r\n\r\n",
    "the HTTP/2 preface": "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "RTSP": "GET / RTSP/1.0\r\nHost: a\r\n\r\n",
    "an unknown method": "QUERY / HTTP/1.1\r\nHost: a\r\n\r\n",
    "no host": "GET / HTTP/1.1\r\n\r\n",
    "two hosts": get("/", "Host: b"),
    "a path in the host": "GET / HTTP/1.1\r\nHost: a/b\r\n\r\n",
    "a user in the URL": get("http://user@host/"),
    "a fragment": get("/a#/../b"),
    "a star for a path": get("*"),
    "two spaces in the request line": "GET  / HTTP/1.1\r\nHost: a\r\n\r\n",
    "a TLS handshake": "\x16\x03\x01\x02\x00\x01\x00",
}
REFUSED = {
    **{name: (text, 400) for name, text in AMBIGUOUS.items()},
    "CONNECT": ("CONNECT shop.example:443 HTTP/1.1\r\nHost: shop.example\r\n\r\n", 501),
    "a long target": (get("/" + "a" * 70_000), 414),
    "a long header": (get("/", "X: " + "a" * 70_000), 431),
    "many headers": (get("/", *["X: a"] * 300), 431),
}


def test_ambiguous_requests_are_refused_and_nothing_after_them_is_read(gateway, upstream, connect):
    server = gateway(upstream.url)
    for name, (text, status) in REFUSED.items():
        client = connect(server).send(text + get("/smuggled"))
        answer = client.message()
        assert (answer.status, answer.headers["Connection"], client.rest()) == (status, "close", b""), name
        assert not upstream.has_caller(), name


@pytest.mark.parametrize("rules", ["", "rules: [{name: r, match: {method: PUT}, algorithm: token-bucket, rate: 1/s}]"],
                         ids=["streamed", "held"])
def test_trailers_are_passed_on_both_ways(gateway, upstream, connect, rules):
    client = connect(gateway(upstream.url, rules))
    client.send(CHUNKED + "2\r\nhi\r\n0\r\nContent-Digest: a\r\nKeep-Alive: 5\r\nX-Sum:1\r\n\r\n")
    shop = upstream.accept()
    assert (shop.message().body, shop.trailers) == (b"hi", [("Content-Digest", "a"), ("X-Sum", "1")])
    for body in ["2\r\nok\r\n", ""]:
        shop.send(f"HTTP/1.1 200 OK\r\nTrailer: Grpc-Status\r\nTransfer-Encoding: chunked\r\n\r\n{body}0\r\n"
                  "Grpc-Status: 13\r\nConnection: x\r\n\r\n")
        assert (client.message().headers["Trailer"], client.trailers) == ("Grpc-Status", [("Grpc-Status", "13")])
        client.get()
        shop.head()


def test_a_response_that_was_held_for_a_retry_keeps_its_trailers(gateway, upstream, connect):
    rules = "rules: [{name: r, algorithm: token-bucket, rate: 1/h}]"
    client = connect(gateway(upstream.url, rules, "retry: {backoff: 1ms}")).get()
    shop = upstream.accept()
    shop.head()
    shop.send("HTTP/1.1 503 Busy\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Why: load\r\n\r\n")
    assert (client.message().body, client.trailers) == (b"a", [("X-Why", "load")])


def test_no_trailer_gets_past_a_rule(gateway, upstream, connect):
    server = gateway(upstream.url, """
        rules: [{name: r, match: {method: POST}, key: header.x-user, algorithm: token-bucket, rate: 99/h}]""")
    for name in ["x_user", "X-HTTP-Method-Override", "X-Forwarded-For", "Authorization", "Cookie", "Host"]:
        client = connect(server).send(CHUNKED + "2\r\nhi\r\n")
        shop = upstream.accept()
        assert shop.head() and shop.chunk() == b"hi"
        assert client.send(f"0\r\n{name}: DELETE\r\n\r\n").message().status == 400
        assert shop.rest() == b""


def test_endless_trailers_are_cut_off(gateway, upstream, connect):
    assert connect(gateway(upstream.url)).send(CHUNKED + "0\r\n" + "X: y\r\n" * 20_000).message().status == 400


def test_a_body_that_breaks_midway_never_looks_complete_to_the_upstream(gateway, upstream, connect):
    client = connect(gateway(upstream.url)).send(CHUNKED + "2\r\nhi\r\n")
    shop = upstream.accept()
    assert shop.head() and shop.chunk() == b"hi"
    assert client.send("zz\r\n").message().status == 400
    assert shop.rest() == b""


def test_requests_before_a_bad_one_are_still_answered(gateway, nginx, connect):
    client = connect(gateway(nginx.url)).send(get() + "nonsense\r\n\r\n")
    assert [client.message().status, client.message().status] == [200, 400]


@pytest.mark.threaded
def test_clients_that_vanish_at_any_point_leave_nothing_behind(gateway, nginx, connect):
    (nginx.root / "large").write_bytes(bytes(300_000))
    server = gateway(nginx.url, """
        rules:
          - {name: paced, match: {path: /wait}, algorithm: leaky-bucket, rate: 500/s, capacity: 20}
          - {name: read, match: {path: /form}, key: [body.a], algorithm: token-bucket, rate: 100/s}
        """, workers=2)
    form = "POST /form HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{\"a\":\"b\"}"
    pieces = [get(), get("/wait"), get("/files/large"), form, CHUNKED + "2\r\nhi\r\n0\r\n\r\n", CHUNKED + "zz", "?",
              get("/", "Connection: upgrade", "Upgrade: websocket"), POST + "Content-Length: 5\r\n\r\nhello"]

    def sockets():
        return len(os.listdir(f"/proc/{server.process.pid}/fd"))

    before = sockets()
    dice = random.Random(1)
    for _ in range(600):
        text = "".join(dice.choices(pieces, k=dice.randint(1, 6)))
        client = connect(server).send(text[:dice.choice([len(text), dice.randint(1, len(text))])])
        time.sleep(dice.choice([0, 0, 0.001]))
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", dice.randint(0, 1), 0))
        client.close()
    assert server.request().status == 200
    wait_for(lambda: sockets() <= before, "every connection to close")


def test_slow_clients_are_timed_out(gateway, upstream, connect):
    server = gateway(upstream.url, settings="timeouts: {client: 300ms, idle: 300ms}")
    silent = connect(server)
    stalled_body = connect(server).send(POST + "Content-Length: 5\r\n\r\nhi")
    dripping = connect(server).send("GET / HTTP/1.1\r\nX: ")
    for _ in range(12):  # progress does not extend the time for a head
        dripping.send("a")
        time.sleep(0.05)
    assert dripping.send("\r\nHost: a\r\n\r\n").message().status == 408
    assert stalled_body.message().status == 408
    assert silent.rest() == b""


def test_an_idle_connection_is_closed(gateway, nginx, connect):
    client = connect(gateway(nginx.url, settings="timeouts: {idle: 100ms}")).get()
    assert (client.message().status, client.rest()) == (200, b"")


def test_a_client_that_stops_reading_is_dropped_with_its_upstream(gateway, upstream, connect):
    connect(gateway(upstream.url, settings="timeouts: {client: 200ms}")).get()
    shop = upstream.accept().send("HTTP/1.1 200 OK\r\n\r\n")
    with pytest.raises(ConnectionError):
        for _ in range(200):
            shop.send(bytes(1 << 20))
