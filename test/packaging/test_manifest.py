"""What colcon, rosdep and pip are told agrees with the code."""

import ast
import os
import shutil
import subprocess
import sys
import zipfile
from configparser import ConfigParser
from email import message_from_bytes
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import evsr_ros

ROOT = Path(__file__).resolve().parents[2]
MANIFEST = ElementTree.parse(ROOT / "package.xml")
EVENT_PACKET_HASH = "RIHS01_d6fa176260b1f37e5a40845305315e150a0f18191241eb64f407442aa29844aa"
DISTRIBUTIONS = {"cv2": "opencv-python-headless", "PIL": "pillow", "yaml": "pyyaml"}
DISTRIBUTIONS |= {"cupy": "cupy-cuda13x"}


def source_files(folder):
    paths = (ROOT / folder).rglob("*")
    return [path for path in paths if path.is_file() and "__pycache__" not in path.parts]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    pytest.importorskip("setuptools", minversion="70.1")
    source = tmp_path_factory.mktemp("source")
    for folder in ("evsr_ros", "launch", "config", "resource"):
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "package.xml", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def wheel_record(wheel, name):
    return wheel.read(f"evsr_ros-{evsr_ros.__version__}.dist-info/{name}")


def requirements(wheel):
    metadata = message_from_bytes(wheel_record(wheel, "METADATA"))
    return [Requirement(line) for line in metadata.get_all("Requires-Dist")]


def test_the_version_is_the_same_everywhere():
    assert MANIFEST.findtext("version") == evsr_ros.__version__
    assert f"## {evsr_ros.__version__}" in (ROOT / "CHANGELOG.md").read_text()


def test_the_wheel_holds_every_file_of_the_package(wheel):
    share = f"evsr_ros-{evsr_ros.__version__}.data/data/share/evsr_ros"
    wanted = {str(path.relative_to(ROOT)) for path in source_files("evsr_ros")}
    for path in source_files("launch") + source_files("config"):
        wanted.add(f"{share}/{path.relative_to(ROOT)}")
    assert wanted - set(wheel.namelist()) == set()


def test_each_executable_names_a_function_that_exists(wheel):
    entry_points = ConfigParser()
    entry_points.read_string(wheel_record(wheel, "entry_points.txt").decode())
    assert {"evsr", "evsr_node"} <= set(entry_points["console_scripts"])
    for target in entry_points["console_scripts"].values():
        module, function = target.split(":")
        tree = ast.parse(wheel.read(f"{module.replace('.', '/')}.py"))
        assert function in {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}


def test_every_import_is_a_declared_dependency(wheel):
    imported = set()
    for path in source_files("evsr_ros") + source_files("launch"):
        for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    imported -= {"evsr_ros", *sys.stdlib_module_names}
    declared = [requirement.name for requirement in requirements(wheel)]
    declared += [element.text for element in MANIFEST.iter("exec_depend")]
    needed = {canonicalize_name(DISTRIBUTIONS.get(name, name)) for name in imported}
    assert needed - set(map(canonicalize_name, declared)) == set()


@pytest.mark.parametrize("name", ["ros-wheels.txt", "ros-sourced.txt"])
def test_the_pins_satisfy_the_requirements(wheel, name):
    lines = (ROOT / "requirements" / name).read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    for wanted in requirements(wheel):
        if wanted.marker is None or wanted.marker.evaluate({"extra": "test"}):
            ours = [pin for pin in pins if pin.name == canonicalize_name(wanted.name)]
            versions = [exact.version for pin in ours for exact in pin.specifier]
            assert versions, f"{wanted} has no pin: run scripts/pin"
            assert all(version in wanted.specifier for version in versions), wanted


@pytest.mark.skipif(os.environ.get("ROS_DISTRO") == "humble", reason="Humble has no type hashes")
def test_event_packet_is_the_type_that_the_drivers_publish():
    rclpy = pytest.importorskip("rclpy")
    from event_camera_msgs.msg import EventPacket

    context = rclpy.Context()
    rclpy.init(context=context)
    try:
        node = rclpy.create_node("type_check", context=context)
        node.create_publisher(EventPacket, "type_check", 1)
        (publisher,) = node.get_publishers_info_by_topic("type_check")
        assert str(publisher.topic_type_hash) == EVENT_PACKET_HASH
        node.destroy_node()
    finally:
        context.shutdown()
