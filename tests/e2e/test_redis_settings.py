"""Credentials, TLS, and the mistakes that must stop Penstock with a clear message."""
import subprocess

import pytest

from harness import PATIENCE, PENSTOCK, free_port, wait_for
from redis_fleet import rule, rules, section, wait_until_shared
from redis_servers import Sentinels, on_both

RULES = rules(rule("user", "2/day"))
LEAST_RIGHTS = ("~penstock:* +evalsha +eval +time +mget +set +zadd +zrem +zcard +zrange +zremrangebyscore +pexpire "
                "+info +select +wait +asking +cluster")


@pytest.fixture
def works(fleet):
    def check(redis_section):
        gateway, = fleet(redis_section + RULES, count=1)
        assert gateway.statuses(3, "/user") == [200, 200, 429], gateway.log()
        return gateway
    return check


@pytest.fixture
def complaint(tmp_path):
    def run(redis_section, command="serve"):
        path = tmp_path / "rules.yaml"
        gateway = f"gateway: {{listen: '127.0.0.1:0', upstream: 'http://127.0.0.1:{free_port()}'}}\n"
        path.write_text(redis_section + gateway + RULES)
        result = subprocess.run([PENSTOCK, command, path], capture_output=True, text=True, timeout=PATIENCE)
        assert result.returncode == 2 and "rules.yaml:1:" in result.stderr, result.stderr
        assert "hush" not in result.stderr + result.stdout
        return result.stderr
    return run


@on_both
def test_passwords(start_redis, works, complaint):
    server = start_redis("requirepass hush/@%")
    works(section(f"redis://:hush%2F%40%25@127.0.0.1:{server.port}/3"))
    works(section(server.url.replace("redis:", "valkey:"), password="hush/@%"))
    assert "WRONGPASS" in complaint(section(server.url, password="hush"))
    assert "needs a password" in complaint(section(server.url))
    assert "database number" in complaint(section(server.url + "/99", password="hush/@%"))


@on_both
def test_acl_users(start_redis, works, complaint):
    server = start_redis(f"user least on >hush {LEAST_RIGHTS}", "user timeless on >hush ~* +@all -time",
                         "user elsewhere on >hush ~shop:* +@all", "user modest on >hush ~* +@all -@dangerous",
                         "user default off")
    works(section(f"redis://least:hush@localhost:{server.port}"))
    assert "+info" in complaint(section(server.url, username="modest", password="hush"))
    works(section(server.url, username="modest", password="hush", prefix="other:", accept_eviction=True))
    assert "refused a call" in complaint(section(server.url, username="timeless", password="hush"))
    assert "NOPERM" in complaint(section(server.url, username="elsewhere", password="hush"))


def test_a_unix_socket(start_redis, works, tmp_path):
    start_redis(f"unixsocket {tmp_path}/r.sock")
    works(section(f"unix://{tmp_path}/r.sock?db=1"))


def make_certificate(folder, name):
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}", "-keyout", folder / f"{name}.key",
                    "-out", folder / f"{name}.pem"], check=True, capture_output=True)


@on_both
def test_tls_with_a_client_certificate(start_redis, works, complaint, tmp_path):
    for name in "localhost", "client":
        make_certificate(tmp_path, name)
    port = free_port()
    start_redis(f"tls-port {port}", f"tls-cert-file {tmp_path}/localhost.pem", f"tls-key-file {tmp_path}/localhost.key",
                f"tls-ca-cert-file {tmp_path}/client.pem")
    tls = {"ca": "localhost.pem", "certificate": "client.pem", "key": "client.key"}
    works(section(f"rediss://localhost:{port}", tls=tls))
    works(section(f"rediss://127.0.0.1:{port}/1", tls={**tls, "server_name": "localhost"}))
    assert "mismatch" in complaint(section(f"rediss://127.0.0.1:{port}", tls=tls))
    assert "TLS handshake" in complaint(section(f"rediss://localhost:{port}"))


@on_both
def test_an_eviction_policy_must_be_accepted(start_redis, works, complaint):
    server = start_redis("maxmemory 100mb", "maxmemory-policy volatile-lru")
    assert "volatile-lru" in complaint(section(server.url))
    works(section(server.url, accept_eviction=True))


def test_a_fault_that_comes_after_the_start_is_logged_and_may_be_mended(start_redis, works):
    server = start_redis()
    gateway = works(section(server.url))
    server("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    server("CLIENT", "KILL", "TYPE", "normal")
    wait_for(lambda: "allkeys-lru" in gateway.log(), "the complaint")
    assert gateway.request("/user?key=new").status == 503
    server("CONFIG", "SET", "maxmemory-policy", "noeviction")
    wait_until_shared([gateway], "user")


def test_nodes_must_agree_on_key_secret(start_redis, fleet, works, complaint):
    server = start_redis()
    works(section(server.url, key_secret="hush" * 4))
    assert fleet(section(server.url, key_secret="hush" * 4) + RULES, count=1)[0].request("/user").status == 429
    assert "different key_secret" in complaint(section(server.url))


def test_sentinels_and_their_name_go_together(start_redis, complaint):
    group = Sentinels(start_redis)
    assert "is a sentinel" in complaint(section(group.urls))
    assert "no primary by the name" in complaint(section(group.urls, sentinel={"name": "typo"}))
    assert "is no sentinel" in complaint(section(group.primary.url, sentinel={"name": "shop"}))


@pytest.mark.parametrize("settings, cause", [
    ("{}", "url"),
    ("{url: []}", "from 1 to 32"),
    ("{url: '127.0.0.1:6379'}", "must begin with redis://"),
    ("{url: 'redis://:hush%zz@db'}", "%25"),
    ("{url: 'redis://:hush@db:70000'}", "port"),
    ("{url: 'redis://db/0?timeout=1'}", "only a database number"),
    ("{url: 'unix://redis.sock'}", "absolute path"),
    ("{url: ['redis://a', 'rediss://b']}", "must agree"),
    ("{url: 'redis://:hush@db', password: hush}", "give only one"),
    ("{url: 'redis://db', timeot: 1s}", "timeout"),
    ("{url: 'redis://db', timeout: 0ms}", "from 1ms"),
    ("{url: 'redis://db', prefix: '{shop}'}", "may not hold"),
    ("{url: 'redis://db', key_secret: hush}", "at least 16"),
    ("{url: 'redis://db', tls: {ca: ca.pem}}", "rediss://"),
    ("{url: 'rediss://db', tls: {ca: missing.pem}}", "missing.pem"),
])
def test_check_names_the_mistake(complaint, settings, cause):
    assert cause in complaint(f"redis: {settings}\n", "check")
