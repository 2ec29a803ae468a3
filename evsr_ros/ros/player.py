"""Publishes a recording in real time, with the topics and QoS of the cameras' drivers."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from event_camera_msgs.msg import EventPacket
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo as CameraInfoMessage
from sensor_msgs.msg import Image

from evsr_ros.errors import InputError
from evsr_ros.events.messages import ARRAY_TYPES
from evsr_ros.events.types import Packet
from evsr_ros.frames.images import to_samples
from evsr_ros.frames.types import CameraInfo, Keyframe
from evsr_ros.recordings.messages import camera_info_bytes, image_bytes, packet_bytes
from evsr_ros.ros.session import interrupted

if TYPE_CHECKING:
    from evsr_ros.recordings.reader import Recording

Timed = tuple[int, Packet | Keyframe | CameraInfo]
"""When a message was received, in nanoseconds on any clock, and the message."""

_SETTLE_S = 0.3
"""A subscriber learns of a match a moment after the publisher, and loses what comes before."""
_PAUSE_NS = 500_000_000
"""After a longer hold-up, such as Ctrl-Z, playing goes on from there and does not rush."""
_CLOCK_PERIOD_NS = 10_000_000


class Player:
    """The topics are `image_raw`, `camera_info` and `events`, under `camera`."""

    def __init__(self, node: Node, camera: str = "/event_camera", *, clock: bool = False) -> None:
        def advertise(message_type: type, topic: str, qos: QoSProfile) -> Publisher:
            overrides = QoSOverridingOptions.with_default_policies()
            return node.create_publisher(
                message_type, f"{camera}/{topic}", qos, qos_overriding_options=overrides
            )

        best_effort = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.images = advertise(Image, "image_raw", QoSProfile(depth=10))
        self.camera_infos = advertise(CameraInfoMessage, "camera_info", QoSProfile(depth=10))
        self.events = advertise(EventPacket, "events", best_effort)
        self._clock = node.create_publisher(Clock, "/clock", 1) if clock else None
        self._clock_ns = 0
        self._header = 0, "camera"

    def wait_for_subscriber(self, timeout_s: float) -> bool:
        """Whether someone came to take the images or the events."""
        deadline_s = time.monotonic() + timeout_s
        while not (self.images.get_subscription_count() or self.events.get_subscription_count()):
            if time.monotonic() >= deadline_s or interrupted.wait(0.02):
                return False
        time.sleep(_SETTLE_S)
        return True

    def play(self, items: Iterable[Timed], speed: float = 1, zero_ns: int | None = None) -> float:
        """Publish each item when it is due. Returns the most seconds by which one was late.

        `zero_ns` is the steady clock's time at the items' time 0; by default they start now.
        """
        late_ns = self._clock_ns = 0
        may_slip = zero_ns is None
        for log_ns, item in items:
            publisher, message = self._serialise(item)
            if zero_ns is None:
                zero_ns = time.monotonic_ns() - round(log_ns / speed)
            self._keep_clock(log_ns, speed, zero_ns)
            behind_ns = _sleep_until(zero_ns + round(log_ns / speed))
            late_ns = max(late_ns, behind_ns)
            if may_slip and behind_ns > _PAUSE_NS:
                zero_ns += behind_ns
            if interrupted.is_set():
                break
            publisher.publish(message)
        return late_ns * 1e-9

    def flush(self, timeout_s: float = 2.0) -> None:
        """Give reliable subscribers time to fetch the last images, which end with the process."""
        self.images.wait_for_all_acked(Duration(seconds=timeout_s))

    def _serialise(self, item: Packet | Keyframe | CameraInfo) -> tuple[Publisher, bytes]:
        if isinstance(item, Packet):
            return self.events, packet_bytes(item, self._header[1])
        if isinstance(item, CameraInfo):
            return self.camera_infos, camera_info_bytes(*self._header, item)
        self._header = item.stamp_ns, item.frame_id
        return self.images, image_bytes(*self._header, to_samples(item))

    def _keep_clock(self, log_ns: int, speed: float, zero_ns: int) -> None:
        """Tick `/clock` up to `log_ns`, also through the gaps between messages."""
        if self._clock is None:
            return
        self._clock_ns = self._clock_ns or log_ns
        while self._clock_ns <= log_ns and not interrupted.is_set():
            _sleep_until(zero_ns + round(self._clock_ns / speed))
            self._clock.publish(Clock(clock=Time(nanoseconds=self._clock_ns).to_msg()))
            self._clock_ns += _CLOCK_PERIOD_NS


def as_published(recording: Recording, items: Iterable[Timed]) -> Iterator[Timed]:
    """Its items, with an `EventArray` topic re-encoded, because that type is seldom installed."""
    types = {topic.name: topic.type_name for topic in recording.topics}
    is_array = types.get(recording.event_topic or "") in ARRAY_TYPES
    return _as_libcaer(items) if is_array else iter(items)


def _as_libcaer(items: Iterable[Timed]) -> Iterator[Timed]:
    from evsr_ros.events.decoder import Decoder
    from evsr_ros.events.encoder import Encoder

    decoder, encoder = Decoder(), Encoder("libcaer")
    for log_ns, item in items:
        if isinstance(item, Packet):
            with suppress(InputError):  # A damaged one goes out as it is, for the node to report.
                item = encoder.encode(decoder.decode(item).events, item.stamp_ns)
        yield log_ns, item


def _sleep_until(due_ns: int) -> int:
    """Returns by how many nanoseconds it was already too late."""
    wait_ns = due_ns - time.monotonic_ns()
    if wait_ns > 0:
        time.sleep(wait_ns * 1e-9)
    return -wait_ns
