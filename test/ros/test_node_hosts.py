"""The node's start and end, and its life on hosts as robots have them."""

import os
import re
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import CompressedImage, Imu
from support.live import PATIENCE_S, new_namespace, running

from evsr_ros.recordings.messages import compressed_image_bytes
from evsr_ros.ros.trials.listener import picture_of
from evsr_ros.ros.trials.node_process import COMMAND, NodeProcess
from evsr_ros.ros.trials.tape import INTERVAL_NS

FAILING_NODE = """
from evsr_ros.pipeline.renderer import Renderer
from evsr_ros.ros.node import main

def render(self, stamp_ns, *args, render=Renderer.render, **kwargs):
    if stamp_ns > 10**15:
        raise MemoryError("no room\\nfor the frame")
    return render(self, stamp_ns, *args, **kwargs)

Renderer.render = render
main()
"""


def own_segment(node):
    """The one that holds what it publishes, which is the largest."""
    paths = re.findall(r"/dev/shm/fast\S+", Path(f"/proc/{node.process.pid}/maps").read_text())
    return max((p for p in map(Path, paths) if p.exists()), key=lambda p: p.stat().st_size)


def test_two_nodes_run_side_by_side_and_a_killed_ones_memory_is_freed(fast_dds, loop, tape):
    with running(loop, {"scale": 1}) as left:
        segment = own_segment(left.node)
        with running(loop, {"scale": 3, "factor": 2}) as right:
            assert segment.exists()
            with left.filming(tape), right.filming(tape):
                left.wait_for_frames(5)
                right.wait_for_frames(5)
            assert {picture_of(raw).shape for _, raw in left.frames} == {(72, 128, 3)}
            assert {picture_of(raw).shape for _, raw in right.frames} == {(216, 384, 3)}

            left.node.process.kill()
            left.node.process.wait()
            subprocess.run([*COMMAND, "--ros-args", "-p", "scale:=0"], capture_output=True)
            assert not segment.exists()
            with right.filming(tape):
                right.wait_for_frames(20)
            right.node.process.terminate()
            assert right.node.process.wait(PATIENCE_S) == 0


def test_a_dead_worker_ends_the_node_with_the_reason(loop, tape):
    with running(loop, command=(sys.executable, "-c", FAILING_NODE)) as bench, bench.filming(tape):
        assert bench.node.process.wait(PATIENCE_S) == 1
        reason = "the worker died: MemoryError: no room for the frame"
        assert bench.node.log.splitlines()[-1] == f"evsr: {reason}"
        bench.node.require_alive = lambda: None
        bench.wait(lambda: bench.listener.status.message == reason)
        assert bench.listener.status.level == DiagnosticStatus.ERROR


def test_a_miswired_node_with_no_home_says_why_and_then_takes_compressed_images(loop):
    environment = {**os.environ, "HOME": "/dev/null/home"}
    for name in ("ROS_HOME", "ROS_LOG_DIR"):
        environment.pop(name, None)
    with running(loop, {"scael": 3, "factor": 1}, environment=environment) as bench:
        camera, node = f"{bench.namespace}/camera", loop.node
        assert "there is no setting 'scael' (did you mean scale?)" in bench.node.log
        node.create_publisher(Imu, f"{camera}/events", 1)
        bench.wait_for_diagnosis(f"{camera}/events carries sensor_msgs/msg/Imu")
        bench.wait_for_diagnosis(f"no frames: nothing publishes {camera}/image_raw")
        assert bench.listener.status.level == DiagnosticStatus.ERROR

        publisher = node.create_publisher(CompressedImage, f"{camera}/image_raw", 10)
        png = cv2.imencode(".png", np.full((30, 40, 3), (10, 90, 200), np.uint8))[1]
        bench.wait(publisher.get_subscription_count)
        for index in range(1, 4):
            publisher.publish(compressed_image_bytes(index * INTERVAL_NS, "front", "png", png))
        bench.wait_for_frames()
        picture = picture_of(bench.frames[-1][1])
        assert picture.shape == (60, 80, 3)
        assert np.abs(picture.astype(int) - (200, 90, 10)).max() <= 1


def test_ctrl_c_during_start_up_is_quiet(ros):
    with closing(NodeProcess(new_namespace(), {"model": "physics"})) as node:
        maps = Path(f"/proc/{node.process.pid}/maps")
        while "libtorch" not in maps.read_text():
            with pytest.raises(subprocess.TimeoutExpired):
                node.process.wait(0.02)
        node.process.send_signal(signal.SIGINT)  # ros2 launch passes on a second.
        assert node.stop() == 0
        assert "Traceback" not in node.log


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ros-args", "-p", "scale:=13"], "scale 13 is not valid"),
        (["--ros-args", "-p", "model:=fastest"], "fastest"),
        (["--ros-args", "--params-file", "absent.yaml"], "absent.yaml"),
        (["--ros-args", "-p", "qos_overrides./evsr/flow.publisher.depth:=deep"], "depth"),
        (["--sclae", "2"], "no such option: --sclae"),
    ],
)
def test_a_bad_start_ends_in_one_line(ros, arguments, cause):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("evsr: ")
    assert cause in last_line
