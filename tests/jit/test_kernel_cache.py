"""Each run is a new process, so only the disk cache can avoid recompilation."""

import os
import subprocess
import sys

import pytest

from rightofway.engine.twin import step
from rightofway.jit.passes import has_unsigned_indices
from rightofway.storage.cache import MAX_UNUSED_S, read_cache_entry, write_cache_entry
from rightofway.tasks.signals.runtime import control_step

SOURCES = {
    "constants.py": "import numpy as np\nSCALE = 2\nOFFSETS = np.array([10, 20])\n",
    "callee.py": (
        "import constants\nfrom constants import OFFSETS\nfrom rightofway.jit.decorators import "
        "jit_kernel\n"
        "@jit_kernel\ndef scale(x):\n    'Doc.'\n    return x * constants.SCALE + OFFSETS[1]\n"
    ),
    "main.py": (
        "from callee import scale\nfrom rightofway.jit.decorators import jit_entry\n"
        "@jit_entry\ndef run(x):\n    return scale(x)\n"
        "print(run(3), len(run.stats.cache_hits))\n"
    ),
}


def test_machine_code_is_reused_until_what_it_reads_changes_or_it_is_damaged(tmp_path):
    def run_after_edit(name="main.py", old="", new=""):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
        environment = os.environ | {"RIGHTOFWAY_CACHE": str(tmp_path / "cache")}
        command = [sys.executable, "-B", tmp_path / "main.py"]
        result, hit_count = subprocess.check_output(command, env=environment).split()
        return int(result), bool(int(hit_count))

    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)
    assert run_after_edit() == (26, False)
    assert run_after_edit("callee.py", "Doc.", "Another docstring.") == (26, True)
    assert run_after_edit("constants.py", "= 2", "= 3") == (29, False)
    assert run_after_edit("constants.py", "20", "30") == (39, False)
    assert run_after_edit("callee.py", " + ", " - ") == (-21, False)
    for path in (tmp_path / "cache" / "kernels").iterdir():
        path.write_bytes(path.read_bytes()[:-100])
    assert run_after_edit() == (-21, False)
    assert run_after_edit() == (-21, True)


def test_only_entries_that_are_long_unused_are_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("RIGHTOFWAY_CACHE", str(tmp_path))
    for name in ("used", "unused"):
        write_cache_entry("test", name, b"content")
    for path in (tmp_path / "test").iterdir():
        os.utime(path, (0, path.stat().st_mtime - 2 * MAX_UNUSED_S))
    assert read_cache_entry("test", "used") == b"content"
    write_cache_entry("test", "new", b"")
    assert {path.name for path in (tmp_path / "test").iterdir()} == {"used", "new"}


@pytest.mark.parametrize(("module", "expected"), [(step, True), (control_step, False)])
def test_the_twin_opts_in_to_unsigned_indices(module, expected):
    assert has_unsigned_indices(module.__name__) == expected
