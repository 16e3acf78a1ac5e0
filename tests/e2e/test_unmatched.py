"""`unmatched: refuse`, through every way in."""
from replay_support import replay, verdicts
from service_support import OVER_LIMIT, RateLimitResponse, descriptor, rate_limit_request

RULES = """unmatched: refuse
rules:
  - {name: pay, match: {path: /pay}, algorithm: fixed-window, rate: 5/h}
  - {name: health, match: {path: /healthz}, algorithm: fixed-window, rate: unlimited}
  - {name: trial, algorithm: fixed-window, rate: 5/h, mode: shadow}
"""


def test_the_gateway_answers_403(gateway, backend):
    server = gateway(backend.url, RULES)
    assert [server.request(path).status for path in ("/pay", "/healthz", "/pya")] == [200, 200, 403]
    assert [path for _, path, _ in backend.seen] == ["/pay", "/healthz"]


def test_the_decision_service_says_never(service):
    node = service(RULES)
    for more in {}, {"details": True}, {"receipt": True, "idempotency_key": "k"}:
        answer = node.post("/v1/check", {"attributes": {"path": "/pya"}, **more})
        assert (answer.status, answer.json()["verdict"], answer.json().get("rule")) == (429, "never", None)
    assert node.wire()("PENSTOCK.CHECK", 1, "path", "/pya")[0] == "never"
    assert RateLimitResponse(node.method()(rate_limit_request(descriptor(path="/pya")))).code == OVER_LIMIT


def test_replay_counts_them_as_refused(tmp_path):
    traffic = "time,path\n0,/pay\n1,/pya\n"
    assert verdicts(tmp_path, RULES, traffic) == "allow never"
    assert "1 refused because no rule covers it" in replay(tmp_path, RULES, traffic).stdout
