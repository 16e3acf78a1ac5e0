"""What the four algorithms promise, in exact fractions of a second. It shares nothing with the program."""
import json
import math
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

HEADER = "line,time,verdict,rule,wait,retry_after,remaining"
Request = namedtuple("Request", "line time attributes cost")


def fixed_point(units, decimals):
    whole, part = divmod(units, 10**decimals)
    return f"{whole}.{part:0{decimals}}" if decimals else str(whole)


def seconds(time):
    return fixed_point(math.ceil(time * 10**9), 9)


class Bucket:
    def __init__(self, rule):
        self.rule, self.level, self.time = rule, 0, 0
        self.rate = Fraction(rule.count) / rule.period

    def advance(self, now):
        self.level, self.time = max(0, self.level - (now - self.time) * self.rate), now

    def left(self):
        return max(0, self.rule.most - self.level)

    def charge(self, cost):
        self.level += cost

    def overflow(self, cost):
        return Fraction(max(0, self.level + cost - self.rule.most)) / self.rate


class TokenBucket(Bucket):
    def wait(self, cost):
        return self.overflow(cost)

    def retry_after(self, cost):
        return self.overflow(cost) - (self.rule.max_wait or 0)


class LeakyBucket(Bucket):
    def wait(self, cost):
        return self.level / self.rate

    def retry_after(self, cost):
        return max(self.overflow(cost), self.wait(cost) - self.rule.max_wait if self.rule.max_wait else 0)


class Window:
    """Charges, each with the time at which it stops counting."""

    def __init__(self, rule):
        self.rule, self.charges = rule, []

    def advance(self, now):
        self.now = now
        self.charges = [(end, cost) for end, cost in self.charges if end > now]

    def left(self):
        return self.rule.count - sum(cost for _, cost in self.charges)

    def wait(self, cost):
        return 0

    def retry_after(self, cost):
        lacking, time = cost - self.left(), self.now
        for end, charged in self.charges:
            if lacking > 0:
                lacking, time = lacking - charged, end
        return time - self.now


class SlidingWindow(Window):
    def charge(self, cost):
        period, slots = self.rule.period, self.rule.slots or (100 if self.rule.period >= 86400 else 10)
        if self.rule.count * 10**self.rule.decimals > slots and self.charges:
            latest = self.charges[-1][0] - period
            if latest * slots // period == self.now * slots // period:
                cost += self.charges.pop()[1]
        self.charges.append((self.now + period, cost))


class FixedWindow(Window):
    def charge(self, cost):
        end, used = self.charges.pop() if self.charges else (self.end(), 0)
        self.charges.append((end, used + cost))

    def end(self):
        if self.rule.align:
            return self.now + self.rule.period
        if self.rule.timezone:
            today = datetime.fromtimestamp(math.floor(self.now), ZoneInfo(self.rule.timezone))
            return int((today.replace(hour=0, minute=0, second=0) + timedelta(days=1)).timestamp())
        return (self.now // self.rule.period + 1) * self.rule.period


ALGORITHMS = {
    "token-bucket": TokenBucket,
    "leaky-bucket": LeakyBucket,
    "sliding-window": SlidingWindow,
    "fixed-window": FixedWindow,
}


@dataclass
class Rule:
    name: str
    algorithm: str
    count: int
    period: Fraction
    key: tuple = ()
    match: dict = None
    capacity: int = None
    max_wait: Fraction = None
    slots: int = None
    align: str = None
    timezone: str = None  # for a period of one day
    cost: str = None
    decimals: int = 0
    mode: str = None

    @property
    def most(self):
        return self.capacity or self.count

    def covers(self, request):
        return all(request.attributes.get(name) == value for name, value in (self.match or {}).items())

    def settings(self):
        given = {name: value for name, value in vars(self).items() if value and name not in ("count", "period")}
        if self.max_wait:
            given["max_wait"] = f"{self.max_wait * 1000}ms"
        return {**given, "rate": f"{self.count}/" + ("day" if self.timezone else f"{self.period * 1000}ms")}


def rule_file(rules):
    return json.dumps({"rules": [rule.settings() for rule in rules]}, indent=1)


class Outcome:
    def __init__(self, rule, key, state, request):
        self.rule, self.key, self.state = rule, key, state
        self.cost = Fraction(request.attributes[rule.cost]) if rule.cost and request.cost else request.cost
        state.advance(request.time)
        if self.cost > rule.most or not rule.count:
            self.verdict, self.retry_after = "never", 0
        else:
            self.retry_after = state.retry_after(self.cost)
            self.verdict = "deny" if self.retry_after > 0 else "allow"
            self.wait = state.wait(self.cost)

    def units_left(self):
        return math.floor(self.state.left() * 10**self.rule.decimals) if self.rule.count else 0

    def weight(self):
        """Lowest for the outcome that a decision names."""
        if self.verdict == "allow":
            return 2, Fraction(self.units_left(), 10**self.rule.decimals)
        return self.verdict == "deny", -math.ceil(self.retry_after * 10**9)


def row(request, outcomes):
    start = f"{request.line},{seconds(request.time)}"
    if not outcomes:
        return f"{start},allow,,{seconds(0)},,"
    named = min(outcomes, key=Outcome.weight)
    wait = seconds(max(outcome.wait for outcome in outcomes)) if named.verdict == "allow" else ""
    retry_after = seconds(named.retry_after) if named.verdict == "deny" else ""
    remaining = fixed_point(named.units_left(), named.rule.decimals)
    return f"{start},{named.verdict},{named.rule.name},{wait},{retry_after},{remaining}"


def decide(rules, requests):
    """Returns the lines of --decisions, and by rule name the key of each request that the rule refused."""
    states, rows, refusals = {}, [HEADER], defaultdict(list)
    for request in sorted(requests, key=lambda request: (request.time, request.line)):
        outcomes = []
        for rule in (rule for rule in rules if rule.covers(request)):
            key = ",".join(request.attributes[name] for name in rule.key)
            if (rule.name, key) not in states:
                states[rule.name, key] = ALGORITHMS[rule.algorithm](rule)
            outcomes.append(Outcome(rule, key, states[rule.name, key], request))
        enforced = [outcome for outcome in outcomes if outcome.rule.mode != "shadow"]
        admitted = all(outcome.verdict == "allow" for outcome in enforced)
        for outcome in outcomes:
            if outcome.verdict != "allow":
                refusals[outcome.rule.name].append(outcome.key)
            elif admitted and outcome.cost:
                outcome.state.charge(outcome.cost)
        rows.append(row(request, enforced))
    return rows, refusals
