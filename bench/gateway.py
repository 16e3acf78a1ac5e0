"""The gateway in plain HTTP, beside nginx, HAProxy and a floor that parses and decides nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway_rig import ADMITTED_P50, ADMITTED_P99, CPU, KEY, TURNS, Load, Tables
from gateway_servers import ADMITTED, AMPLE, PEERS, REFUSED, Job, compare, request
from report import OURS, ROUNDS, Measure, Table, Target, wanted

MEBIBYTE = 1 << 20
OVER_FLOOR = Measure("cost over the floor", "x", lower_is_better=True)
WITH_FLOOR = (*PEERS, "floor")
REFUSING, PROXYING = Load([request()], refused=REFUSED), Load([request()], admitted=ADMITTED)
BROWSER = request(
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36",
    "Accept: application/json, text/plain, */*", "Accept-Encoding: gzip, deflate, br, zstd", "Connection: keep-alive",
    "Accept-Language: en-GB,en;q=0.9", "Referer: https://shop.example/sale/spring?page=2", "Sec-Fetch-Dest: empty",
    "Sec-Fetch-Mode: cors", "Sec-Fetch-Site: same-origin", 'sec-ch-ua: "Chromium";v="131", "Not_A Brand";v="24"',
    f"Cookie: session={'5f3a' * 16}; theme=dark; consent={'1a' * 40}", target="/api/items/sku-42?fields=price,stock")


def add_targets(tables: Tables) -> None:
    for work, load, target in [("refusing a flood", REFUSING, 1),
                               ("refusing a flood, 16 requests pipelined", replace(REFUSING, depth=16), 5),
                               ("proxying admitted requests", PROXYING, 1.2)]:
        if not wanted(work):
            continue
        turns = TURNS + ROUNDS * (load.depth == 1)
        figures = compare(Job(AMPLE if load.admitted else 0), load, WITH_FLOOR, turns, by_wrk=True)
        tables.add(work, figures, target)
        tables.cpu.add(work, OVER_FLOOR, {OURS: figures[CPU][OURS] / figures[CPU]["floor"]},
                       Target(1.1, at_most=True) if load is REFUSING else None)


def other_rows() -> Iterator[tuple[str, Job, Load, Sequence[str]]]:
    by_user = [request(f"X-User: {KEY}")]
    for verb, job, load in [("refusing", Job(0), REFUSING), ("proxying", Job(AMPLE), PROXYING)]:
        many = replace(job, key="header.x-user"), replace(load, requests=by_user, keys=100_000 if job.rate else 10_000)
        yield f"{verb} a browser's requests of {len(BROWSER)} bytes", job, replace(load, requests=[BROWSER]), PEERS
        yield f"{verb}, {many[1].keys:,} keys", *many, PEERS
        yield f"{verb}, leaky bucket", replace(job, algorithm="leaky-bucket"), load, ["nginx"]
        yield f"{verb}, sliding window", replace(job, algorithm="sliding-window"), load, ["HAProxy"]
        yield f"{verb}, fixed window", replace(job, algorithm="fixed-window"), load, []
        yield f"{verb}, 5 rules", replace(job, rules=5), load, ["nginx"]
        yield f"{verb}, 1,000 rules of which 3 match", replace(job, rules=3, other_rules=997), load, ["nginx"]
    yield "proxying ever-new keys", Job(AMPLE, "header.x-user"), replace(PROXYING, requests=by_user, keys=0), PEERS
    few = replace(PROXYING, connections=4)
    yield "proxying downloads of 1 MiB", Job(AMPLE, answer_bytes=MEBIBYTE), few, WITH_FLOOR
    upload = replace(few, requests=[request(body="x" * MEBIBYTE)])
    yield "proxying uploads of 1 MiB", Job(AMPLE, request_bytes=MEBIBYTE), upload, WITH_FLOOR


def publish_overload() -> None:
    work = "admitted requests' p99, at 1,000 times the limit"
    table = Table("gateway-overload", "The limit is 50 requests a second, and the client sends 50,000 a second on 64 "
                  "connections. Each request is timed from when it was due to be sent. Only about 25 requests are "
                  "admitted in a turn, so a turn's p99 is its slowest admitted request.")
    if wanted(work):
        figures = compare(Job(50), Load([request()], ADMITTED, REFUSED, rate=50_000, milliseconds=500))
        for measure in (ADMITTED_P50, ADMITTED_P99):
            table.add(work, measure, figures[measure])
        table.add_lead(work, ADMITTED_P99, PEERS, target=1)
    table.publish()


def run() -> None:
    tables = Tables("gateway", "Requests to the gateway", "The server has one core. The load generator uses 64 "
                    "connections, and shares the other core with the upstream. In the rows that have a target, the "
                    "load generator is wrk. Unless a row says otherwise there is one token bucket, keyed by client "
                    "address.")
    add_targets(tables)
    for work, job, load, peers in other_rows():
        if wanted(work):
            tables.add(work, compare(job, load, peers))
    tables.publish()
    publish_overload()
