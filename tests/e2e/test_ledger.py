"""Transfers, failures, refunds and retries over three nodes, while they and Redis are killed. A ledger that knows only
what the callers were told judges the result."""
import collections
import contextlib
import http.client
import itertools
import json
import random
import threading
import time
from decimal import Decimal

import pytest

from harness import PATIENCE, free_port, request, wait_for

CAP = Decimal(50000)
RULES = [{"name": "daily", "key": ["account"], "cost": "amount", "decimals": 2, "algorithm": "sliding-window",
          "rate": f"{CAP}/day", "refund": ["5xx"]},
         {"name": "count", "key": ["account"], "total": 1_000_000, "refund": ["5xx"]}]
# The first accounts reach their cap early. The last ones are left alone around each fault, so they must end exact.
LARGE, SMALL, CALM = ([f"{kind}-{number}" for number in range(4)] for kind in ("large", "small", "calm"))


class Ledger:
    """A refund leaves it before it is asked for, and a transfer enters it once it is allowed. So it never holds more
    than the nodes have promised."""

    def __init__(self):
        self.lock = threading.Lock()
        self.used = collections.defaultdict(Decimal)
        self.in_doubt = collections.defaultdict(Decimal)  # of calls whose answer was lost or was "try again"
        self.events = collections.Counter()

    def add(self, account, amount, event):
        with self.lock:
            self.used[account] += amount
            self.events[event] += 1
            assert self.used[account] <= CAP, f"{account} is over its cap"

    def doubt(self, account, amount):
        with self.lock:
            self.in_doubt[account] += amount


class Teller:
    """Tries each call on one node after another, until one gives a definite answer."""

    def __init__(self, ports, ledger, seed):
        self.ports, self.ledger, self.random = ports, ledger, random.Random(seed)
        self.keys = (f"{seed}-{number}" for number in itertools.count())

    def call(self, name, **fields):
        """Returns the answer, and whether an earlier try may have been carried out."""
        deadline, is_repeat = time.monotonic() + 2 * PATIENCE, False
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, http.client.HTTPException):
                answer = request(self.random.choice(self.ports), f"/v1/{name}", "POST", body=json.dumps(fields))
                if answer.status not in (409, 503):
                    return answer, is_repeat
            is_repeat = True
            time.sleep(0.02)
        raise AssertionError(f"no node has answered {name} {fields}")

    def transfer(self, account, amount, key):
        answer, is_repeat = self.call("check", attributes={"account": account, "amount": str(amount)},
                                      idempotency_key=key, receipt=True)
        assert answer.status in (200, 429), answer.body
        if is_repeat:
            self.ledger.doubt(account, amount)
        self.ledger.add(account, amount * (answer.status == 200), "allowed" if answer.status == 200 else "refused")
        return answer.json().get("receipt")

    def refund(self, account, amount, receipt):
        self.ledger.add(account, -amount, "refunded")
        name, fields = self.random.choice([("refund", {}), ("report", {"outcome": 502})])
        answer, is_repeat = self.call(name, receipt=receipt, **fields)
        assert answer.status == 204 or (answer.status == 404 and is_repeat), answer.body
        if answer.status == 404:  # the earlier try may have been lost with Redis's data
            self.ledger.doubt(account, amount)

    def serve_customer(self, account):
        """A transfer that fails is refunded, and then tried again under the same key."""
        amount = Decimal(self.random.randrange(1, 900_000 if account in LARGE else 2000)) / 100
        key, refunded = next(self.keys), []
        while (receipt := self.transfer(account, amount, key)) and self.random.random() < 0.4:
            self.refund(account, amount, receipt)
            refunded.append(receipt)
        return refunded, receipt and (account, amount, receipt)


class Branch:
    """Tellers at work, for as long as the `with` lasts."""

    def __init__(self, ports, ledger):
        self.ledger = ledger
        self.accounts = LARGE + SMALL + CALM
        self.serving = {}
        self.refunded, self.standing, self.failures = [], [], []
        self.is_over = False
        self.threads = [threading.Thread(target=self.work, args=[Teller(ports, ledger, seed)]) for seed in range(4)]

    def work(self, teller):
        try:
            while not self.is_over:
                with self.ledger.lock:
                    account = self.serving[teller] = teller.random.choice(self.accounts)
                refunded, standing = teller.serve_customer(account)
                self.refunded += refunded
                self.standing += filter(None, [standing])
                time.sleep(0.005)
        except AssertionError as failure:
            self.failures.append(failure)

    def run_for(self, transfers):
        goal = self.ledger.events["allowed"] + transfers
        wait_for(lambda: self.ledger.events["allowed"] >= goal or self.failures, "transfers", 2 * PATIENCE)
        assert not self.failures

    @contextlib.contextmanager
    def fault(self):
        self.run_for(60)
        with self.ledger.lock:
            self.accounts = LARGE + SMALL
        wait_for(lambda: not set(self.serving.values()) & set(CALM), "the calm accounts")
        yield
        self.run_for(20)
        self.accounts = LARGE + SMALL + CALM

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_over = True
        for thread in self.threads:
            thread.join()
        assert not self.failures


@pytest.mark.threaded
@pytest.mark.parametrize("flavour", ["redis", "mixed"])
def test_the_ledger_never_exceeds_a_cap_and_ends_equal_to_the_fleets(one_redis, node, tmp_path):
    ports, ledger = [free_port() for _ in range(3)], Ledger()
    nodes = [node(*RULES, api={"listen": f"127.0.0.1:{port}"}, redis={"url": one_redis.url, "timeout": "5s"},
                  decision_log=str(tmp_path / f"decisions-{port}.jsonl")) for port in ports]
    with Branch(ports, ledger) as branch:
        with branch.fault():
            nodes[0].restart(crash=True)
        with branch.fault():  # Redis comes back empty
            one_redis.kill()
            one_redis.start()
        one_redis("SAVE")
        with branch.fault():  # Redis comes back from that snapshot, while a node is down
            nodes[1].kill()
            one_redis.kill()
            one_redis.start()
            nodes[1].start()
        with branch.fault():  # everything is killed at once
            for each in [*nodes, one_redis]:
                each.kill()
            (one_redis.folder / "dump.rdb").unlink()
            for each in [one_redis, *nodes]:
                each.start()
    assert min(ledger.events[event] for event in ("allowed", "refused", "refunded")) > 10

    teller = Teller(ports, ledger, "closing")
    for receipt in branch.refunded[::10]:
        assert teller.call("refund", receipt=receipt)[0].status == 404
    for account, amount, receipt in branch.standing[::10]:
        teller.refund(account, amount, receipt)
    for account in LARGE + SMALL + CALM:
        answer, _ = teller.call("check", attributes={"account": account, "amount": "0"}, cost=0, details=True)
        daily = json.loads(answer.body, parse_float=Decimal)["rules"][0]
        used = CAP - daily["remaining"]
        assert ledger.used[account] <= used <= ledger.used[account] + ledger.in_doubt[account], account
        assert account not in CALM or used == ledger.used[account]

    for each in nodes:
        each.stop()
    lines = [json.loads(line, parse_float=Decimal) for path in tmp_path.glob("decisions-*") for line in path.open()]
    logged = collections.defaultdict(Decimal)
    for line in lines:
        if line.get("rule") == "daily":
            logged[line["key"]] += line["amount"] * {"charge": 1, "refund": -1, "refusal": 0}[line["event"]]
    assert [logged[account] for account in CALM] == [ledger.used[account] for account in CALM]
