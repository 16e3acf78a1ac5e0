"""Passes, and lines that close with their stock: on one gateway, and across a fleet whose Redis fails."""
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_port, wait_for
from redis_servers import Cluster, on_both
from room_support import Sale, Visitor, let_in, rule_list, shared_through

ENDS = 'location /cart/done { add_header Penstock-Pass end; return 200 "ok"; }'
STOCK = "name: stock, match: {path: /cart/buy}, total: 1"


@pytest.fixture
def nginx(start_nginx):
    return start_nginx(ENDS)


def room(settings, rate="100/s"):
    return (f"name: sale, match: {{path: /}}, algorithm: token-bucket, rate: {rate}, "
            f"on_refuse: {{waiting_room: {{pass: 1min, protects: {{path: '/cart/*'}}, {settings}}}}}")


def enter(door):
    """Returns a new visitor's pass."""
    visitor, = let_in(door, [Visitor()])
    return visitor.response.headers["Penstock-Pass"]


def status(door, held, path="/cart/view"):
    return door.request(path, headers={"Penstock-Pass": held}).status


@pytest.mark.threaded
def test_the_cap_holds_across_gateways_and_an_ended_pass_frees_its_place(open_sale):
    sale = open_sale(room("max_visitors: 3"))
    visitors = [Visitor() for _ in range(12)]
    with ThreadPoolExecutor(len(visitors)) as pool:
        admitted = list(pool.map(lambda visitor: visitor.knock(sale), visitors))
    passes = [visitor.response.headers["Penstock-Pass"] for visitor, is_in in zip(visitors, admitted) if is_in]
    assert len(passes) == 3
    assert {status(door, held) for door in sale.gateways for held in passes} == {200}

    assert status(sale.gateways[0], passes[0], "/cart/done") == 200
    time.sleep(0.5)
    assert {status(door, passes[0]) for door in sale.gateways} == {403}
    waiting = [visitor for visitor, is_in in zip(visitors, admitted) if not is_in]
    waiting.remove(let_in(sale, waiting, 1)[0])
    assert not any(visitor.knock(sale) for visitor in waiting)


def test_a_pass_that_one_gateway_sees_stays_alive_on_the_other_until_it_is_idle(open_sale):
    sale = open_sale(room("max_visitors: 1").replace("1min", "1s"))
    held, waiting = enter(sale), Visitor()
    for _ in range(8):
        time.sleep(0.25)
        assert status(sale.gateways[0], held) == 200 and not waiting.knock(sale)
    assert status(sale.gateways[-1], held) == 200
    let_in(sale, [waiting])
    assert {status(door, held) for door in sale.gateways} == {403}


def test_a_crash_forgets_neither_a_pass_nor_its_end(serve, nginx, tmp_path):
    rules = (f'gateway: {{listen: "127.0.0.1:{free_port()}", upstream: "{nginx.url}"}}\n'
             f"state_file: {tmp_path}/state\n" + rule_list(room("max_visitors: 2")))
    door = serve(rules)
    kept, ended = enter(door), enter(door)
    status(door, ended, "/cart/done")
    door.kill()
    door = serve(rules)
    assert [Visitor().knock(door) for _ in range(2)] == [True, False]
    assert [status(door, held) for held in (kept, ended)] == [200, 403]


# Through Redis

@on_both
def test_a_gateway_that_has_just_started_knows_every_pass(start_redis, gateway, nginx):
    sections = shared_through(start_redis().url) + rule_list(room("max_visitors: 600", "1000/s"))
    door = gateway(nginx.url, sections)
    passes = [door.request().headers["Penstock-Pass"] for _ in range(600)]
    status(door, passes[-1], "/cart/done")
    door.stop()
    door = gateway(nginx.url, sections)
    assert [status(door, held) for held in (passes[-1], passes[0])] == [403, 200]
    assert [Visitor().knock(door) for _ in range(2)] == [True, False]


def test_while_redis_is_silent_passes_work_at_once_and_nothing_is_sold_out(start_redis, gateway, nginx):
    store = start_redis()
    sections = f'redis: {{url: "{store.url}", timeout: 1s}}\n' + rule_list(
        room("max_visitors: 5, closes_with: stock"), STOCK)
    door, other_door = gateway(nginx.url, sections), gateway(nginx.url, sections)
    held, newcomer = enter(door), Visitor()
    with store.frozen():
        began = time.monotonic()
        assert {status(other_door, held) for _ in range(10)} == {200} and time.monotonic() - began < 1
        assert not newcomer.knock(door) and newcomer.response.status == 429
    let_in(door, [newcomer])
    wait_for(lambda: status(door, held, "/cart/buy") == 200)
    wait_for(lambda: other_door.request().status == 410)
    assert status(other_door, held) == 200


@pytest.mark.parametrize("loss", ["everything", "the latest"])
def test_passes_and_their_cap_outlive_a_loss_in_redis(start_redis, gateway, nginx, loss):
    store = start_redis()
    sections = shared_through(store.url) + rule_list(room("max_visitors: 2"))
    door = gateway(nginx.url, sections)
    ended = enter(door)
    if loss == "the latest":
        store("SAVE")
    status(door, ended, "/cart/done")
    passes = [enter(door), enter(door)]
    time.sleep(0.3)
    store.kill()
    store.start()
    wait_for(lambda: store("ZCARD", "penstock:{room:sale}expiries") == 3)
    sale = Sale([door, gateway(nginx.url, sections)])
    assert [status(sale.gateways[1], held) for held in (*passes, ended)] == [200, 200, 403]
    assert not Visitor().knock(sale) and not Visitor().knock(sale)
    status(sale, passes[0], "/cart/done")
    enter(sale)


def test_a_gateway_restores_its_passes_even_if_a_new_one_has_written_to_the_old_snapshot(start_redis, gateway, nginx):
    store = start_redis()
    sections = shared_through(store.url) + rule_list(room("max_visitors: 2"))
    door = gateway(nginx.url, sections)
    store("SAVE")
    held = enter(door)
    time.sleep(0.3)
    door.process.send_signal(signal.SIGSTOP)
    store.kill()
    store.start()
    fresh = gateway(nginx.url, sections)
    enter(fresh)
    door.process.send_signal(signal.SIGCONT)
    wait_for(lambda: store("ZCARD", "penstock:{room:sale}expiries") == 2)
    assert status(fresh, held) == 200 and not Visitor().knock(fresh)


def test_a_gateway_that_has_never_reached_redis_does_not_call_a_pass_invalid(start_redis, gateway, nginx):
    store = start_redis()
    sections = shared_through(store.url) + rule_list(room(""))
    held = enter(gateway(nginx.url, sections))
    store.kill()
    fresh = gateway(nginx.url, sections)
    assert [status(fresh, held), status(fresh, held, "/"), status(fresh, "")] == [503, 503, 403]
    store.start()
    wait_for(lambda: status(fresh, held) == 200)


def test_the_state_file_brings_passes_back_when_redis_and_every_gateway_restart(start_redis, gateway, nginx, tmp_path):
    store = start_redis()
    sections = shared_through(store.url) + rule_list(room("max_visitors: 1"))
    door = gateway(nginx.url, f"{sections}state_file: {tmp_path}/state")
    held = enter(door)
    door.stop()
    store("FLUSHALL")
    fresh = gateway(nginx.url, sections)
    door = gateway(nginx.url, f"{sections}state_file: {tmp_path}/state")
    assert status(door, held) == 200
    wait_for(lambda: status(fresh, held) == 200)
    assert not Visitor().knock(fresh)


def test_passes_work_on_a_cluster(start_redis, gateway, nginx):
    sections = shared_through(Cluster(start_redis).urls[0]) + rule_list(room("max_visitors: 1"))
    sale = Sale([gateway(nginx.url, sections) for _ in range(2)])
    held, waiting = enter(sale), Visitor()
    assert not waiting.knock(sale) and not waiting.knock(sale)
    assert status(sale, held, "/cart/done") == 200
    let_in(sale, [waiting])
