"""Every way in, and the programs of examples/clients."""
import fcntl
import itertools
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from example_support import EXAMPLES, ROOT, Example
from harness import PATIENCE, request
from redis_fleet import section
from service_support import OK, descriptor

JARS = ".:/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/jakarta-annotation-api.jar"


@pytest.mark.threaded
@pytest.mark.parametrize("node_count", [1, 2])
def test_one_limit_through_every_way_in_admits_exactly_the_limit(start_redis, nginx, service, node_count):
    sections = (f"gateway: {{listen: 127.0.0.1:0, upstream: {nginx.url}}}\n"
                "rules: [{name: limit, key: [header.x-user], algorithm: sliding-window, rate: 150/h}]\n")
    store = section(start_redis().url) if node_count > 1 else ""
    nodes = [service(sections + store, workers=2) for _ in range(node_count)]
    asked = {"attributes": {"header.x-user": "u"}}
    ways = {
        "gateway": lambda node: node.server.request(headers={"X-User": "u"}).status == 200,
        "check": lambda node: node.post("/v1/check", asked).status == 200,
        "batch": lambda node: node.post("/v1/check", [asked]).json()[0]["verdict"] == "allow",
        "auth": lambda node: request(node.api, "/v1/auth", headers={"X-User": "u"}).status == 200,
        "resp": lambda node: node.wire()("PENSTOCK.CHECK", 1, "header.x-user", "u")[0] == "allow",
        "envoy": lambda node: node.ask(descriptor(("header.x-user", "u"))).code == OK,
    }
    turns = list(itertools.product(nodes, ways))
    assert all(ways[way](node) for node, way in turns)
    with ThreadPoolExecutor(8) as pool:
        admitted = sum(pool.map(lambda turn: ways[turn[1]](turn[0]), turns * (300 // len(turns))))
    assert len(turns) + admitted == 150
    assert not any(ways[way](node) for node, way in turns)


@pytest.fixture
def clients(serve, tmp_path):
    node = serve(re.sub(r":(8081|6380)", ":0", (EXAMPLES / "clients" / "rules.yaml").read_text()))
    ports = {8081: node.port_of("api"), 6380: node.port_of("resp")}
    with Example(tmp_path, EXAMPLES / "clients", 3000, ports) as example:
        example.resp = node.port_of("resp")
        yield example


@pytest.fixture
def node_modules(clients):
    """Fetched once, for all the builds."""
    cache = ROOT / "build" / "npm"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cache / "node_modules" / ".package-lock.json").exists():
            shutil.copy(EXAMPLES / "clients" / "package.json", cache)
            subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=cache, check=True,
                           timeout=10 * PATIENCE)
    (clients.folder / "node_modules").symlink_to(cache / "node_modules")


def build(clients, *command):
    result = clients.run(*command)
    assert result.returncode == 0, result.stderr


def assert_three_pass_and_then_429(clients):
    answers = [request(clients.port, "/orders") for _ in range(4)]
    assert [(answer.status, answer.body) for answer in answers] == [(200, b"ok\n")] * 3 + [(429, b"")]
    assert 0 < int(answers[3].headers["Retry-After"]) <= 60


def test_java(clients):
    build(clients, "javac", "-cp", JARS, "PenstockFilter.java", "Shop.java")
    clients.start("java", "-XX:TieredStopAtLevel=1", "-cp", JARS, "Shop")
    assert_three_pass_and_then_429(clients)


def test_go(clients):
    build(clients, "go", "build", "shop.go")
    clients.start("./shop")
    assert_three_pass_and_then_429(clients)


def test_node_with_ioredis(clients, node_modules):
    clients.start("node", "shop.mjs")
    assert_three_pass_and_then_429(clients)


def test_node_redis(clients, node_modules):
    result = clients.run("node", "--input-type=module", "-e", f"""
        import {{ createClient }} from "redis";
        const client = await createClient({{ url: "redis://127.0.0.1:{clients.resp}" }}).connect();
        console.log(JSON.stringify([await client.sendCommand(["PENSTOCK.CHECK", "1", "user", "u"]),
                                    await client.sendCommand(["CL.THROTTLE", "k", "15", "30", "60"])]));
        await client.close();""")
    assert result.stderr == ""
    assert json.loads(result.stdout) == [["allow", "per-user", "0", None, "2", None], [0, 16, 15, -1, 2]]


def test_python(clients):
    results = [clients.run("/usr/bin/python3", "reserve.py") for _ in range(3)]
    assert [result.stdout for result in results] == ["done\n", "done\n", ""]
    assert results[2].stderr.startswith("deny by per-user")


def test_the_manual_shows_the_examples_as_they_are():
    blocks = re.findall(r"```(?:java|go|js|python|nginx|caddyfile)\n(.*?)```", (ROOT / "docs/service.md").read_text(),
                        re.DOTALL)
    sources = [path.read_text() for folder in ("clients", "proxies") for path in (EXAMPLES / folder).iterdir()
               if path.is_file()]
    assert len(blocks) >= 4 and all(any(block in source for source in sources) for block in blocks)
