"""The package as a library."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import evsr_ros

ROOT = Path(__file__).resolve().parents[2]
MANUAL = ROOT / "docs" / "python.md"


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_the_manuals_example_prints_what_the_manual_says(capsys):
    code, printed = re.findall(r"```(?:python|text)\n(.*?)```", MANUAL.read_text(), re.DOTALL)[:2]
    assert len([line for line in code.splitlines() if line]) <= 10
    exec(code, {})
    assert capsys.readouterr().out == printed


def test_every_name_exists_and_is_documented():
    for name in evsr_ros.__all__:
        assert getattr(evsr_ros, name).__name__ == name
        assert f"`{name}" in MANUAL.read_text()


def test_importing_loads_nothing_heavy():
    loaded = python("import sys; from evsr_ros import Settings; print(*sys.modules)", cwd=ROOT)
    assert not {"torch", "numba", "rclpy", "cv2"} & set(loaded.split())


def test_kernels_are_cached_where_home_and_install_folders_cannot_be_written(tmp_path):
    package = tmp_path / "evsr_ros"
    ignore = shutil.ignore_patterns("__pycache__", "models")
    shutil.copytree(ROOT / "evsr_ros", package, ignore=ignore)
    # Files in the folders' places, because permissions would not stop root.
    for blocked in (package / "__pycache__", package / "events" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    (scratch := tmp_path / "tmp").mkdir()
    env = {k: v for k, v in os.environ.items() if k not in ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR")}
    env |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(scratch)}
    code = "from evsr_ros.events.columns import choose; print(choose(True, 7, 8))"
    assert python(code, cwd=tmp_path, env=env) == "7\n"
    assert list(scratch.glob("evsr_ros-numba-*/*/*.nbi"))
