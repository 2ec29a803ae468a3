"""`dvs_msgs/EventArray`, serialised by ROS itself, through the node."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytest.importorskip("rclpy")

from support.live import running

RECIPE = Path(__file__).parents[2] / "scripts" / "event_camera_msgs"
TYPES = {
    "Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity\n",
    "EventArray": "std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events\n",
}
# A grey camera whose top left corner brightens just after each image.
DRIVER = """
import itertools, sys, time
import rclpy
from dvs_msgs.msg import Event, EventArray
from rclpy.time import Time
from sensor_msgs.msg import Image

rclpy.init()
node = rclpy.create_node("dvs", namespace=sys.argv[1])
images = node.create_publisher(Image, "image_raw", 10)
arrays = node.create_publisher(EventArray, "events", 10)
for start_ns in itertools.count(10**9, 40_000_000):
    image = Image(width=32, height=24, step=32, encoding="mono8", data=bytes([80] * 768))
    image.header.stamp = Time(nanoseconds=start_ns).to_msg()
    images.publish(image)
    ts = Time(nanoseconds=start_ns + 1_000_000).to_msg()
    events = [Event(x=x, y=y, ts=ts, polarity=True) for x in range(8) for y in range(6)]
    arrays.publish(EventArray(header=image.header, width=32, height=24, events=events))
    time.sleep(0.04)
"""


@pytest.fixture
def with_dvs_msgs(tmp_path):
    """An environment that has the type, generated as set-up generates `EventPacket`."""
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    prefixes = os.environ["AMENT_PREFIX_PATH"]
    if not all(shutil.which(tool, path=path) for tool in ("cmake", "ninja", "c++")):
        pytest.skip("generating dvs_msgs needs cmake, ninja and a compiler")
    source, build, prefix = (tmp_path / name for name in ("dvs_msgs", "build", "install"))
    (source / "msg").mkdir(parents=True)
    for name, fields in TYPES.items():
        (source / "msg" / f"{name}.msg").write_text(fields)
    for name in ("CMakeLists.txt", "package.xml"):
        text = (RECIPE / name).read_text().replace("event_camera_msgs", "dvs_msgs")
        files = " ".join(f"msg/{type_name}.msg" for type_name in TYPES)
        (source / name).write_text(text.replace("msg/EventPacket.msg", files))
    options = f"-DCMAKE_INSTALL_PREFIX={prefix}", f"-DPython3_EXECUTABLE={sys.executable}"
    for command in (
        ["cmake", "-S", source, "-B", build, "-G", "Ninja", "-DBUILD_TESTING=OFF", *options],
        ["cmake", "--build", build, "--target", "install"],
    ):
        environment = {**os.environ, "PATH": path, "CMAKE_PREFIX_PATH": prefixes}
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    (package,) = prefix.rglob("dvs_msgs/__init__.py")
    folders = {"PYTHONPATH": package.parents[1], "LD_LIBRARY_PATH": prefix / "lib"}
    return os.environ | {k: f"{v}:{os.environ.get(k, '')}".rstrip(":") for k, v in folders.items()}


def test_event_arrays_brighten_the_frames(loop, with_dvs_msgs):
    from evsr_ros.ros.trials.listener import picture_of

    def corner_is_brighter():
        pictures = [picture_of(raw).astype(int) for _, raw in list(bench.frames)[-4:]]
        return any(
            p[2, 3, 0] > 90 and abs(p[2, 12, 0] - 80) + abs(p[9, 3, 0] - 80) < 3 for p in pictures
        )

    parameters = {"mode": "predict", "scale": 1, "factor": 2}
    with running(loop, parameters, environment=with_dvs_msgs) as bench:
        command = [sys.executable, "-c", DRIVER, f"{bench.namespace}/camera"]
        with subprocess.Popen(command, env=with_dvs_msgs) as driver:
            try:
                bench.wait(corner_is_brighter)
                bench.wait(lambda: int(bench.listener.values["events"]) > 0)
            finally:
                driver.kill()
    assert int(bench.listener.values["events"]) % 48 == 0
    assert bench.listener.values["packets_damaged"] == "0"
