"""scripts/check-includes, which `make lint` runs on src/."""
import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[2] / "scripts/check-includes"
SOUND = {"util/text.h": "struct text {\n", "core/a/a.h": '#include "util/text.h"\n',
         "core/b/b.h": '/* Private to src/core. */\n#include "core/a/a.h"\n', "core/c/c.h": '#include "core/b/b.h"\n'}


@pytest.mark.parametrize("file, text, fault", [
    ("rules/r.c", '#include "core/a/a.h"\n', ""),
    ("util/text.c", '#include "core/a/a.h"\n', "util/text.c includes core/a/a.h, which is in a higher layer"),
    ("core/a/a.c", '#include "core/b/b.h"\n', "folders include each other"),
    ("core/a/a.c", '#include "core/c/c.h"\n', "folders include each other"),
    ("rules/r.c", '#include "core/b/b.h"\n', "rules/r.c includes core/b/b.h, which is private to core"),
    ("rules/r.c", "struct text {\n", "the type text is defined more than once"),
    ("other/o.c", "", "other is not one of the layers"),
])
def test_a_breach_of_the_layers_is_named(tmp_path, file, text, fault):
    for name, content in {**SOUND, file: text}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    result = subprocess.run([CHECK, tmp_path], capture_output=True, text=True)
    assert result.stderr.startswith(fault) and result.returncode == bool(fault)
