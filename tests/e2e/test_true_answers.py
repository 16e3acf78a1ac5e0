"""What the gateway says and charges when it is not the client's doing that went wrong."""
import pytest

from guard_support import one_rule
from harness import free_port, wait_for
from operate_support import rule

REFUNDED = one_rule("algorithm: sliding-window, rate: 1/h, refund: [5xx]")


def test_a_request_that_is_sent_again_on_a_new_connection_is_charged_once(gateway, upstream, connect):
    client = connect(gateway(upstream.url, one_rule("algorithm: sliding-window, rate: 4/h")))
    shop, statuses = None, []
    for _ in range(4):
        client.get()
        if shop:
            shop.message()
            shop.close()
        shop = upstream.accept()
        shop.message()
        shop.answer()
        statuses.append(client.message().status)
    assert statuses + [client.get().message().status] == [200, 200, 200, 200, 429]


@pytest.mark.parametrize("answer, status, next_status", [
    (None, 504, 429),
    ("", 502, 429),
    ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", 200, 429),
    ("HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n", 504, 504),
])
def test_only_the_upstreams_own_status_earns_a_refund(gateway, upstream, connect, answer, status, next_status):
    server = gateway(upstream.url, REFUNDED, settings="timeouts: {upstream: 300ms}")
    client = connect(server).send("POST /transfer HTTP/1.1\r\nHost: bank.example\r\nContent-Length: 0\r\n\r\n")
    bank = upstream.accept()
    bank.message()
    if answer is not None:
        bank.send(answer).close()
    assert client.message().status == status
    assert server.request("/transfer").status == next_status


def test_a_request_that_was_never_sent_is_refunded(gateway):
    assert gateway(f"http://127.0.0.1:{free_port()}", REFUNDED).statuses(3, "/transfer", "POST") == [502] * 3


@pytest.mark.alone
def test_a_stall_of_redis_does_not_say_sold_out(one_redis, node):
    server = node(rule(rate="3/day", key=(), on_refuse={"status": 410, "body": "Sold out"}),
                  redis={"url": one_redis.url})
    assert server.request("/limit").status == 200
    with one_redis.frozen():
        stalled = server.request("/limit")
    assert stalled.status == 503 and b"Sold out" not in stalled.body and stalled.headers["Retry-After"]
    wait_for(lambda: server.request("/limit").body == b"Sold out")
