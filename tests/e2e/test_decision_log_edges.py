"""The decision log for requests that no plain rule decides: own limits, rooms, outages and secrets in a path."""
from redis_fleet import section
from service_support import rule
from test_decision_log import brief, lines_of


def test_a_refusal_by_the_callers_own_limit_is_logged(service, tmp_path):
    log = tmp_path / "log"
    wire = service(f"decision_log: {log}\nadmin: {{listen: '127.0.0.1:0', show_keys: key}}\n").wire()
    assert [wire("CL.THROTTLE", "ada", 0, 1, 60)[0] for _ in range(2)] == [0, 1]
    assert brief(lines_of(log, 1)) == ["refusal #caller ada 1 0"]


def test_a_request_that_skips_the_door_is_a_refusal_and_a_place_in_line_is_not(gateway, backend, tmp_path):
    log = tmp_path / "log"
    server = gateway(backend.url, f"""decision_log: {log}
rules:
  - {{name: sale, match: {{path: /door}}, algorithm: token-bucket, rate: 1/min,
     on_refuse: {{waiting_room: {{pass: 1min, protects: {{path: /cart}}}}}}}}""")
    assert [server.request(path).status == 200 for path in ("/door", "/door", "/cart")] == [True, False, False]
    assert [(line["verdict"], line["request"]["path"]) for line in lines_of(log, 1)] == [("never", "/cart")]


def test_a_charge_that_is_allowed_without_redis_is_logged(service, start_redis, tmp_path):
    log, redis = tmp_path / "log", start_redis()
    node = service(rule("algorithm: fixed-window, rate: 5/day, on_store_failure: allow") + section(redis.url)
                   + f"decision_log: {log}\n")
    redis.kill()
    assert node.check("ada").status == 200
    assert brief(lines_of(log, 1)) == ["charge limit ada 1 None"]


def test_a_secret_key_is_masked_in_the_path_too(gateway, backend, tmp_path):
    log = tmp_path / "log"
    server = gateway(backend.url, f"""decision_log: {log}
rules: [{{name: r, match: {{path: "/cards/{{card}}/pay"}}, key: param.card, algorithm: fixed-window, rate: 5/day}}]""")
    for card in "4111111111111111", "%34111111111111111":
        server.request(f"/cards/{card}/pay")
    assert [line["request"]["path"].split("/")[2][:4] for line in lines_of(log, 2)] == ["••••"] * 2
    assert "111111111111111" not in log.read_text()
