"""The node `evsr_scorer`: pairs evsr's frames with true ones, and reports when it is stopped."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from cv_bridge import CvBridge, CvBridgeError
from message_filters import ApproximateTimeSynchronizer, Subscriber
from numpy.typing import NDArray
from rcl_interfaces.msg import FloatingPointRange, ParameterDescriptor
from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import Image

from evsr_ros.errors import InputError, OutputError
from evsr_ros.evaluation.scoreboard import RestartError, Scoreboard, describe
from evsr_ros.recordings.staging import writing
from evsr_ros.ros.session import ros_session, spin

_DEPTH = 100
_WAITING_FRAMES = 200
"""In `interpolate`, a true frame waits for its partner for a keyframe period and more."""


class Scorer(Node):
    def __init__(self) -> None:
        super().__init__("evsr_scorer")
        fixed = ParameterDescriptor(read_only=True)
        report: Any = self.declare_parameter("report", "", fixed).value
        self._report = Path(report) if report else None
        if self._report and (self._report.exists() or not self._report.parent.is_dir()):
            raise OutputError(f"the report {report} should be a new file in a folder that exists")
        span = [FloatingPointRange(from_value=1e-6, to_value=1.0)]
        slop_s: Any = self.declare_parameter(
            "slop_s", 0.0005, ParameterDescriptor(read_only=True, floating_point_range=span)
        ).value

        self._board, self._bridge = Scoreboard(), CvBridge()
        self.create_subscription(Image, "image", self._on_keyframe, _DEPTH)
        output = Subscriber(self, Image, "evsr/image_raw", qos_profile=_DEPTH)
        output.registerCallback(self._on_output)
        truth = Subscriber(self, Image, "truth", qos_profile=_DEPTH)
        truth.registerCallback(lambda _: self._board.add_truth())
        # A real camera's stamps jitter, so a true frame is seldom at the very instant shown.
        self._synchronizer = ApproximateTimeSynchronizer([output, truth], _WAITING_FRAMES, slop_s)
        self._synchronizer.registerCallback(self._on_pair)

    def report(self) -> None:
        result = self._board.finish()
        print(*describe(result), sep="\n", flush=True)
        if self._report:
            with writing(self._report):
                self._report.write_text(json.dumps(result, indent=2) + "\n")

    def _on_keyframe(self, image: Image) -> None:
        self._board.add_keyframe(_stamp_ns(image), time.monotonic())

    def _on_output(self, image: Image) -> None:
        self._board.add_output(_stamp_ns(image), time.monotonic())

    def _on_pair(self, output: Image, truth: Image) -> None:
        self._board.add_pair(_stamp_ns(truth), self._picture(output), self._picture(truth))

    def _picture(self, image: Image) -> NDArray[np.uint8]:
        encoding = "mono8" if image.encoding.startswith("mono") else "rgb8"
        try:
            return self._bridge.imgmsg_to_cv2(image, encoding)
        except (CvBridgeError, RuntimeError, TypeError) as error:
            raise InputError(f"cannot read a {image.encoding!r} image: {error}") from None


def run() -> None:
    scorer = None
    with ros_session():
        scorer = Scorer()
        try:
            spin(scorer)
        except RestartError as restart:
            scorer.get_logger().warning(str(restart))
    if scorer:
        scorer.report()


def _stamp_ns(image: Image) -> int:
    return Time.from_msg(image.header.stamp).nanoseconds
