"""The gateway's retries."""
import email.utils
import time

import pytest

from guard_support import one_rule, running_backend
from harness import free_port, wait_for
from wire import Upstream

QUICK = "retry: {attempts: 3, backoff: 1ms}"


def test_nothing_is_retried_unless_asked_for(gateway, backend):
    backend.script = [503]
    assert gateway(backend.url).request().status == 503


def test_an_idempotent_request_is_sent_again_with_its_body(gateway, backend):
    backend.script = [503, 502]
    body = bytes(range(256)) * 200
    assert gateway(backend.url, settings=QUICK).request("/a", "PUT", body=body).status == 200
    assert [seen[1:] for seen in backend.seen] == [("/a", body)] * 3


@pytest.mark.parametrize("method, size, status", [("POST", 1, 503), ("PUT", 100_000, 503), ("GET", 0, 500)])
def test_what_is_unsafe_or_too_large_or_no_use_is_not(gateway, backend, method, size, status):
    backend.script = [status]
    assert gateway(backend.url, settings=QUICK).request("/", method, body=b"x" * size).status == status
    assert len(backend.seen) == 1


def test_a_post_that_was_never_sent_is_retried_and_charged_once(gateway, connect):
    port = free_port()
    server = gateway(f"http://127.0.0.1:{port}", one_rule("algorithm: sliding-window, rate: 1/1h"),
                     "retry: {attempts: 10, backoff: 100ms, deadline: 30s}")
    client = connect(server).send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nab")
    wait_for(lambda: "cannot connect" in server.log())
    late = Upstream(port)
    client.send("cd")
    call = late.accept()
    assert call.message().body == b"abcd"
    call.answer()
    assert client.message().status == 200
    late.close()


def test_the_last_failure_reaches_the_client_whole(gateway, backend):
    backend.status, backend.headers = 503, {"X-Why": "tired"}
    answer = gateway(backend.url, settings=QUICK).request()
    assert (answer.status, answer.headers["X-Why"], answer.body) == (503, "tired", backend.body)
    assert len(backend.seen) == 3


def test_a_failure_too_long_to_hold_is_passed_on(gateway, upstream, connect):
    client = connect(gateway(upstream.url, settings=QUICK)).get()
    call = upstream.accept()
    call.head()
    call.send("HTTP/1.1 503 No\r\nTransfer-Encoding: chunked\r\n\r\n" + f"8000\r\n{'x' * 0x8000}\r\n" * 3 + "0\r\n\r\n")
    answer = client.message()
    assert (answer.status, answer.body) == (503, b"x" * 0x18000)


@pytest.mark.parametrize("guard", ["algorithm: sliding-window, rate: 2/1h", "breaker: {failure_count: 2}"])
def test_retries_stop_at_a_rule(gateway, backend, guard):
    backend.status = 503
    answer = gateway(backend.url, one_rule(guard), "retry: {attempts: 9, backoff: 1ms}").request()
    assert (answer.status, answer.body, len(backend.seen)) == (503, backend.body, 2)


def test_the_budget_keeps_an_outage_from_multiplying(gateway, backend):
    backend.status = 503
    server = gateway(backend.url, settings="retry: {attempts: 5, backoff: 1ms, budget: 10%}", workers=2)
    assert server.statuses(100) == [503] * 100
    assert 119 <= len(backend.seen) <= 120


def test_retry_after_is_honoured_or_ends_the_retries(gateway, backend):
    server = gateway(backend.url, settings=QUICK)
    backend.script, backend.headers = [503], {"Retry-After": "1"}
    assert server.request().status == 200
    assert backend.seen[1][0] - backend.seen[0][0] >= 1
    for too_late in ["60", "9" * 30, email.utils.formatdate(time.time() + 90, usegmt=True)]:
        backend.script, backend.headers = [503], {"Retry-After": too_late}
        assert server.request().headers["Retry-After"] == too_late
    assert len(backend.seen) == 5


def test_another_upstream_is_preferred_and_one_that_keeps_failing_is_set_aside(gateway, backend):
    with running_backend() as sick:
        sick.status = 503
        server = gateway(f"[{sick.url}, {backend.url}]", settings="retry: {attempts: 2, backoff: 1ms}")
        assert server.statuses(30) == [200] * 30
        assert 5 <= len(sick.seen) <= 7
        assert f"{sick.url} keeps failing" in server.log()
