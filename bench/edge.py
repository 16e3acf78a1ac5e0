"""What TLS, tokens and body fields cost the gateway, beside the peers that have them."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gateway import MEBIBYTE, PROXYING, REFUSING
from gateway_rig import KEY, Load, Tables
from gateway_servers import AMPLE, PEERS, Job, compare, request
from report import wanted

SECRET = "a-secret-for-this-benchmark-alone"
USERS = 500
Row = tuple[str, Job, Load, Sequence[str]]


def tls_rows(folder: Path) -> Iterator[Row]:
    identity = folder / "identity.pem"
    options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", "-x509", *options.split(), "-keyout", "-"]
    identity.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    refusing, proxying = Job(0, identity=identity), Job(AMPLE, identity=identity)
    flood, traffic = (replace(load, tls=True, connections=32) for load in (REFUSING, PROXYING))
    once = replace(flood, requests=[request("Connection: close")], connections=8, reconnects=True)
    yield "TLS: refusing a flood", refusing, flood, PEERS
    yield "TLS: proxying admitted requests", proxying, traffic, PEERS
    yield "TLS: downloads of 1 MiB", replace(proxying, answer_bytes=MEBIBYTE), replace(traffic, connections=4), PEERS
    yield "TLS: a new connection for each request", refusing, once, PEERS
    yield "TLS: a new connection that resumes a session", refusing, replace(once, resumes=True), PEERS


def signer(algorithm: str, folder: Path) -> tuple[object, str]:
    """Returns the signing key, and the secret or the public key's file that the servers verify tokens with."""
    if algorithm == "HS256":
        return SECRET, SECRET
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey
    key = rsa.generate_private_key(65537, 2048) if algorithm == "RS256" else ec.generate_private_key(ec.SECP256R1())
    path = folder / f"{algorithm}.pem"
    path.write_bytes(key.public_key().public_bytes(serialization.Encoding.PEM,
                                                   serialization.PublicFormat.SubjectPublicKeyInfo))
    return key, str(path)


def token_rows(algorithm: str, folder: Path) -> Iterator[Row]:
    """A forgery is a good token with eight characters of its signature changed. It gets a 401 or a 429."""
    key, public = signer(algorithm, folder)
    claims = {"iss": "https://id.example/", "exp": int(time.time()) + 3600, "scope": "buy sell"}
    tokens = [jwt.encode({"sub": f"user-{user}", **claims}, key, algorithm)  # type: ignore[arg-type]
              for user in range(USERS)]
    good = [request(f"Authorization: Bearer {token}") for token in tokens]
    forged = [request(f"Authorization: Bearer {tokens[0][:-20]}{KEY}{tokens[0][-12:]}")]
    job = Job(AMPLE, "jwt.sub", token_key=(algorithm, public))
    yield f"{algorithm}: proxying for {USERS} users", job, replace(PROXYING, requests=good), ["HAProxy"]
    if algorithm == "RS256":
        yield "RS256: refusing one user", replace(job, rate=0), replace(REFUSING, requests=good[:1]), ["HAProxy"]
    yield f"{algorithm}: forged tokens that all differ", job, Load(forged, refused="HTTP/1.1 4", keys=0), ["HAProxy"]


def body_rows() -> Iterator[Row]:
    for lines in (5, 2000):
        order = {"lines": [{"sku": f"sku-{line}", "price": 12.5} for line in range(lines)], "account": "a-1"}
        body = json.dumps(order)
        load = replace(REFUSING, requests=[request("Content-Type: application/json", body=body)], connections=16)
        job = Job(0, "body.account", request_bytes=len(body))
        yield f"refusing by a field of {len(body):,} bytes of JSON", job, load, ["HAProxy"]


def run() -> None:
    tables = Tables("edge", "Requests with TLS, tokens or body fields", "They are measured in the same way as the "
                    "gateway's other rows. TLS is version 1.3, with a P-256 certificate. The forged tokens all come "
                    "from one address, so once that address has reached the limit on invalid tokens, Penstock refuses "
                    "them without checking their signatures.")
    with tempfile.TemporaryDirectory() as name:
        tokens = [token_rows(algorithm, Path(name)) for algorithm in ("HS256", "RS256", "ES256")]
        for rows in (tls_rows(Path(name)), *tokens, body_rows()):
            for work, job, load, peers in rows:
                if wanted(work):
                    tables.add(work, compare(job, load, peers), 1 if load.reconnects else None)
    tables.publish()
