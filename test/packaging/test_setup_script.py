"""scripts/setup, on a copy of the checkout whose pip and CMake only record their calls."""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64") or not shutil.which("c++"),
    reason="set-up installs ROS only on x86-64 Linux with a compiler",
)

PIP = """
import os, sys
with open("pip-calls", "a") as calls:
    print(*sys.argv[1:], file=calls)
if "--editable" in sys.argv and "NO_NETWORK" in os.environ:
    sys.exit("no network")
"""


class Checkout:
    def __init__(self, root):
        self.root = root
        for folder in ("scripts", "requirements"):
            shutil.copytree(ROOT / folder, root / folder)
        for name in ("setup.py", "package.xml"):
            shutil.copy(ROOT / name, root)
        self.site = self.add_environment(".venv")

    def add_environment(self, name):
        folder = self.root / name
        venv.create(folder, symlinks=True)
        site = next(folder.glob("lib/python*/site-packages"))
        for path, text in {
            site / "pip" / "__main__.py": PIP,
            site / "pip-1.dist-info" / "METADATA": "Name: pip\nVersion: 1\n",
            site / "pip-1.dist-info" / "INSTALLER": "pip\n",
            folder / "bin" / "cmake": "#!/bin/sh\n",
            folder / "bin" / "evsr": '#!/bin/sh\nprintf "%s\\n" $$ "$PWD" "$@"\n',
        }.items():
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            path.chmod(0o755)
        return site

    def start(self, script="setup", *arguments, **variables):
        return subprocess.Popen(
            [self.root / "scripts" / script, *arguments],
            cwd=self.root.parent,
            env={"PATH": os.environ["PATH"], "PYTHON": sys.executable, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def set_up(self, **variables):
        process = self.start(**variables)
        _, messages = process.communicate()
        return process.returncode, messages

    @property
    def installs(self):
        calls = self.root / "pip-calls"
        lines = calls.read_text().splitlines() if calls.exists() else []
        return [line for line in lines if "--editable" in line]


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path / "a clone")


def test_evsr_replaces_itself_from_any_folder_and_keeps_standard_output_clean(checkout, tmp_path):
    process = checkout.start("evsr", "info", "my bag")
    output, messages = process.communicate()
    assert output.splitlines() == [str(process.pid), str(tmp_path), "info", "my bag"]
    assert "setting up" in messages


def test_it_runs_once_and_again_when_a_pin_changes(checkout):
    assert checkout.set_up()[0] == 0
    assert checkout.set_up() == (0, "")
    assert len(checkout.installs) == 1
    with (checkout.root / "requirements" / "ros-wheels.txt").open("a") as pins:
        pins.write("six==1.17.0\n")
    assert checkout.set_up()[0] == 0
    assert len(checkout.installs) == 2


def test_two_at_once_install_once(checkout):
    processes = [checkout.start() for _ in range(2)]
    assert [process.communicate()[0] for process in processes] == [f"{checkout.root}/.venv\n"] * 2
    assert len(checkout.installs) == 1


def test_it_carries_on_after_a_failure_and_forgets_half_installed_packages(checkout):
    status, messages = checkout.set_up(NO_NETWORK="1")
    assert status == 1
    assert "no network" in messages
    (checkout.site / "torch-2.dist-info").mkdir()
    assert checkout.set_up()[0] == 0
    assert len(checkout.installs) == 2
    assert [path.name for path in checkout.site.glob("*.dist-info")] == ["pip-1.dist-info"]


def test_a_missing_compiler_is_named_before_anything_is_installed(checkout):
    status, messages = checkout.set_up(CXX="absent-c++")
    assert status == 1
    (line,) = messages.splitlines()
    assert "compiler 'absent-c++' is missing" in line
    assert not checkout.installs


def test_a_sourced_ros_must_import_and_gets_no_ros_wheels(checkout):
    site = checkout.add_environment(".venv-jazzy")
    status, messages = checkout.set_up(ROS_DISTRO="jazzy")
    assert status == 1
    assert "cannot import rclpy" in messages
    (site / "rclpy.py").touch()
    assert checkout.set_up(ROS_DISTRO="jazzy", CXX="absent-c++")[0] == 0
    (install,) = checkout.installs
    assert "ros-sourced.txt" in install
    assert "ros-wheels" not in install
    sourcing = f'source "{checkout.root}/.venv-jazzy/setup.bash" && printenv PYTHONPATH'
    paths = subprocess.check_output(["bash", "-c", sourcing], env={"PYTHONPATH": "/ros"}, text=True)
    assert paths == f"{site}:/ros\n"
