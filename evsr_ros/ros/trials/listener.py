"""A subscriber that notes when each frame arrives, and does as little else as it can."""

from __future__ import annotations

import struct
import time
from array import array
from collections.abc import Callable

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from numpy.typing import NDArray
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image

from evsr_ros.ros.loop import Loop

_STAMP = struct.Struct("<4xiI")
_DEPTH = 10


class Listener:
    """Hears the node `namespace`/evsr, with the QoS that is most easily lost: best effort."""

    def __init__(self, loop: Loop, namespace: str) -> None:
        self.stamps_ns, self.received_ns = array("q"), array("q")
        self.on_frame: Callable[[int, bytes], object] = lambda *_: None
        self.status = DiagnosticStatus(level=DiagnosticStatus.STALE)
        """The node's latest diagnostics."""
        self.reports = 0
        self._name = f"{namespace}/evsr: pipeline".lstrip("/")
        qos = QoSProfile(depth=_DEPTH, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.subscriptions = (
            loop.subscribe(Image, f"{namespace}/evsr/image_raw", self._frame, qos),
            loop.subscribe(DiagnosticArray, "/diagnostics", self._report, QoSProfile(depth=_DEPTH)),
        )

    @property
    def values(self) -> dict[str, str]:
        return {pair.key: pair.value for pair in self.status.values}

    def _frame(self, raw: bytes) -> None:
        self.received_ns.append(time.monotonic_ns())
        self.stamps_ns.append(stamp_ns := stamp_of(raw))
        self.on_frame(stamp_ns, raw)

    def _report(self, raw: bytes) -> None:
        for status in deserialize_message(raw, DiagnosticArray).status:
            if status.name == self._name:
                self.status = status
                self.reports += 1


def stamp_of(raw: bytes) -> int:
    """Of any serialised message that starts with a header."""
    seconds, nanoseconds = _STAMP.unpack_from(raw)
    return int(seconds * 10**9 + nanoseconds)


def picture_of(raw: bytes) -> NDArray[np.uint8]:
    """(H, W, 1 or 3), from a serialised 8-bit `Image`."""
    message = deserialize_message(raw, Image)
    return np.frombuffer(message.data, np.uint8).reshape(message.height, message.width, -1)
