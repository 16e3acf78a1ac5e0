import re
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, free_port, wait_for
from operate_support import rule


@pytest.fixture
def busy_node(one_redis, node, nginx):
    """It has a rule of each kind, and an upstream that is down."""
    dead = f"http://127.0.0.1:{free_port()}"
    server = node(rule(scope="local"), rule("shared"), rule("trial", "1/h", mode="shadow"),
                  rule("paced", "1/min", "leaky-bucket", capacity=3, scope="local"),
                  rule("brisk", "1/s", "leaky-bucket", capacity=3, scope="local"),
                  rule("sale", "1/h", "token-bucket", on_refuse={"waiting_room": {}}, scope="local"),
                  {"name": "permits", "concurrency": 7, "scope": "local"},
                  {"name": "pay", "match": {"path": "/pay"}, "breaker": {"failure_count": 2, "open_for": "1h"}},
                  redis={"url": one_redis.url, "timeout": "10s"},
                  gateway={"routes": [{"match": {"path": "/pay"}, "upstream": dead}]})
    server.dead = dead
    return server


def test_metrics_count_what_happened_and_outlast_a_reload(busy_node, nginx, connect):
    server = busy_node
    for path in ("limit", "shared", "trial", "sale", "pay"):
        server.statuses(3, f"/{path}")
    server.statuses(2, "/brisk")
    server.request("/paced")
    waiting = connect(server).get("/paced")
    wait_for(lambda: server.metrics()['penstock_queued_requests{rule="paced"}'] == 1)
    server.reload()
    expected = {
        'decisions_total{rule="limit",mode="enforce",verdict="allow"}': 2,
        'decisions_total{rule="limit",mode="enforce",verdict="deny"}': 1,
        'decisions_total{rule="shared",mode="enforce",verdict="deny"}': 1,
        'decisions_total{rule="trial",mode="shadow",verdict="deny"}': 2,
        'decisions_total{rule="pay",mode="enforce",verdict="unavailable"}': 1,
        'requests_total{verdict="allow"}': 13, 'requests_total{verdict="deny"}': 4,
        'wait_seconds_bucket{rule="brisk",le="0.1"}': 0, 'wait_seconds_bucket{rule="brisk",le="1"}': 1,
        'queued_requests{rule="paced"}': 1, 'keys{rule="limit"}': 1, 'room_visitors{rule="sale"}': 2,
        'breaker_state{rule="pay",state="open"}': 1, 'breaker_state{rule="pay",state="closed"}': 0,
        'concurrency_limit{rule="permits"}': 7, 'in_flight_requests{rule="permits"}': 0,
        f'upstream_up{{upstream="{server.dead}"}}': 0, f'upstream_up{{upstream="{nginx.url}"}}': 1,
        f'upstream_calls_total{{upstream="{server.dead}",result="unreachable"}}': 2,
        f'upstream_latency_seconds_count{{upstream="{nginx.url}"}}': 11,
        "redis_up": 1, 'reloads_total{result="done"}': 1,
    }
    metrics = server.metrics()
    assert {name: metrics[f"penstock_{name}"] for name in expected} == expected
    assert metrics['penstock_key_memory_bytes{rule="limit"}'] > 0 and metrics["penstock_redis_latency_seconds_sum"] > 0
    waiting.close()
    wait_for(lambda: server.metrics()['penstock_queued_requests{rule="paced"}'] == 0)


def test_promtool_accepts_them_and_the_manual_lists_each(busy_node, one_redis):
    response = busy_node.admin("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    result = subprocess.run([Path(__file__).with_name("promtool"), "check", "metrics"], input=response.body,
                            capture_output=True, timeout=10 * PATIENCE)
    assert result.returncode == 0, result.stderr
    manual = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    names = re.findall(r"# TYPE penstock_(\w+)", response.body.decode())
    assert len(names) > 25 and [name for name in names if f"`{name}`" not in manual] == []
    one_redis.kill()
    wait_for(lambda: busy_node.metrics()["penstock_redis_up"] == 0)


def test_no_request_adds_a_series_or_floods_the_log(node):
    server = node(rule(), gateway={"upstream": f"http://127.0.0.1:{free_port()}"})
    before = set(server.metrics())
    assert {server.request(f"/limit?user={number}%22%0a").status for number in range(200)} == {502}
    assert set(server.metrics()) == before
    server.rules_path.write_text('"a\\"b\\\\ \\n level=forged": 1')
    server.hang_up()
    lines = [dict(field.split("=", 1) for field in shlex.split(line)) for line in server.log().splitlines()]
    assert len(lines) < 50 and all(set(line) <= {"time", "level", "event", "msg", "skipped"} for line in lines)
    assert lines[-1]["level"] == "error" and 'a"b\\' in lines[-1]["msg"]
