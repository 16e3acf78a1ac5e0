"""examples/finance.yaml, used as docs/money.md says."""
import json
import re
import shlex
import time
from decimal import Decimal
from pathlib import Path

import jwt
import pytest

from harness import request, wait_for
from operate_support import penstock

ROOT = Path(__file__).resolve().parents[2]
GUIDE = (ROOT / "docs" / "money.md").read_text()
SECRET = "0123456789abcdef" * 4


class Bank:
    def __init__(self, server):
        self.server = server

    def post(self, path, body=None, status=200, key=None, **claims):
        """`status` is the backend's answer. Returns the gateway's."""
        token = jwt.encode({"sub": "ada", "exp": int(time.time()) + 600, **claims}, SECRET)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", "X-Status": str(status),
                   **({"Idempotency-Key": key} if key else {})}
        return self.server.request(path, "POST", headers, json.dumps(body or {})).status

    def call(self, name, body):
        return request(self.server.port_of("api"), f"/v1/{name}", "POST", body=body)

    def left(self):
        attributes = {"method": "POST", "path": "/transfers", "jwt.sub": "ada"}
        answer = self.call("check", json.dumps({"attributes": attributes, "cost": 0, "details": True}))
        return [str(each["remaining"]) for each in json.loads(answer.body, parse_float=Decimal)["rules"][:2]]


@pytest.fixture
def bank(store, backend, serve):
    wait_for(lambda: (16 * 3600 - time.time()) % 86400 > 20, "midnight in the accounts' time zone to pass")
    text = (ROOT / "examples" / "finance.yaml").read_text().replace("http://127.0.0.1:3000", backend.url)
    sections = "".join(f"{name}: {json.dumps(value)}\n" for name, value in store.items())
    return Bank(serve(re.sub(r"listen: 127.0.0.1:\d+", "listen: 127.0.0.1:0", text) + sections,
                      env={"JWT_SECRET": SECRET}))


def test_transfers_through_the_gateway(bank, backend):
    assert bank.post("/transfers", {"amount": 50000}, status=422, key="a") == 422
    assert [bank.post("/transfers", {"amount": 50000}, key="a") for _ in range(2)] == [200, 200]
    assert bank.left() == ["0.00", "150000.00"]
    assert bank.post("/transfers", {"amount": 1}, key="a") == 422
    assert bank.post("/transfers", {"amount": 0.01}, key="b") == 429
    assert bank.post("/transfers", {"amount": 10000}, key="c", daily_limit=60000) == 200
    assert bank.post("/transfers", {"amount": 0.01}, key="d", daily_limit=60000) == 429
    assert bank.post("/transfer", {"amount": 1}) == 403
    assert [json.loads(body)["amount"] for _, _, body in backend.seen] == [50000, 50000, 50000, 10000]


def test_a_transfer_from_a_program_with_its_refund_and_retry(bank, tmp_path):
    call = re.search(r"/v1/check -d '(.*?)'", GUIDE, re.S)[1]
    for _ in range(3):
        first, repeat = (bank.call("check", call).json() for _ in range(2))
        assert first == repeat and bank.left() == ["48799.50", "198799.50"]
        refund = json.dumps({"receipt": first["receipt"]})
        assert [bank.call("refund", refund).status for _ in range(2)] == [204, 404]
        assert bank.left() == ["50000.00", "200000.00"]
    bank.server.stop()
    lines = [json.loads(line) for line in (tmp_path / "decisions.jsonl").open()]
    assert sorted(line["event"] for line in lines if line["rule"] == "daily-amount") == ["charge"] * 3 + ["refund"] * 3


def test_an_operator_looks_after_one_customer(bank, tmp_path):
    for command in re.findall(r"^penstock admin (.*)$", GUIDE, re.M):
        result = penstock("admin", "--url", f"http://127.0.0.1:{bank.server.admin_port}",
                          *shlex.split(command, comments=True))
        assert result.returncode == 0, result.stderr
    assert bank.left() == ["85000.00", "80000.00"]
    bank.server.stop()
    lines = [json.loads(line) for line in (tmp_path / "decisions.jsonl").open()]
    assert [(line["event"], line["key"], line["amount"]) for line in lines] == [
        ("standing_override", "ada", 80000), ("top_up", "ada", 5000), ("load", "ada", 120000)]


def test_logins_and_quotas(bank):
    def log_in(user, status):
        return bank.post("/login", {"user": user}, status)

    statuses = [401, 401, 200, 401, 503, 401, 200]
    assert [log_in("eve", status) for status in statuses] == statuses
    assert [log_in(user, 401) for user in ("eve", "Eve", "EVE")] + [log_in("eve", 200)] == [401, 401, 401, 429]
    assert [bank.post("/statements", customer_since="2024-01-31") for _ in range(4)] == [200, 200, 200, 429]
    assert [bank.post("/exchanges", {"amount": amount}) for amount in (49999.99, 0.02, 0.01)] == [200, 429, 200]
