"""Gateways that share a Redis, and traffic for them."""
import collections
import glob
import http.client
import itertools
import json
import re
import socket
import threading
import time

import pytest

from harness import PATIENCE, wait_for

SETTLED = 1.2  # seconds in which every node has sent a heartbeat, and so knows of the others


def section(url, timeout="10s", **settings):
    """The timeout is long unless a test needs it to pass, since a loaded machine can hold Redis up."""
    return f"redis: {json.dumps({'url': url, 'timeout': timeout, **settings})}\n"


def rule(name, rate, algorithm="token-bucket", **settings):
    """It covers /NAME, and counts by ?key=."""
    return {"name": name, "match": {"path": f"/{name}"}, "key": ["query.key"], "algorithm": algorithm, "rate": rate,
            **settings}


def rules(*listed):
    return f"rules: {json.dumps(listed)}\n"


def skewed(offset):
    """The environment of a process whose wall clock is off by `offset`, such as "+7m"."""
    return {"LD_PRELOAD": glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0], "FAKETIME": offset,
            "FAKETIME_DONT_FAKE_MONOTONIC": "1", "ASAN_OPTIONS": "verify_asan_link_order=0"}


@pytest.fixture
def fleet(start_redis, nginx, gateway):
    """fleet(SECTIONS) starts three gateways."""
    def start(sections, count=3, clocks=None, **options):
        return [gateway(nginx.url, sections, env=clocks and skewed(clocks[index]), **options) for index in range(count)]
    return start


def statuses(gateways, count, path):
    """Of requests that take turns among the gateways."""
    return [gateway.request(path).status for gateway in itertools.islice(itertools.cycle(gateways), count)]


def wait_until_shared(gateways, name):
    """Until each gateway decides by Redis again, on a rule that refuses without it."""
    for gateway in gateways:
        wait_for(lambda: gateway.request(f"/{name}?key=probe-{time.monotonic_ns()}").status == 200, "Redis's return")


class Load:
    """Clients on every gateway, for as long as the `with` lasts. path_of(N) is the path of the Nth request."""

    def __init__(self, gateways, path_of, clients_each=2, pause=0.002):
        self.answers = collections.defaultdict(list)
        self.count = 0
        self.path_of, self.pause = path_of, pause
        self.lock = threading.Lock()
        self.over = threading.Event()
        self.failures = []
        self.threads = [threading.Thread(target=self.ask, args=[gateway.port]) for gateway in gateways * clients_each]

    def ask(self, port):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        try:
            while not self.over.wait(self.pause):
                with self.lock:
                    path = self.path_of(self.count)
                    self.count += 1
                connection.request("GET", path)
                response = connection.getresponse()
                response.read()
                with self.lock:
                    self.answers[path].append(response.status)
        except (OSError, http.client.HTTPException) as failure:
            self.failures.append(failure)
        finally:
            connection.close()

    def run_for(self, requests):
        goal = self.count + requests
        wait_for(lambda: self.count >= goal or self.failures, "the load")

    def all_statuses(self):
        return collections.Counter(itertools.chain(*self.answers.values()))

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.over.set()
        for thread in self.threads:
            thread.join()
        assert not self.failures


def admitted_in_all(load, gateway):
    """For each path of the load: what it admitted, and what the gateway still admits after it."""
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=PATIENCE)
    totals = {}
    for path, seen in load.answers.items():
        totals[path] = seen.count(200)
        while True:
            connection.request("GET", path)
            response = connection.getresponse()
            response.read()
            if response.status != 200:
                break
            totals[path] += 1
        assert response.status == 429
    connection.close()
    return totals


class Proxy:
    """An address that leads to Redis at `port`. When armed, it loses the answer to the next call for a rule."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self.listener.getsockname()[1]}"
        self.port = port
        self.armed = False
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        try:
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self.port))
                cut = threading.Event()
                for source, sink in (near, far), (far, near):
                    threading.Thread(target=self.pump, args=[source, sink, source is near, cut], daemon=True).start()
        except OSError:
            self.listener.close()

    def pump(self, source, sink, is_request, cut):
        try:
            while (data := source.recv(65536)) and (is_request or not cut.is_set()):
                if is_request and self.armed and re.search(rb"\{\w\w\}[^{]", data):
                    self.armed = False
                    cut.set()
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass
        source.close()
