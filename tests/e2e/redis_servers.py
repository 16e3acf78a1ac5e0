"""Real Redis and Valkey servers on loopback: alone, under Sentinel and as a Cluster."""
import contextlib
import itertools
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import redis

from harness import PATIENCE, PENSTOCK, free_port, is_listening, wait_for

SCRIPTS = Path(__file__).resolve().parent.parent / "redis"
MODULE = PENSTOCK.with_name("penstock-module.so")
PROGRAMS = {
    "redis": os.environ.get("REDIS_SERVER", "redis-server"),
    "valkey": str(SCRIPTS / "valkey-server"),
    "module": str(SCRIPTS / "module-server"),
}
on_both = pytest.mark.parametrize("flavour", ["redis", "valkey"])
# Redis with the module on every other server, beginning with the first; and Valkey without it.
on_both_and_the_module = pytest.mark.parametrize("flavour", ["mixed", "valkey"])


def module_can_load():
    """ThreadSanitizer's runtime cannot be put into a server that was built without it."""
    return b"libtsan" not in MODULE.read_bytes()


class Redis:
    """`settings` are lines of its configuration. Call it with a command: server("DBSIZE")."""

    def __init__(self, folder, flavour, settings, sentinel=False, password=None, module=MODULE):
        folder.mkdir()
        self.flavour, self.module = flavour, module
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.command = [PROGRAMS[flavour], folder / "redis.conf", *["--sentinel"] * sentinel]
        own = [] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        (folder / "redis.conf").write_text("\n".join([f"port {self.port}", "bind 127.0.0.1", f"dir {folder}",
                                                      "logfile redis.log", *own, *settings, ""]))
        # Sentinel disconnects the clients of a replica that it promotes.
        self.client = redis.Redis("127.0.0.1", self.port, password=password, socket_timeout=PATIENCE,
                                  retry_on_error=[redis.ConnectionError])
        self.client.response_callbacks.clear()

    def __call__(self, *words):
        return self.client.execute_command(*words)

    def start(self):
        self.process = subprocess.Popen(self.command, env={**os.environ, "REDIS_MODULE": str(self.module)})
        wait_for(lambda: is_listening(self.port) or self.process.poll() is not None, "Redis", 4 * PATIENCE)
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.connection_pool.disconnect()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def info(self, section):
        return dict(line.split(":", 1) for line in self("INFO", section).decode().splitlines() if ":" in line)

    def calls(self, command):
        """Of those that ran."""
        return int(self.info("commandstats").get(f"cmdstat_{command}", "calls=0").split(",")[0].split("=")[1])

    def limit_keys(self):
        """Without the markers beside restored keys."""
        return [key for key in self("KEYS", "*") if not re.search(rb"\{fleet\}|\}.{16}\+$", key)]

    def wait_until_copied(self):
        """A new replica is sent writes only after its first acknowledgement."""
        wait_for(lambda: self.client.pipeline(False).publish("probe", "").wait(1, 100).execute()[1], "a replica")


class Sentinels:
    """A primary and its replica under three sentinels, which call it `shop`."""

    def __init__(self, start, settings=(), password=None):
        self.primary = start(*settings, password=password)
        self.replica = start(*settings, f"replicaof 127.0.0.1 {self.primary.port}", password=password)
        self.primary.wait_until_copied()
        watch = [f"sentinel monitor shop 127.0.0.1 {self.primary.port} 2", "sentinel down-after-milliseconds shop 500",
                 "sentinel failover-timeout shop 1500", *[f"sentinel auth-pass shop {password}"] * bool(password)]
        self.sentinels = [start(*watch, sentinel=True) for _ in range(3)]
        self.urls = [sentinel.url for sentinel in self.sentinels]

    def wait_until_acquainted(self):
        for sentinel in self.sentinels:
            wait_for(lambda: len(sentinel("SENTINEL", "sentinels", "shop")) == 2
                     and b"master-link-status" in sum(sentinel("SENTINEL", "replicas", "shop"), []), "the sentinels")


class Cluster:
    """Three primaries. With `replicated`, the first has a replica."""

    def __init__(self, start, replicated=False, node_timeout_ms=15000):
        settings = ["cluster-enabled yes", f"cluster-node-timeout {node_timeout_ms}",
                    "cluster-require-full-coverage no", "cluster-replica-validity-factor 0"]
        self.nodes = [start(*settings) for _ in range(3 + replicated)]
        self.primaries = self.nodes[:3]
        for index, node in enumerate(self.primaries):
            node("CLUSTER", "ADDSLOTS", *range(16384 * index // 3, 16384 * (index + 1) // 3))
            node("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for node, other in itertools.combinations(self.nodes, 2):
            node("CLUSTER", "MEET", "127.0.0.1", other.port)
        for node in self.nodes:
            wait_for(lambda: self.is_formed(node), "the cluster")
        if replicated:
            self.replica = self.nodes[3]
            self.replica("CLUSTER", "REPLICATE", self.nodes[0]("CLUSTER", "MYID"))
            self.nodes[0].wait_until_copied()
            wait_for(lambda: all(b"slave" in node("CLUSTER", "NODES") for node in self.nodes), "the replica")
        self.urls = [node.url for node in self.primaries]

    def is_formed(self, node):
        info = node("CLUSTER", "INFO").decode()
        return (all(line in info for line in ("cluster_state:ok", "cluster_slots_ok:16384"))
                and node("CLUSTER", "NODES").count(b" connected") == len(self.nodes)
                and b"handshake" not in node("CLUSTER", "NODES"))

    @contextlib.contextmanager
    def moving(self, slot, source, target):
        """The steps of `redis-cli --cluster reshard`, with a pause after half of the slot's keys."""
        def migrate(keys):
            if keys:
                source("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
            return keys

        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source("CLUSTER", "MYID"))
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target("CLUSTER", "MYID"))
        migrate(source("CLUSTER", "GETKEYSINSLOT", slot, 10000)[::2])
        yield
        while migrate(source("CLUSTER", "GETKEYSINSLOT", slot, 10000)):
            pass
        for node in dict.fromkeys([target, source, *self.primaries]):
            node("CLUSTER", "SETSLOT", slot, "NODE", target("CLUSTER", "MYID"))


@pytest.fixture
def flavour():
    return "redis"


@pytest.fixture
def start_redis(tmp_path, flavour):
    """start_redis(*CONFIGURATION_LINES). Name it before `gateway` among a test's fixtures, so that it stops last."""
    numbers = itertools.count()
    with contextlib.ExitStack() as cleanup:
        def start(*settings, flavour=flavour, **options):
            number = next(numbers)
            if flavour == "mixed":
                flavour = "module" if number % 2 == 0 and module_can_load() else "redis"
            server = Redis(tmp_path / f"redis-{number}", flavour, settings, **options)
            server.start()
            cleanup.callback(server.kill)
            return server
        yield start
