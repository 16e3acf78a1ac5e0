"""What `make run` starts."""
import contextlib
import os
import signal
import subprocess

from example_support import EXAMPLES
from harness import PENSTOCK


def group_is_alive(process):
    try:
        os.killpg(process.pid, 0)
    except ProcessLookupError:
        return False
    return True


@contextlib.contextmanager
def demo(port, admin_port=0, opens_in=3600):
    environment = {**os.environ, "PORT": str(port), "ADMIN_PORT": str(admin_port), "OPENS_IN": str(opens_in),
                   "PENSTOCK_BUILD": str(PENSTOCK.parent)}
    with subprocess.Popen([EXAMPLES / "run"], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          text=True, start_new_session=True,
                          preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            if group_is_alive(process):
                os.killpg(process.pid, signal.SIGKILL)


def printed_line(process, part):
    """The next line of its message that has `part`."""
    line = next((line for line in process.stdout if part in line), None)
    assert line, process.stderr.read()
    return line.strip()
