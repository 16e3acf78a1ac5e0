"""Rules on jwt.CLAIM, with tokens made by PyJWT."""
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.algorithms import get_default_algorithms
from jwt.utils import base64url_encode

from edge_support import Authority, curl, limit, run, start_https
from harness import PENSTOCK, wait_for

SECRET = "correct-horse-battery-staple-" * 3
RSA = rsa.generate_private_key(65537, 2048)
P256 = ec.generate_private_key(ec.SECP256R1())
KEYS = {**{f"{family}{bits}": RSA for family in ("RS", "PS") for bits in (256, 384, 512)}, "ES256": P256,
        "ES384": ec.generate_private_key(ec.SECP384R1()), "ES512": ec.generate_private_key(ec.SECP521R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate()}
PER_USER = limit("jwt.sub", "1/h")
ROOMY = limit("jwt.sub", "100000/s")


def token(algorithm="HS256", key=None, header=None, **claims):
    return jwt.encode({"sub": "ann", "exp": int(time.time()) + 600, **claims}, key or KEYS.get(algorithm, SECRET),
                      algorithm, header)


def pem(key):
    return key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def jwk(algorithm, key=None, **members):
    return {**json.loads(get_default_algorithms()[algorithm].to_jwk((key or KEYS[algorithm]).public_key())), **members}


def ask(server, bearer, path="/"):
    return server.request(path, headers={"Authorization": f"Bearer {bearer}"})


def with_claims_of(signed, other):
    return ".".join([*other.split(".")[:2], signed.split(".")[2]])


def publish(nginx, *keys):
    staged = nginx.root / "staged"
    staged.write_text(json.dumps({"keys": keys}))
    staged.replace(nginx.root / "jwks")


@pytest.mark.parametrize("form", ["pem", "jwks"])
def test_every_algorithm_gives_a_key_and_refuses_altered_claims(gateway, nginx, tmp_path, form):
    text = (b"".join(pem(key) for key in set(KEYS.values())).decode() if form == "pem"
            else json.dumps({"keys": [jwk(algorithm, alg=algorithm) for algorithm in KEYS]}, indent=1))
    (tmp_path / "keys").write_text(text, encoding="utf-8-sig", newline="\r\n")
    section = 'jwt: {secret: [an older secret that is long enough, "${SECRET}"], key_file: keys}'
    server = gateway(nginx.url, PER_USER + section, env={"SECRET": SECRET})
    for algorithm in ["HS256", "HS384", "HS512", *KEYS]:
        good = token(algorithm, sub=algorithm)
        tries = [with_claims_of(good, token(algorithm)), good, good, token(algorithm, sub=algorithm, jti="another")]
        assert [ask(server, each).status for each in tries] == [401, 200, 429, 429], algorithm


def test_a_bad_token_is_a_401_and_charges_nobody(gateway, nginx, tmp_path):
    (tmp_path / "key.pem").write_bytes(pem(RSA))
    server = gateway(nginx.url, PER_USER + "jwt: {key_file: key.pem, algorithms: RS256, issuer: id, audience: shop}")
    ours = {"iss": "id", "aud": "shop"}
    stranger = rsa.generate_private_key(65537, 2048)
    bad = {
        "expired": token("RS256", **ours, exp=int(time.time()) - 1),
        "not valid yet": token("RS256", **ours, nbf=int(time.time()) + 300),
        "issuer": token("RS256", iss="other", aud="shop"),
        "audience": token("RS256", iss="id", aud=["bank"]),
        "algorithm": token("PS256", **ours),
        "signature": token("RS256", stranger, {"jwk": jwk("RS256", stranger), "jku": nginx.url}, **ours),
        "well-formed": "not.a.token",
        "longer": token("RS256", **ours, padding="x" * 20000),
    }
    for cause, each in bad.items():
        response = ask(server, each)
        assert response.status == 401 and cause in response.json()["detail"]
        assert response.headers["WWW-Authenticate"] == 'Bearer error="invalid_token"'
    assert not nginx.seen()
    assert ask(server, token("RS256", **ours)).status == 200


def test_a_token_cannot_choose_a_weaker_algorithm(gateway, nginx, tmp_path):
    (tmp_path / "key.pem").write_bytes(pem(RSA))
    server = gateway(nginx.url, PER_USER + "jwt: {key_file: key.pem}")
    text = token("HS256").rsplit(".", 1)[0]
    for secret in (pem(RSA), b""):
        signature = base64url_encode(hmac.digest(secret, text.encode(), "sha256")).decode()
        assert ask(server, f"{text}.{signature}").status == 401
    assert ask(server, jwt.encode({"sub": "ann", "exp": 2**32}, None, "none")).status == 401


def test_cookies_nested_claims_and_requests_without_a_token(gateway, nginx):
    rule = limit("jwt.org.Id", "1/h", "match: {path: /api}, unless: {jwt.roles: staff}")
    server = gateway(nginx.url, f"{rule}jwt: {{secret: {SECRET}, cookie: session}}")
    url, one, two = server.url + "/api", token(org={"Id": 2**70}), token(org={"Id": 2**70 + 1})
    assert [curl(url, "-b", f"a=b; session={one}")[0], curl(url, "--oauth2-bearer", one)[0]] == [200, 429]
    assert curl(url, "-b", f"session={one}", "--oauth2-bearer", two)[0] == 401
    assert ask(server, two, "/api").status == 200
    assert ask(server, token(org={"Id": 2**70}, roles=["buyer", "staff"]), "/api").status == 200
    assert server.statuses(2, "/api") == [200, 429]
    assert ask(server, "junk", "/elsewhere").status == 200


def test_a_cached_token_expires(gateway, nginx):
    server = gateway(nginx.url, f"{ROOMY}jwt: {{secret: {SECRET}}}")

    def accepted_and_short_lived():
        made = token(exp=int(time.time()) + 2)
        return ask(server, made).status == 200 and made

    cached = wait_for(accepted_and_short_lived)
    time.sleep(2.02)
    assert "expired" in ask(server, cached).json()["detail"]


@pytest.mark.threaded
def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(gateway, nginx, start_nginx, tmp_path):
    issuer = start_https(start_nginx, Authority(tmp_path), "127.0.0.1")
    publish(issuer, jwk("RS256", kid="old"))
    server = gateway(nginx.url, f"{ROOMY}jwt: {{jwks: {{url: 'https://127.0.0.1:{issuer.port}/files/jwks', "
                                "ca: authority.pem}}", workers=2)
    old, new = token("RS256", header={"kid": "old"}), token("ES256", header={"kid": "new"})
    assert {ask(server, old).status for _ in range(8)} == {200}
    publish(issuer, jwk("ES256", kid="new"), jwk("RS256", kid="old", use="enc"), {"kty": "unheard of"})
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: ask(server, new).status, range(8))) == {200}
        assert set(pool.map(lambda _: ask(server, old).status, range(8))) == {401}


def test_keys_are_refreshed_unasked_and_outlast_a_broken_issuer(gateway, nginx):
    server = gateway(nginx.url, f"{ROOMY}jwt: {{jwks: {{url: '{nginx.url}/files/jwks', refresh: 1s}}}}")
    cached = token("RS256", header={"kid": "a"})
    assert ask(server, cached).status == 503 and "status 404" in server.log()
    publish(nginx, jwk("RS256", kid="a"))
    wait_for(lambda: ask(server, cached).status == 200, "the keys")
    (nginx.root / "jwks").write_text("<html>")
    wait_for(lambda: "The last ones stay in use" in server.log(), "the warning")
    assert ask(server, token("RS256", header={"kid": "a"}, sub="bob")).status == 200
    publish(nginx, jwk("ES256", kid="a"))
    wait_for(lambda: ask(server, cached).status == 401, "the withdrawal")


@pytest.mark.parametrize("left", [[], [{"kty": "oct", "k": "c2VjcmV0"}], [{"kty": "unknown"}] * 65])
def test_a_key_stops_working_even_if_no_usable_one_is_left(gateway, nginx, left):
    publish(nginx, jwk("RS256", kid="a"))
    server = gateway(nginx.url, f"{ROOMY}jwt: {{jwks: {{url: '{nginx.url}/files/jwks', refresh: 1s}}}}")
    cached = token("RS256", header={"kid": "a"})
    assert ask(server, cached).status == 200
    publish(nginx, *left)
    wait_for(lambda: ask(server, cached).status == 401, "the withdrawal", 10)
    assert "0 of its keys are in use" in server.log()


def test_made_up_key_ids_do_not_flood_the_issuer(gateway, nginx):
    publish(nginx, jwk("RS256", kid="a"))
    started = time.monotonic()
    server = gateway(nginx.url, f"{ROOMY}jwt: {{jwks: '{nginx.url}/files/jwks'}}")
    tokens = [token("ES256", header={"kid": f"made-up-{number}"}) for number in range(40)]
    with ThreadPoolExecutor(len(tokens)) as pool:
        assert set(pool.map(lambda each: ask(server, each).status, tokens)) == {401}
    assert len(nginx.seen()) <= 1 + (time.monotonic() - started) / 2


def test_a_silent_issuer_holds_up_only_the_requests_that_need_it(gateway, nginx, upstream, connect):
    server = gateway(nginx.url, f"{ROOMY}jwt: {{secret: {SECRET}, jwks: '{upstream.url}'}}")
    fetch = upstream.accept()
    fetch.message()
    header = f"Authorization: Bearer {token('RS256')}"
    waiting = connect(server).get("/", header)
    connect(server).get("/", header).close()
    assert ask(server, token()).status == 200
    fetch.answer(json.dumps({"keys": [jwk("RS256")]}))
    assert waiting.message().status == 200


def test_keys_from_an_unverified_server_are_not_used(gateway, nginx, start_nginx, tmp_path):
    issuer = start_https(start_nginx, Authority(tmp_path), "127.0.0.1")
    publish(issuer, jwk("RS256"))
    server = gateway(nginx.url, f"{ROOMY}jwt: {{jwks: 'https://127.0.0.1:{issuer.port}/files/jwks'}}")
    wait_for(lambda: "certificate" in server.log(), "the warning")
    assert ask(server, token("RS256")).status == 503


@pytest.mark.parametrize("content, complaint", [
    (pem(rsa.generate_private_key(65537, 1024)), "2048"),
    (P256.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
     "openssl pkey -pubout"),
    (pem(RSA) + pem(P256)[:-40], "well-formed"),
    (b'{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}', "no public signing key"),
    (json.dumps(jwk("ES256", y=jwk("ES256")["x"])).encode(), "no public signing key"),
], ids=["short", "private", "cut", "symmetric", "off the curve"])
def test_check_refuses_an_unfit_key_file(tmp_path, content, complaint):
    (tmp_path / "key").write_bytes(content)
    (tmp_path / "rules.yaml").write_text("jwt: {key_file: key}\n"
                                         "gateway: {listen: '127.0.0.1:0', upstream: 'http://127.0.0.1:1'}")
    done = run(PENSTOCK, "check", tmp_path / "rules.yaml", text=True)
    assert done.returncode == 2 and "rules.yaml:1:17" in done.stderr and complaint in done.stderr, done.stderr
