"""Configure Penstock, nginx (with limit_req) and HAProxy (with stick tables) to do the same job, and compare them.

All log nothing, keep connections alive on both sides and add X-Forwarded-For. The upstream only sends a fixed answer.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gateway_rig import CLIENT_CORE, SERVER_CORE, TURNS, Client, Figures, Load, Turn, free_port, serving
from report import BUILD, OURS, alternate_measures

ADMITTED, REFUSED = "HTTP/1.1 200", "HTTP/1.1 429"
AMPLE = 1_000_000
FLOOR = BUILD / "bench" / "gateway_floor"


@dataclass(frozen=True)
class Job:
    rate: int  # requests a second; 0 means at most one a minute, so that a flood is refused
    key: str = "ip"  # or header.x-user, jwt.sub or body.account
    algorithm: str = "token-bucket"
    rules: int = 1  # how many rules cover each request
    other_rules: int = 0  # how many more rules there are, each for a different path
    identity: Path | None = None  # a certificate with its key, to speak TLS with
    token_key: tuple[str, str] | None = None  # an algorithm, and its secret or the file of its public key
    request_bytes: int = 0  # this and answer_bytes are the sizes of the bodies
    answer_bytes: int = 6


@dataclass(frozen=True)
class Place:
    folder: Path
    port: int
    upstream_port: int

    def write(self, name: str, text: str) -> Path:
        (self.folder / name).write_text(text)
        return self.folder / name


Server = Callable[[Job, Place], Sequence[object]]


def system_program(name: str) -> str:
    return shutil.which(name) or f"/usr/sbin/{name}"


def rule_list(key: str, limit: str, covering: int, others: int, attribute: str = "path") -> str:
    matches = ["{}"] * covering + [f"{{{attribute}: /other/{number}}}" for number in range(others)]
    return "rules:\n" + "".join(f"- {{name: rule-{number}, match: {match}, key: [{key}], {limit}}}\n"
                                for number, match in enumerate(matches))


def penstock(job: Job, place: Place) -> Sequence[object]:
    tls = f", tls: {{certificate: {job.identity}}}" if job.identity else ""
    tokens = job.token_key and f"jwt: {{{'secret' if job.token_key[0] == 'HS256' else 'key_file'}: {job.token_key[1]}}}"
    limit = f"algorithm: {job.algorithm}, rate: {f'{job.rate}/s' if job.rate else '1/day'}"
    return [BUILD / "penstock", "serve", place.write("rules.yaml", f"""
workers: 1
state_file: {place.folder}/state
gateway: {{listen: "127.0.0.1:{place.port}", upstream: "http://127.0.0.1:{place.upstream_port}"{tls}}}
{tokens or ""}
{rule_list(job.key, limit, job.rules, job.other_rules)}""")]


def nginx(job: Job, place: Place) -> Sequence[object]:
    temporary = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
    tls = f"ssl; ssl_protocols TLSv1.3; ssl_certificate {job.identity}; ssl_certificate_key {job.identity}"
    key = {"ip": "$binary_remote_addr", "header.x-user": "$http_x_user"}[job.key]
    rate = f"{job.rate}r/s" if job.rate else "1r/m"
    burst = f"burst={job.rate} {'nodelay' * (job.algorithm != 'leaky-bucket')}" if job.rate else ""
    numbers = range(job.rules + job.other_rules)
    zones = [f"limit_req_zone {key} zone=z{n}:{'64m' if n < job.rules else '32k'} rate={rate};" for n in numbers]
    limits = [f"limit_req zone=z{n} {burst};" for n in numbers]
    others = [f"location = /other/{n} {{ {limits[n]} proxy_pass http://shop; }}" for n in numbers[job.rules:]]
    streaming = "proxy_request_buffering off; proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;" \
                "client_body_buffer_size 256k;"
    config = f"""
daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events {{ worker_connections 1024; }}
http {{
    {temporary}
    access_log off; keepalive_requests 1000000000; server_tokens off; client_max_body_size 0;
    limit_req_status 429; limit_req_log_level info;
    proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header X-Forwarded-For $remote_addr;
    {streaming if max(job.request_bytes, job.answer_bytes) > 16384 else ""}
    {chr(10).join(zones)}
    upstream shop {{ server 127.0.0.1:{place.upstream_port}; keepalive 128; keepalive_requests 1000000000; }}
    server {{
        listen 127.0.0.1:{place.port} {tls if job.identity else ""};
        location / {{ {" ".join(limits[:job.rules])} proxy_pass http://shop; }}
        {chr(10).join(others)}
    }}
}}
"""
    return [system_program("nginx"), "-p", place.folder, "-c", place.write("nginx.conf", config)]


def haproxy_token_checks(algorithm: str, key: str) -> str:
    return f"""
    http-request set-var(txn.token) http_auth_bearer
    http-request set-var(txn.now) date
    acl known var(txn.token),jwt_header_query('$.alg') -m str {algorithm}
    acl signed var(txn.token),jwt_verify({algorithm},"{key}") -m int 1
    acl fresh var(txn.token),jwt_payload_query('$.exp','int'),sub(txn.now) -m int gt 0
    http-request return status 401 unless known signed fresh"""


def haproxy(job: Job, place: Place) -> Sequence[object]:
    """http_req_rate counts refusals too, so a limit that should let some of a flood through needs a counter."""
    key = {"ip": "src", "header.x-user": "req.hdr(x-user)", "jwt.sub": "var(txn.token),jwt_payload_query('$.sub')",
           "body.account": "req.body,json_query('$.account')"}[job.key]
    counter = "gpc0_rate" if 0 < job.rate < AMPLE else "http_req_rate"
    period, most = ("100ms", job.rate // 10) if job.rate else ("1m", 1)
    reads_body = job.key.startswith("body.")
    is_large = max(job.request_bytes, job.answer_bytes) > 16384
    config = f"""
global
    nbthread 1
    maxconn 2000  # with much less, its cap on idle upstream connections makes it close them
    {"tune.bufsize 131072" if is_large else ""}
    {"tune.pipesize 262144" if is_large else ""}
defaults
    mode http
    timeout connect 5s
    timeout client 30s
    timeout server 30s
listen shop
    bind 127.0.0.1:{place.port} {f"ssl crt {job.identity}" if job.identity else ""}
    {"option http-buffer-request" if reads_body else ""}
    {"option splice-request" if is_large and not reads_body else ""}
    {"option splice-response" if is_large else ""}
    {haproxy_token_checks(*job.token_key) if job.token_key else ""}
    stick-table type {"ip" if job.key == "ip" else "string"} size 2m expire 2m store {counter}({period})
    http-request track-sc0 {key}
    acl over sc_{counter}(0) {"ge" if counter == "gpc0_rate" else "gt"} {most}
    http-request return status 429 content-type text/plain string "Too many requests" if over
    {"http-request sc-inc-gpc0(0)" if counter == "gpc0_rate" else ""}
    option forwardfor
    http-reuse always
    server shop 127.0.0.1:{place.upstream_port}
"""
    return [system_program("haproxy"), "-db", "-f", place.write("haproxy.cfg", config)]


def responder(job: Job, port: int, status: int) -> Sequence[object]:
    return [FLOOR, port, status, job.request_bytes, job.answer_bytes]


def floor(job: Job, place: Place) -> Sequence[object]:
    return [FLOOR, place.port, place.upstream_port] if job.rate else responder(job, place.port, 429)


SERVERS: Mapping[str, Server] = {OURS: penstock, "nginx": nginx, "HAProxy": haproxy, "floor": floor}
PEERS = ("nginx", "HAProxy")


@contextmanager
def started(server: Server, job: Job, load: Load) -> Iterator[Client]:
    with ExitStack() as stack:
        place = Place(Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port(), free_port())
        stack.enter_context(serving(responder(job, place.upstream_port, 200), CLIENT_CORE, place.upstream_port))
        client = Client(load, place.port, stack.enter_context(serving(server(job, place), SERVER_CORE, place.port)))
        if not job.rate:
            client.visit_keys(max(load.keys, len(load.requests)), admitted=ADMITTED)
        yield client


def compare(job: Job, load: Load, peers: Sequence[str] = PEERS, turns: int = TURNS, by_wrk: bool = False) -> Figures:
    with ExitStack() as stack:
        contenders: dict[str, Turn] = {}
        for name in (OURS, *peers):
            client = stack.enter_context(started(SERVERS[name], job, load))
            contenders[name] = client.turn_by_wrk if by_wrk else client.turn
        figures = alternate_measures(contenders, turns)
    return figures


def request(*headers: str, body: str = "", target: str = "/") -> str:
    length = [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([f"{'POST' if body else 'GET'} {target} HTTP/1.1", "Host: shop", *headers, *length, "", body])
