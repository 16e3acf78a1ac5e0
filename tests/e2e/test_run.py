"""What `make run` starts, used as its message says."""
import os
import re
import signal
import socket
import subprocess

import pytest

from demo import demo, group_is_alive, printed_line
from example_support import ROOT
from harness import PATIENCE, free_port, request


def statuses(command):
    output = subprocess.run(command, shell=True, capture_output=True, text=True, check=True, timeout=30,
                            env={**os.environ, "no_proxy": "127.0.0.1"}).stdout
    return re.findall(r"^HTTP/1.1 (\d+)", output, re.M), output


@pytest.mark.parametrize("send, number", [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)],
                         ids=["ctrl-c", "sigterm"])
def test_the_printed_line_shows_a_200_and_a_429_and_stopping_leaves_nothing(send, number):
    with demo(free_port()) as process:
        codes, output = statuses(printed_line(process, "curl "))
        assert codes == ["200", "429"] and '{"teapot": 50, "kettle": 50, "lamp": 50}' in output
        send(process.pid, number)
        assert process.wait(timeout=30) == 0
        assert not group_is_alive(process)
        assert process.stderr.read() == ""


def test_nothing_is_sold_before_the_opening():
    port = free_port()
    with demo(port) as process:
        printed_line(process, "Ctrl-C")
        asked = [("/", "GET"), ("/sale/teapot", "GET"), ("/buy/teapot", "POST"), ("/checkout", "GET")]
        assert [request(port, *each).status for each in asked] == [200, 429, 429, 403]
        assert request(port, "/stock").json()["teapot"] == 50


def test_the_printed_crowd_buys_one_each():
    port = free_port()
    with demo(port, opens_in=0) as process:
        command = printed_line(process, "crowd.py").replace(" 30 ", " 3 ")
        done = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
        assert (done.stdout.splitlines()[-1:], done.stderr) == (["3 bought one"], "")
        assert request(port, "/stock").json() == {"teapot": 47, "kettle": 50, "lamp": 50}


def test_a_port_in_use_is_passed_over():
    with socket.create_server(("127.0.0.1", 0)) as taken, demo(taken.getsockname()[1]) as process:
        port = taken.getsockname()[1]
        line = printed_line(process, "curl ")
        assert f":{port}/" not in line
        assert f"Port {port} is in use" in process.stderr.readline()
        assert statuses(line)[0] == ["200", "429"]


def test_the_dashboard_is_where_the_message_says_even_if_its_port_is_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken, demo(free_port(), taken.getsockname()[1]) as process:
        line = printed_line(process, "dashboard")
        assert b"<title>Penstock" in request(int(re.search(r":(\d+)/", line)[1])).body


def test_a_gateway_that_cannot_start_says_why_and_the_shop_stops_too():
    with demo("eighty") as process:
        assert process.wait(timeout=30) == 1
        assert "eighty" in process.stderr.read()
        assert not group_is_alive(process)
