"""What the visitors in a waiting room cost one gateway, and the Redis behind it."""

import re
import socket
import sys
import tempfile
from pathlib import Path

from gateway_rig import SERVER_CORE, cpu_microseconds, free_port, serving
from gateway_servers import Place
from redis import Server, started
from report import BUILD, OURS, ROUNDS, Figure, Measure, Table, wanted

LOCAL_VISITORS, SHARED_VISITORS, BATCH = 1_000_000, 100_000, 500
TICKET = re.compile(rb"\r\nPenstock-Ticket: (\w+)")
REQUEST = b"GET / HTTP/1.1\r\nHost: shop\r\nPenstock-Ticket: %b\r\n\r\n"


def knock(connection: socket.socket, tickets: list[bytes]) -> list[bytes]:
    connection.sendall(b"".join(REQUEST % ticket for ticket in tickets))
    answers, count = bytearray(), 0
    while count < len(tickets):
        start = max(len(answers) - 1, 0)
        answers += connection.recv(1 << 20) or sys.exit("The gateway closed the connection.")
        count += answers.count(b"}\n", start)
    renewed = TICKET.findall(answers)
    if len(renewed) != len(tickets):
        raise SystemExit("Not every visitor got a ticket.")
    return renewed


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096


def fill(port: int, pids: list[int], visitors: int) -> tuple[list[list[Figure]], int]:
    """Returns each process's CPU time per new ticket and per return visit, and the last visitor's place in line.

    The visitors are split into ROUNDS equal groups, and each group counts as one run.
    """
    spent = [[[0.0] * ROUNDS for _ in range(2)] for _ in pids]
    batches = visitors // BATCH
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(REQUEST % b"")  # uses up the limit
        connection.recv(4096)
        for batch in range(batches):
            tickets = [b""] * BATCH
            for visit in range(2):
                before = [cpu_microseconds(pid) for pid in pids]
                tickets = knock(connection, tickets)
                for costs, pid, earlier in zip(spent, pids, before):
                    costs[visit][batch * ROUNDS // batches] += (cpu_microseconds(pid) - earlier) * ROUNDS / visitors
        connection.sendall(REQUEST % tickets[-1])
        place = int(re.findall(rb'"place":(\d+)', connection.recv(4096))[0])
    return [[Figure(runs) for runs in costs] for costs in spent], place


def add_costs(table: Table, work: str, whose: str, cpu: list[Figure], bytes_each: float) -> None:
    for name, figure in zip(("a ticket", "a return"), cpu):
        table.add(work, Measure(f"{whose}: {name}", "us", lower_is_better=True), {OURS: figure})
    table.add(work, Measure(f"{whose}: a visitor", "bytes", lower_is_better=True), {OURS: Figure([bytes_each])})


def measure(table: Table, work: str, visitors: int, store: Server | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        setup = Place(Path(folder), free_port(), free_port())
        rules = setup.write("rules.yaml", f"""
workers: 1
state_file: none
gateway: {{listen: "127.0.0.1:{setup.port}", upstream: "http://127.0.0.1:{setup.upstream_port}"}}
{f'redis: {{url: "redis://127.0.0.1:{store.port}", timeout: 5s}}' if store else ""}
rules: [{{name: door, algorithm: token-bucket, rate: 1/h, on_refuse: {{waiting_room: true}}}}]
""")
        with serving([str(BUILD / "penstock"), "serve", rules], SERVER_CORE, setup.port) as pid:
            resident, stored = resident_bytes(pid), store.used_bytes() if store else 0
            spent, waiting = fill(setup.port, [pid, store.pid] if store else [pid], visitors)
            if waiting < visitors - 1:
                raise SystemExit(f"Only {waiting:,} of {visitors:,} visitors were still waiting.")
            add_costs(table, work, "gateway", spent[0], (resident_bytes(pid) - resident) / waiting)
            if store:
                add_costs(table, work, "Redis", spent[1], (store.used_bytes() - stored) / waiting)


def run() -> None:
    table = Table("room", "A waiting room's CPU time and memory. The requests are pipelined, and the answers are JSON.")
    if wanted(work := f"a local room of {LOCAL_VISITORS:,}"):
        measure(table, work, LOCAL_VISITORS, None)
    if wanted(work := f"a shared room of {SHARED_VISITORS:,}"):
        with started() as store:
            measure(table, work, SHARED_VISITORS, store)
    table.publish()
