"""The tracker and the scorer over DDS, with the real message_filters and cv_bridge."""

import json
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import pytest
from support.scoring import filmed, write_bag

from evsr_ros.evaluation.tracking import RED
from evsr_ros.frames.types import CameraInfo
from evsr_ros.recordings.messages import camera_info_bytes, image_bytes
from evsr_ros.ros.session import open_node, ros_session

PATIENCE_S = 300

needs_upstream = pytest.mark.skipif(
    not (find_spec("message_filters") and find_spec("cv_bridge")),
    reason="message_filters and cv_bridge come only with a ROS installation",
)


def command(executable, *parameters, prelude=""):
    code = f"{prelude}from evsr_ros.ros.executables import {executable}; {executable}()"
    flags = [word for parameter in parameters for word in ("-p", parameter)]
    return [sys.executable, "-c", code, "--ros-args", *flags]


def refusal(arguments):
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("executable", ["tracker", "scorer"])
def test_a_missing_package_is_named(executable):
    pytest.importorskip("rclpy")
    hide = "import sys; sys.modules['message_filters'] = None; "
    assert "ros-$ROS_DISTRO-message-filters" in refusal(command(executable, prelude=hide))


@needs_upstream
@pytest.mark.parametrize(
    ("executable", "parameter", "cause"),
    [
        ("tracker", "colour:=[1, 2]", "colour"),
        ("tracker", "lead_s:=soon", "lead_s"),
        ("scorer", "slop_s:=-1.0", "slop_s"),
        ("scorer", f"report:={__file__}", "new file"),
    ],
)
def test_a_bad_parameter_is_named(executable, parameter, cause):
    assert cause in refusal(command(executable, parameter))


@needs_upstream
def test_the_tracker_leads_its_target_by_the_flow():
    import rclpy
    from geometry_msgs.msg import PointStamped
    from sensor_msgs import msg

    image, flow = np.zeros((48, 64, 3), np.uint8), np.full((48, 64, 2), (100, -50), np.float32)
    image[20:25, 40:45] = RED
    info = CameraInfo(64, 48, k=(100.0, 0, 32, 0, 100, 24, 0, 0, 1))
    points, tracker = [], subprocess.Popen(command("tracker", "lead_s:=0.1"))
    try:
        with ros_session([]), open_node("test") as node:
            node.create_subscription(PointStamped, "evsr_tracker/point", points.append, 1)
            outputs = [
                (node.create_publisher(kind, f"evsr/{topic}", 1), serialise(10**9, "optical", data))
                for kind, topic, serialise, data in (
                    (msg.Image, "image_raw", image_bytes, image),
                    (msg.Image, "flow", image_bytes, flow),
                    (msg.CameraInfo, "camera_info", camera_info_bytes, info),
                )
            ]
            deadline_s = time.monotonic() + PATIENCE_S
            while not points and tracker.poll() is None and time.monotonic() < deadline_s:
                for publisher, message in outputs:
                    publisher.publish(message)
                rclpy.spin_once(node, timeout_sec=0.1)
    finally:
        tracker.send_signal(signal.SIGINT)
    assert tracker.wait(PATIENCE_S) == 0
    header, point = points[0].header, points[0].point
    assert (header.frame_id, header.stamp.sec, header.stamp.nanosec) == ("optical", 1, 10**8)
    assert (point.x, point.y, point.z) == pytest.approx((0.2, -0.07, 1))


@needs_upstream
def test_the_launch_file_scores_a_bag_through_the_live_node(tmp_path):
    from ament_index_python.packages import get_packages_with_prefixes

    if not (shutil.which("ros2") and "evsr_ros" in get_packages_with_prefixes()):
        pytest.skip("needs `ros2 launch` and a sourced workspace with evsr_ros in it")
    arguments = {
        "bag": write_bag(tmp_path / "a bag", filmed(17)),
        "report": tmp_path / "report.json",
        "factor": 4,
        "model": "physics",
        "speed": 0.1,
        "max_delay_s": 10,
    }
    launch = ["ros2", "launch", "evsr_ros", "replay.launch.py"]
    launch += [f"{name}:={value}" for name, value in arguments.items()]
    subprocess.run(launch, check=True, timeout=PATIENCE_S)
    report = json.loads(arguments["report"].read_text())
    assert report["true_frames"] == report["paired_frames"] == 17
    assert (report["keyframes"]["frames"], report["between"]["frames"]) == (5, 12)
    assert report["keyframes"]["psnr"] > report["between"]["psnr"] > 20
    assert subprocess.run(launch, timeout=PATIENCE_S).returncode == 1  # The report exists.
