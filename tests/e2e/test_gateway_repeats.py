"""`idempotency` in the gateway: on one, and on two that share a Redis."""
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from guard_support import reset
from harness import free_port, wait_for
from room_support import Sale, rule_list, shared_through

CAP = ("name: cap, key: header.x-account, cost: header.x-amount, algorithm: sliding-window, rate: 100/day, "
       "refund: [4xx], idempotency: header.idempotency-key")


@pytest.fixture(params=["local", "redis"])
def bank(request, start_redis, backend, gateway):
    def start(*rules, settings=""):
        if request.param == "local":
            return Sale([gateway(backend.url, rule_list(*rules), settings, workers=2)])
        sections = rule_list(*rules) + shared_through(start_redis().url)
        return Sale([gateway(backend.url, sections, settings) for _ in range(2)])
    return start


def pay(door, key, amount=10, account="ann", body="to=bob", path="/pay", status=200):
    headers = {"X-Account": account, "X-Amount": str(amount), "X-Status": str(status)}
    return door.request(path, "POST", {**headers, "Idempotency-Key": key} if key else headers, body)


def left(door, account="ann"):
    """A cost above the limit charges nothing."""
    return int(pay(door, None, 1000, account).headers["RateLimit"].split(";r=")[1].split(";")[0])


@pytest.mark.threaded
def test_a_repeat_is_charged_once_and_must_match(bank, backend):
    door = bank(CAP)
    assert [pay(door, "a", 60).status for _ in range(3)] == [200] * 3
    assert [body for _, _, body in backend.seen] == [b"to=bob"] * 3
    changed = [pay(door, "a", 30), pay(door, "a", 60, body="to=eve"), pay(door, "a", 60, path="/other")]
    assert [answer.status for answer in changed] == [422] * 3
    assert pay(door, "a", 60, account="bob").status == 200
    assert [pay(door, None).status for _ in range(2)] == [200] * 2
    assert (left(door), left(door, "bob")) == (20, 40)


def test_after_a_refund_or_a_refusal_the_key_is_decided_afresh(bank):
    door = bank(CAP)
    assert [pay(door, "a", 60, status=402).status, pay(door, "a", 60).status] == [402, 200]
    assert [pay(door, "b", 60).status, pay(door, "b", 40).status] == [429, 200]
    assert pay(door, "a", 60, status=402).status == 402  # a repeat was not charged, so it gets nothing back
    assert left(door) == 0


@pytest.mark.threaded
def test_a_repeat_does_not_ride_on_a_request_that_is_then_refunded(bank, backend):
    door = bank(CAP)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(pay, door, "a", path="/hold", status=402)
        wait_for(lambda: backend.seen)
        repeats = [pool.submit(pay, door, "a", path="/hold") for _ in range(3)]
        assert pay(door, "b").status == 200 and len(backend.seen) == 2
        backend.let_go.set()
        assert [answer.result().status for answer in (first, *repeats)] == [402, 200, 200, 200]
    assert left(door) == 80


@pytest.mark.parametrize("first_status, second_status", [(402, 200), (200, 422)])
def test_a_changed_request_waits_to_learn_whether_the_first_keeps_its_key(bank, backend, first_status, second_status):
    door = bank(CAP)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(pay, door, "a", 60, path="/hold", status=first_status)
        wait_for(lambda: backend.seen)
        changed = pool.submit(pay, door, "a", 30)
        assert not wait([changed], timeout=0.2).done
        backend.let_go.set()
        assert [first.result().status, changed.result().status] == [first_status, second_status]


def test_nobody_waits_for_a_first_request_that_hangs(bank, backend):
    door = bank(CAP)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(pay, door, "a", 60, path="/hold")
        wait_for(lambda: backend.seen)
        others = [pool.submit(pay, door, "a", amount, path="/hold") for amount in (60, 30)]
        statuses = [other.result().status for other in others]
        backend.let_go.set()
    assert statuses == [409, 422] and first.result().status == 200 and left(door) == 40


def give_up_on_a_payment(door, backend, connect):
    client = connect(door).send(
        "POST /hold HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Account: ann\r\nX-Amount: 10\r\nIdempotency-Key: a\r\n\r\n")
    wait_for(lambda: backend.seen)
    reset(client)


def test_a_client_that_gave_up_is_not_charged_again(bank, backend, connect):
    door = bank(CAP)
    give_up_on_a_payment(door.gateways[0], backend, connect)
    backend.let_go.set()
    assert pay(door, "a", path="/hold", body="").status == 200 and left(door) == 90


def test_repeats_count_on_other_rules(bank):
    door = bank(CAP, "name: pace, algorithm: token-bucket, rate: 3/h")
    assert [pay(door, "a").status for _ in range(5)] == [200] * 3 + [429] * 2


def test_the_gateways_own_retries_are_repeats(gateway, backend):
    door = gateway(backend.url, rule_list(CAP), "retry: {attempts: 3}")
    backend.script = [503, 503]
    assert door.request("/", "PUT", {"X-Account": "ann", "X-Amount": "10", "Idempotency-Key": "a"}, "x").status == 200
    assert len(backend.seen) == 3 and left(door) == 90


def test_a_body_too_large_to_compare_is_charged_each_time(gateway, backend):
    door = gateway(backend.url, rule_list(CAP), "body_limit: 1KiB")
    assert [pay(door, "a", body="x" * 200_000).status for _ in range(2)] == [200] * 2 and left(door) == 80


def test_two_clients_with_one_key_both_draw_on_a_limit_that_they_share(gateway, backend):
    door = gateway(backend.url, rule_list("name: stock, total: 2, idempotency: header.idempotency-key"))
    answers = [door.request("/", "POST", {"Idempotency-Key": "a", "Authorization": name}) for name in "aabbc"]
    assert [answer.status for answer in answers] == [200] * 4 + [429]


def test_a_key_that_an_upstream_might_not_see_makes_no_repeat(gateway, backend):
    door = gateway(backend.url, rule_list("name: a, match: {path: /a}, total: 1, idempotency: header.idempotency-key",
                                          "name: b, match: {path: /b}, total: 1, idempotency: query.id"))
    assert door.statuses(2, "/a", headers={"Idempotency-Key": "k"}) + door.statuses(2, "/b?id=k") == [200] * 4
    assert door.request("/a", headers={"Idempotency_Key": "k"}).status == 429
    assert [door.request(f"/b?{query}").status for query in ("a=1;id=k", "id[]=k", "ID=k")] == [429] * 3


def test_the_key_can_be_a_field_of_the_body(gateway, backend):
    door = gateway(backend.url, rule_list("name: r, algorithm: token-bucket, rate: 1/h, idempotency: body.id"))
    as_json = {"Content-Type": "application/json"}
    assert [door.request("/", "POST", as_json, f'{{"id": {n}}}').status for n in (1, 1, 2)] == [200, 200, 429]


def test_a_key_that_cannot_be_checked_is_not_charged(gateway, backend):
    door = gateway(backend.url, f"redis: {{url: 'redis://127.0.0.1:{free_port()}'}}\n" + rule_list(CAP))
    assert pay(door, "a").status == 503 and not backend.seen


def test_a_key_is_remembered_across_a_stop_that_cuts_its_request_short(serve, backend, connect, tmp_path):
    rules = (f'gateway: {{listen: "127.0.0.1:{free_port()}", upstream: "{backend.url}", timeouts: {{drain: 100ms}}}}\n'
             f"state_file: {tmp_path}/state\n" + rule_list(CAP))
    door = serve(rules)
    give_up_on_a_payment(door, backend, connect)
    assert pay(door, "b").status == 200
    door.stop()
    backend.let_go.set()
    door = serve(rules)
    assert [pay(door, "a", path="/hold", body="").status, pay(door, "b").status, left(door)] == [200, 200, 80]
