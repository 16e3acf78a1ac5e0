"""What `make` does to the machine when it installs the packages that it needs."""
import os
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
# What a server's package does as it is installed, by Debian's own tools.
INSTALL = """
    DPKG_MAINTSCRIPT_PACKAGE=$1 deb-systemd-helper enable $1.service
    ln -s ../init.d/$1 "$DPKG_ROOT/etc/rc2.d/S01$1"
    policy=$DPKG_ROOT/usr/sbin/policy-rc.d
    if [ ! -x "$policy" ] || "$policy" $1 start; then touch "$DPKG_ROOT/$1.started"; fi
    exit $2"""


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize("own_policy", [None, "#!/bin/sh\nexit 0\n"])
def test_a_new_server_is_neither_started_nor_enabled_and_the_users_own_stay(tmp_path, own_policy, status):
    for folder in ("etc/rc2.d", "etc/systemd/system", "lib/systemd/system", "usr/sbin"):
        (tmp_path / folder).mkdir(parents=True)
    policy = tmp_path / "usr/sbin/policy-rc.d"
    if own_policy:
        policy.write_text(own_policy)
        policy.chmod(0o755)

    def install(name, *prefix):
        (tmp_path / f"lib/systemd/system/{name}.service").write_text("[Install]\nWantedBy=multi-user.target\n")
        return subprocess.run([*prefix, "sh", "-ec", INSTALL, "-", name, str(status)], timeout=PATIENCE,
                              env={**os.environ, "DPKG_ROOT": str(tmp_path)}).returncode
    assert install("own") == install("new", SCRIPTS / "without-services") == status
    assert [path.name for path in tmp_path.glob("*.started")] == ["own.started"]
    assert [path.name for path in tmp_path.glob("etc/systemd/system/*.wants/*")] == ["own.service"]
    assert sorted(path.name for path in tmp_path.glob("etc/rc2.d/*")) == ["K01new", "S01own"]
    assert [path.read_text() for path in policy.parent.iterdir()] == [own_policy] * bool(own_policy)
