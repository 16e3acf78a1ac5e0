"""Starts the program and the servers around it. conftest.py offers these as fixtures."""
import contextlib
import http.client
import itertools
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import textwrap
import time
from pathlib import Path

PENSTOCK = Path(os.environ.get("PENSTOCK_BUILD", "build")).resolve() / "penstock"
PATIENCE = 30  # seconds for anything that should happen at once, on a loaded machine
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
# Tests run side by side, so each pytest worker has ports of its own.
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
OWN_PORTS = range(10000 + WORKER, 20000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
PORTS = itertools.cycle(random.sample(OWN_PORTS, len(OWN_PORTS)))


def free_port():
    """Never one that was just given, and below the ports that connections get, so that nothing takes it before its
    server does. The port 10000 higher, a Redis Cluster's bus, is free too."""
    for port in PORTS:
        with contextlib.suppress(OSError), socket.socket() as own, socket.socket() as bus:
            own.bind(("127.0.0.1", port))
            bus.bind(("127.0.0.1", port + 10000))
            return port


def wait_for(condition, what="the condition", patience=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    """Debian keeps servers in /usr/sbin, which users' paths lack."""
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    assert path, f"{name} is not installed"
    return path


class Response:
    def __init__(self, response):
        self.status = response.status
        self.headers = response.headers
        self.body = response.read()

    def json(self):
        return json.loads(self.body)


def request(port, path="/", method="GET", headers=None, body=None):
    """One request on a connection of its own."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    try:
        connection.request(method, path, body, headers or {})
        return Response(connection.getresponse())
    finally:
        connection.close()


class Server:
    """`penstock serve` on a rule file. `listen: 127.0.0.1:0` takes a free port."""

    def __init__(self, folder, name, rules, env=None, prefix=(), options=(), **popen):
        self.rules_path = folder / f"{name}.yaml"
        self.rules_path.write_text(textwrap.dedent(rules))
        self.log_path = folder / f"{name}.log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen([*prefix, PENSTOCK, "serve", *options, self.rules_path], stderr=log,
                                            env={**os.environ, **(env or {})}, **popen)
        self.was_killed = False

    def wait_until_listening(self):
        names = [name for name in ("api", "resp", "envoy", "gateway")  # in the order that they are announced
                 if re.search(rf"^{name}:", self.rules_path.read_text(), re.MULTILINE)] or ["gateway"]
        wait_for(lambda: self.port_of(names[-1]) or self.process.poll() is not None, names[-1])
        assert self.process.poll() is None, self.log()
        self.port = self.port_of("gateway") or self.port_of(names[0])
        self.admin_port = self.port_of("admin")
        self.url = f"http://127.0.0.1:{self.port}"

    def port_of(self, listener):
        found = re.search(rf"{listener} listening on \S+:(\d+)", self.log())
        return found and int(found[1])

    def log(self):
        return self.log_path.read_text()

    def request(self, path="/", method="GET", headers=None, body=None):
        return request(self.port, path, method, headers, body)

    def statuses(self, count, *arguments, **named):
        return [self.request(*arguments, **named).status for _ in range(count)]

    def kill(self):
        self.was_killed = True
        self.process.kill()
        self.process.wait()

    def wait(self):
        """Requires a clean exit."""
        try:
            status = self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.kill()
            raise
        assert not SANITIZER_REPORT.search(self.log()), self.log()
        assert status == 0 or self.was_killed, self.log()

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        self.wait()


class Nginx:
    """A real nginx. It answers 200 "ok", serves `root` under /files/ and takes PUT there, besides `locations`."""

    def __init__(self, folder, locations="", listen_options=""):
        self.root = folder / "files"
        self.root.mkdir(parents=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path = folder / "access.log"
        temporary = "".join(f"{kind}_temp_path {folder}/{kind};"
                            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid {folder}/nginx.pid;
            events {{ worker_connections 2048; }}
            http {{
                {temporary}
                log_format seen '$msec $connection $request_method $request_uri';
                access_log {self.log_path} seen;
                client_max_body_size 0;
                server {{
                    listen 127.0.0.1:{self.port} {listen_options};
                    location / {{ return 200 "ok\\n"; }}
                    location /files/ {{ root {folder}; dav_methods PUT; }}
                    {locations}
                }}
            }}""")
        self.process = subprocess.Popen([program("nginx"), "-p", folder, "-e", "error.log", "-c", "nginx.conf"])
        wait_for(lambda: is_listening(self.port) or self.process.poll() is not None, "nginx")
        assert self.process.poll() is None, (folder / "error.log").read_text()

    def seen(self, at_least=0):
        """The requests so far, as (Unix time, connection number, method, target). nginx logs after it answers."""
        wait_for(lambda: self.log_path.read_text().count("\n") >= at_least, "nginx's log")
        rows = [line.split(" ", 3) for line in self.log_path.read_text().splitlines()]
        return [(float(when), int(connection), method, target) for when, connection, method, target in rows]

    def stop(self):
        self.process.terminate()
        self.process.wait(PATIENCE)
