"""Traffic as servers, spreadsheets and programs write it, and as it gets damaged."""
import gzip
import json
import random
import subprocess

import pytest

from replay_support import (START, decisions, error, log_line, one_rule, refused_keys, replay, run, verdicts,
                            write_files)

BY_USER, BY_IP = one_rule("user"), one_rule("ip")
CSV = "time,user\n1,ann\n2,bo\n3,ann\n"
JSON_LINES = '{"time":1,"user":"ann"}\n{"time":2,"user":"bo"}\n{"time":3,"user":"ann"}\n'
LOG = "".join(log_line(second, tail=f" user={user}") for second, user in enumerate(["ann", "bo", "ann"]))
MIB = 1 << 20

SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "no final newline": lambda text: text.rstrip(),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "name in capitals": lambda text: text.replace("user", "USER"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "two gzip members": lambda text: gzip.compress(text[:15].encode()) + gzip.compress(text[15:].encode()),
}


def key_of(folder, name, lines):
    """The value that the rules get for an attribute, as the summary shows it."""
    return list(refused_keys(replay(folder, one_rule(name, "0/s", "exact_key: true"), lines).stdout))


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("traffic", [CSV, JSON_LINES, LOG], ids=["csv", "jsonl", "log"])
def test_how_a_file_was_saved_changes_nothing(tmp_path, traffic, saving):
    result = replay(tmp_path, BY_USER, SAVINGS[saving](traffic))
    assert (result.stdout, result.stderr) == (replay(tmp_path, BY_USER, traffic).stdout, "")
    assert refused_keys(result.stdout) == {"ann": 1}


@pytest.mark.parametrize("traffic", [CSV.encode(), gzip.compress(CSV.encode())], ids=["plain", "gzip"])
def test_stdin_may_bring_a_byte_at_a_time(tmp_path, traffic):
    command = write_files(tmp_path, BY_USER, traffic)
    trickle = ["sh", "-c", 'head -c1 "$0"; sleep 0.2; tail -c+2 "$0"', command[-1]]
    with subprocess.Popen(trickle, stdout=subprocess.PIPE) as source:
        assert refused_keys(run([*command[:-1], "-"], stdin=source.stdout).stdout) == {"ann": 1}


def test_bad_gzip_is_an_error_not_a_shorter_log(tmp_path):
    packed = gzip.compress("".join(log_line(second) for second in range(5000)).encode())
    assert "cut short" in error(tmp_path, BY_IP, packed[:len(packed) // 2])
    assert "cut short" in error(tmp_path, BY_IP, packed[:-1])
    assert "gzip data is damaged" in error(tmp_path, BY_IP, packed[:-8] + bytes(8))
    assert "followed by something else" in error(tmp_path, BY_IP, packed + LOG.encode())


@pytest.mark.parametrize("traffic, cause", [
    ("", "no readable request"),
    ("time,user\n", "no readable request"),
    ("Dear diary,\ntoday it rained.\n", "nothing is readable"),
    ("when,user\n1,ann\n", "`time` column"),
    (random.Random(1).randbytes(100_000), "nothing is readable"),
    (CSV.encode("utf-16"), "UTF-16"),
    (json.dumps([{"time": 1}], indent=1), "JSON array"),
    (log_line(request="-") * 3, "no readable request"),
], ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "")
def test_a_file_with_nothing_readable_is_an_error(tmp_path, traffic, cause):
    assert cause in error(tmp_path, BY_USER, traffic)


@pytest.mark.parametrize("traffic", [
    CSV.replace(",", ";"),
    CSV.replace(",", "\t"),
    CSV.replace(",", "|"),
    CSV.replace(",", " , "),
    CSV.replace("\n", ",\n"),
    "sep=;\n" + CSV.replace(",", ";"),
    "Requests of Monday,\nExported by, finance\n,\n" + CSV,
    CSV.replace("2,", ",\n2,"),
    '"user","note","time"\n"ann","two\r\nlines, and ""quotes""","1"\nbo,5" disk,2\n"ann",,3\n',
])
def test_csv_dialects(tmp_path, traffic):
    assert verdicts(tmp_path, BY_USER, traffic) == "allow allow deny"


def test_a_decimal_comma_between_semicolons(tmp_path):
    rules = one_rule("user", "2000/day", "cost: amount, decimals: 3")
    row, = decisions(tmp_path, rules, "time;user;amount\n1,250;ann;1250,125\n")
    assert (row["time"], row["remaining"]) == ("1.250000000", "749.875")
    assert key_of(tmp_path, "user", "time;user\n1;2,5\n") == ["2,5"]
    for amount in ("1,250", "1.250"):
        assert f"line 2: the amount {amount} may have" in error(tmp_path, rules, f"time;user;amount\n1;ann;{amount}\n")


def test_a_csv_row_is_numbered_by_the_line_that_it_starts_on(tmp_path):
    traffic = 'time,user\n1,"a\n\nb"\n2,"a ""b"""\n'
    assert [row["line"] for row in decisions(tmp_path, BY_USER, traffic)] == ["2", "5"]
    assert sorted(key_of(tmp_path, "user", traffic)) == ['a "b"', r"a\x0A\x0Ab"]


def test_quoted_line_breaks_survive_the_edges_of_the_read_buffer(tmp_path):
    rows = "".join(f'{second},"{"x" * (second % 97)}\n\n","a\nb"\n' for second in range(20_000))
    assert refused_keys(replay(tmp_path, one_rule("user", "0/s"), "time,note,user\n" + rows).stdout) == {
        r"a\x0Ab": 20_000}


@pytest.mark.parametrize("text, expected", [
    ("1800000000.123456789", "1800000000.123456789"),
    ("46546.409722", "46546.409722000"),
    ("46546.409720", "46546.409720000"),
    ("1.8e9", "1800000000.000000000"),
    ("1.5e-05", "0.000015000"),
    ("2027-01-15T08:00:00.000000001Z", "1800000000.000000001"),
    ("2027-01-15T13:30:00+05:30", "1800000000.000000000"),
    ("2027-01-15 00:00:00-0800", "1800000000.000000000"),
    ("20270115T080000Z", "1800000000.000000000"),
    ("15/Jan/2027:09:00:00 +0100", "1800000000.000000000"),
])
def test_times_are_exact_to_the_nanosecond(tmp_path, text, expected):
    assert decisions(tmp_path, BY_USER, f"time,user\n{text},ann\n")[0]["time"] == expected


def test_a_time_with_no_offset_is_utc_and_says_so(tmp_path):
    result = replay(tmp_path, BY_USER, "time,user\n2027-01-15 08:00:00,ann\n", "--decisions")
    assert f"2,{START}.000000000," in result.stdout
    assert "line 2, were read as UTC" in result.stderr


@pytest.mark.parametrize("row, cause", [
    ("01/02/2027 10:00,ann,1", 'the time "01/02/2027 10:00" is neither ISO 8601'),
    ("46546.409722222,ann,1", "a spreadsheet's day number"),
    ("46546.40972,ann,1", "a spreadsheet's day number"),
    ("1800000000000,ann,1", "milliseconds"),
    ("2027-02-30T00:00:00Z,ann,1", "is not a time"),
    (",ann,1", "`time` is missing"),
    ("2,ann,", 'the cost "" is empty'),
    ("2,ann,-1", 'the cost "-1" is negative'),
    ('2,ann,"1,250"', 'the cost "1,250" is not a number'),
    ("2,ann,0.5", "decimal"),
    ("2,ann", "has 2 cells, but the header has 3"),
    ("2,ann,1,250", "has 4 cells, but the header has 3"),
    ('2,"ann,1\n3,bo,1', "never closed"),
    ('2,"an"n,1', "text follows a closing quote"),
    pytest.param('2,"' + "\n" * (2 * MIB), "not closed within 1 MiB", id="endless quote"),
    pytest.param("2," + "a" * MIB + ",1", "longer than 1 MiB", id="long line"),
    pytest.param("2" + ",a" * 5000, "more than 4096 cells", id="wide row"),
])
def test_a_bad_csv_row_is_an_error_with_its_line(tmp_path, row, cause):
    message = error(tmp_path, one_rule("user", "9/s"), f"time,user,cost\n1,ann,1\n{row}\n")
    assert "traffic: line 3: " in message and cause in message


def test_json_values_and_nested_names(tmp_path):
    line = r'{"time": "1", "n": 1.50, "ok": true, "tags": [[], {}], "body": {"to": {"name": "\u00e9\ud83d\ude00\"\/"}}}'
    assert key_of(tmp_path, "n, ok, body.to.name", line) == ['1.50,true,é😀"/']


def test_values_of_any_length_and_number_outlast_their_wait_for_order(tmp_path):
    users = ["u" * length + last for length in (253, 254, 255, 70_000) for last in "ab"]
    lines = [{"time": 9 - turn, "tag": ["x"] * 2100, "user": user} for turn in range(2) for user in users]
    rules = one_rule("user", more="match: {tag: x}")
    assert verdicts(tmp_path, rules, "\n".join(map(json.dumps, lines))).split() == ["allow"] * 8 + ["deny"] * 8


def test_null_and_empty_values_are_missing(tmp_path):
    lines = '{"time":1,"user":null}\n{"time":1,"user":""}\n{"time":1}\n{"time":1,"user":"ann"}\n'
    assert sorted(key_of(tmp_path, "user", lines)) == ["(missing)", "ann"]


@pytest.mark.parametrize("line, cause", [
    ('{"time":2,"user":"an', "cut short"),
    ('{"time":2,}', "a name in double quotes is expected (column 11)"),
    ('{"time":2} {"time":3}', "more follows"),
    ('{"time":NaN}', "a JSON value is expected"),
    ('{"time":02}', "',' or '}' is expected"),
    ('{"time":2,"user":"\\x"}', "escape"),
    ("[2]", "a JSON object is expected"),
    ('{"user":"ann"}', "`time` is missing"),
    ('{"time":2,"time":3}', "given twice"),
    ('{"time":2,"cost":null}', "the cost"),
    ('{"time":2,"cost":1,"cost":2}', "the cost"),
    ('{"time":2,"user":["ann","bo"]}', "user"),
    pytest.param('{"a":' + "[" * 100_000, "more than 64 deep", id="deep"),
    pytest.param('{"time":2,"user":[' + "1," * 5000 + "1]}", "more than 4096", id="many"),
])
def test_a_bad_json_line_is_an_error_with_its_line(tmp_path, line, cause):
    message = error(tmp_path, BY_USER, '{"time":1,"user":"ann"}\n' + line)
    assert "traffic: line 2: " in message and cause in message


STAMP = "[15/Jan/2027:08:00:00 +0000]"


@pytest.mark.parametrize("line, names, expected", [
    (log_line(tail=""), "ip, method, path, status, bytes", "192.0.2.1,get,/,200,512"),
    (log_line(request="GET /a?id=7"), "query.id", "7"),
    (log_line(request="GET /a b HTTP/1.0"), "path", "/a b"),
    (log_line(tail=' "http://a/" "b c" "10.0.0.1" 0.25 -'), "header.referer, header.user-agent", "http://a/,b c"),
    (log_line(tail=' "-" "-" rt=0.2 plan="gold 2" host=shop'), "plan, host", "gold 2,shop"),
    (log_line(tail=r' "-" "a\x22b\x5C\xC3\xA9"'), "header.user-agent", r'a"b\x5Cé'),
    (log_line(tail=r' "-" "a\"b\t\xc3\xa9\\"'), "header.user-agent", r'a"b\x09é\x5C'),
    (log_line(tail=r' "-" "\x1B[2J\xFF\xE2\x80\xAE"'), "header.user-agent", r"\x1B[2J\xFF\xE2\x80\xAE"),
    (f'192.0.2.1 - ann [x] lee {STAMP} "GET / HTTP/1.1" 304 -', "user, bytes", "ann [x] lee,0"),
    (f'192.0.2.1 - "" {STAMP} "GET / HTTP/1.1" 401 5', "ip", "192.0.2.1"),
    (f'shop.example:443 192.0.2.1 - - {STAMP} "GET / HTTP/1.1" 200 5', "host, ip", "shop.example,192.0.2.1"),
    (log_line(ip="crawler.example"), "ip", "crawler.example"),
])
def test_fields_of_an_access_log(tmp_path, line, names, expected):
    assert key_of(tmp_path, names, line) == [expected]


def test_a_log_may_change_its_offset(tmp_path):
    stamps = ["31/Oct/2027:02:59:59 +0200", "31/Oct/2027:02:00:00 +0100", "30/Oct/2027:21:30:01 -0330"]
    log = "".join(f'192.0.2.1 - - [{stamp}] "GET / HTTP/1.1" 200 5\n' for stamp in stamps)
    assert [float(row["time"]) for row in decisions(tmp_path, BY_IP, log)] == [1824944399, 1824944400, 1824944401]


def test_a_time_field_refines_the_time_unless_it_is_something_else(tmp_path):
    log = log_line(tail=f" time={START}.25") + log_line(1, tail=" time=0.25")
    assert [float(row["time"]) for row in decisions(tmp_path, BY_IP, log)] == [START + 0.25, START + 1]


@pytest.mark.parametrize("damaged", [
    "this is not a log line\n",
    log_line()[:30] + "\n",
    log_line()[:50] + log_line(),
    log_line()[:-4] + "\n",
    log_line().replace("Jan", "Jam"),
    log_line().replace("15/Jan", "31/Feb"),
    log_line().replace(":08:", ":25:"),
    log_line().replace("2027", "9999"),
    log_line().replace("2027", "1969"),
    log_line().replace(" 200 ", " OK "),
    log_line(request="-"),
    log_line(request=r"\x16\x03\x01 \x00"),
    log_line(tail=" cost=many"),
    "Jan 15 08:00:00 web nginx: " + log_line(),
    pytest.param("\0" * (3 * MIB) + "\n", id="hole"),
])
@pytest.mark.parametrize("place", [1, 2])
def test_a_damaged_log_line_is_reported_and_the_rest_goes_on(tmp_path, damaged, place):
    lines = [log_line(), log_line()]
    lines.insert(place - 1, damaged)
    result = replay(tmp_path, BY_IP, "".join(lines))
    assert result.stdout.startswith("2 requests") and "\n1 damaged line skipped" in result.stdout
    assert f"line {place} is damaged" in result.stderr and result.stderr.count("\n") == 1


def test_reports_of_damage_do_not_flood(tmp_path):
    result = replay(tmp_path, BY_IP, "junk\n" * 5000 + log_line())
    assert "5000 damaged lines skipped" in result.stdout
    assert result.stderr.count("\n") == 101 and "4900 more" in result.stderr


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_line_may_be_exactly_as_long_as_the_limit(tmp_path, ending):
    longest = log_line(tail=" ")[:-1].ljust(MIB, "x")
    log = ending.join([longest, longest + "x", longest, ""])
    assert [row["line"] for row in decisions(tmp_path, BY_IP, log)] == ["1", "3"]


def test_no_mangled_log_line_is_lost_without_a_count(tmp_path):
    dice = random.Random(1)
    sample = log_line(request="GET /a?b=c HTTP/1.1", tail=r' "x\\" "a\x22\"" k="v" cost=1').rstrip()
    lines = [sample]
    for _ in range(20_000):
        start, end = sorted(dice.randrange(1, len(sample) + 1) for _ in range(2))
        lines.append(sample[:start] + dice.choice(['"', "\\", " ", "[", "=", "\0", ""]) + sample[end:])
    summary = replay(tmp_path, one_rule("ip, query.b, k"), "\n".join(lines), "--reorder", "140year").stdout.split()
    assert int(summary[0]) + int(summary[summary.index("damaged") - 1]) == len(lines)
