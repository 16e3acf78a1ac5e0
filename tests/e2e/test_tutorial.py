"""docs/tutorial.md, typed into one shell. Only its ports are changed, to free ones."""
import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from harness import PATIENCE, PENSTOCK, free_port

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"
END_OF_STEP = "-- end of step --\n"
# What differs from run to run: times, the seconds left of the hour, and the hash of the rule file.
VARIABLE = re.compile(r"\d{4}-\d\d-\d\dT\S+|\b3[56]\d\d(?:\.\d{3})?\b|(?<=version )\w+")


def steps(page):
    """Yields (commands, output). An `sh` block prints nothing, and a `console` block shows what it prints."""
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page, re.M | re.S):
        assert language in ("sh", "console")
        if language == "sh":
            yield text, ""
        else:
            yield from re.findall(r"^\$ (.*\n)((?:(?!\$ ).*\n)*)", text, re.M)


def pause_for_servers(commands, ports):
    """A reader takes longer to type the next command than a server takes to start."""
    conditions = [f"grep -qs 'gateway listening' {log}"
                  for log in re.findall(r"penstock serve \S+ 2> (\S+) &$", commands, re.M)]
    conditions += [f"(: < /dev/tcp/127.0.0.1/{port}) 2> /dev/null" for port in ports
                   if re.search(rf"^(python3|redis-server) .* {port} .*&$", commands, re.M)]
    return "".join(f"until {condition}; do sleep 0.05; done\n" for condition in conditions)


def test_each_command_prints_what_the_tutorial_shows(tmp_path):
    ports = {port: str(free_port()) for port in ("3000", "6399", "8080", "8081", "9090")}
    page = re.sub(rf"\b({'|'.join(ports)})\b", lambda found: ports[found[0]], TUTORIAL.read_text())
    session = list(steps(page))
    assert len(session) >= 15
    script = "".join(f"{commands}{pause_for_servers(commands, ports.values())}printf -- '{END_OF_STEP}'\n"
                     for commands, _ in session)
    environment = {**os.environ, "PATH": f"{PENSTOCK.parent}:/usr/bin:{os.environ['PATH']}", "no_proxy": "127.0.0.1",
                   "PENSTOCK_ADMIN_URL": f"http://127.0.0.1:{ports['9090']}"}

    transcript = tmp_path / "transcript"
    with transcript.open("w") as output:
        shell = subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=environment, stdout=output,
                                 stderr=subprocess.STDOUT, start_new_session=True)
    try:
        status = shell.wait(2 * PATIENCE)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    for (commands, shown), printed in zip(session, transcript.read_text().split(END_OF_STEP)):
        assert VARIABLE.sub("*", printed) == VARIABLE.sub("*", shown), commands
    assert (status, transcript.read_text().count(END_OF_STEP)) == (0, len(session))
    assert list(tmp_path.iterdir()) == [transcript]
