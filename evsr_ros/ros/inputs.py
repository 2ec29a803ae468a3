"""The node's subscriptions. Each takes on the type and QoS of whatever publishes its topic."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.serialization import deserialize_message
from rclpy.subscription import Subscription

from evsr_ros.errors import EvsrError, InputError
from evsr_ros.events.messages import ARRAY_TYPES, EVENT_TYPES, packet_from_bytes
from evsr_ros.frames.camera_info import from_message
from evsr_ros.frames.images import ImageReader
from evsr_ros.pipeline.live import LivePipeline
from evsr_ros.recordings.messages import CAMERA_INFO_TYPE, COMPRESSED_IMAGE_TYPE, IMAGE_TYPE
from evsr_ros.ros.loop import Loop

SILENCE_S = 2.0
"""A topic is called silent after this long."""

_AUTOMATIC = "auto"
_FLOWING_S = 0.25


@dataclass(frozen=True)
class Topic:
    name: str
    types: Sequence[str]
    """The first is assumed until a publisher appears."""
    depth: int
    reliable_types: Sequence[str]
    """These are large or rare, so they are taken reliably wherever the publishers allow it."""
    latched: bool = False
    """Whether a message from before the subscription is of use."""


_IMAGE_TYPES = (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)
IMAGE = Topic("image", _IMAGE_TYPES, 10, _IMAGE_TYPES)
EVENTS = Topic("events", EVENT_TYPES, 1000, ARRAY_TYPES)
CAMERA_INFO = Topic("camera_info", (CAMERA_INFO_TYPE,), 10, (CAMERA_INFO_TYPE,), latched=True)


class Input:
    """One subscription, and the reason when nothing comes of it."""

    def __init__(self, loop: Loop, topic: Topic, receive: Callable[[str, bytes], None]) -> None:
        self._loop, self._node, self._topic, self._receive = loop, loop.node, topic, receive
        self.name: str = self._node.resolve_topic_name(topic.name)
        self.messages = 0
        self._last_s = time.monotonic()
        self._overrides = QoSOverridingOptions(self._overridable_policies())
        self._subscription: Subscription | None = None
        self._choice = ("", False, False)
        self._has_publisher = False
        self.follow_publishers()

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._last_s

    def follow_publishers(self) -> None:
        """Subscribe anew if the publishers call for another type or QoS."""
        if self.messages and self.silent_s < _FLOWING_S:
            return
        offers = [p for p in self._publishers() if self._readable(p.topic_type)]
        if offers and not self._has_publisher:  # It cannot be blamed for the silence before it.
            self._last_s = time.monotonic()
        self._has_publisher = bool(offers)
        if self._subscription and not offers:
            return
        type_name = offers[0].topic_type if offers else self._topic.types[0]
        offered = [p.qos_profile for p in offers if p.topic_type == type_name]
        reliable = type_name in self._topic.reliable_types and all(
            qos.reliability == ReliabilityPolicy.RELIABLE for qos in offered
        )
        durabilities = {qos.durability for qos in offered}
        latched = self._topic.latched and durabilities == {DurabilityPolicy.TRANSIENT_LOCAL}
        if (type_name, reliable, latched) != self._choice:
            self._subscribe(type_name, reliable, latched)

    def why_silent(self) -> str:
        """The likely cause, and what to do about it."""
        publishers = self._publishers()
        if not publishers:
            return f"nothing publishes {self.name}: {self._suggest_remapping()}"
        if not any(self._readable(p.topic_type) for p in publishers):
            type_name = publishers[0].topic_type
            if type_name in self._topic.types:
                package = type_name.split("/")[0]
                return f"{self.name} carries {type_name}: install {package} and source it"
            return (
                f"{self.name} carries {type_name}, not {self._topic.types[0]}: check the remapping"
            )
        assert self._subscription is not None
        ours, theirs = self._subscription.qos_profile, [p.qos_profile for p in publishers]
        best_effort = all(qos.reliability == ReliabilityPolicy.BEST_EFFORT for qos in theirs)
        volatile = all(qos.durability == DurabilityPolicy.VOLATILE for qos in theirs)
        if best_effort and ours.reliability == ReliabilityPolicy.RELIABLE:
            return (
                f"QoS mismatch on {self.name}: it is best effort, and an override asks for reliable"
            )
        if volatile and ours.durability == DurabilityPolicy.TRANSIENT_LOCAL:
            return f"QoS mismatch on {self.name}: it is volatile, and an override asks for latching"
        silence = f"nothing on {self.name} for {self.silent_s:.0f} s, though it has a publisher"
        if self._topic is EVENTS:
            return f"{silence}: the scene is still, the driver has stalled or the bag is paused"
        if ours.reliability == ReliabilityPolicy.BEST_EFFORT:
            return f"{silence}: best-effort QoS loses large images, so make the camera's reliable"
        return f"{silence}: the driver has stalled or the bag is paused"

    def _overridable_policies(self) -> list[QoSPolicyKind]:
        """rclpy would fix the first choice of these for good, so it sees only the user's."""
        policies = [QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH]
        for policy in (QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY):
            name = f"qos_overrides.{self.name}.subscription.{policy.name.lower()}"
            descriptor = ParameterDescriptor(read_only=True)
            if not self._node.has_parameter(name):
                self._node.declare_parameter(name, _AUTOMATIC, descriptor)
            if self._node.get_parameter(name).value != _AUTOMATIC:
                policies.append(policy)
        return policies

    def _subscribe(self, type_name: str, reliable: bool, latched: bool) -> None:
        def receive(raw: bytes) -> None:
            self.messages += 1
            self._last_s = time.monotonic()
            self._receive(type_name, raw)

        qos = QoSProfile(
            depth=self._topic.depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )
        if self._subscription:  # First, because a process cannot hold one topic with two types.
            self._loop.unsubscribe(self._subscription)
        self._subscription = self._loop.subscribe(
            _message_class(type_name), self._topic.name, receive, qos, self._overrides
        )
        self._choice = type_name, reliable, latched

    def _publishers(self) -> list[Any]:
        return self._node.get_publishers_info_by_topic(self._topic.name)

    def _readable(self, type_name: str) -> bool:
        return type_name in self._topic.types and _message_class(type_name) is not None

    def _suggest_remapping(self) -> str:
        own = {publisher.topic_name for publisher in self._node.publishers}
        others = [
            name
            for name, types in self._node.get_topic_names_and_types()
            if set(types) & set(self._topic.types)
            and name not in own
            and self._node.count_publishers(name)
        ]
        if others:
            return f"remap `{self._topic.name}` to {' or '.join(sorted(others)[:4])}"
        return (
            f"start the driver, and check ROS_DOMAIN_ID and the remapping of `{self._topic.name}`"
        )


class Inputs:
    """Feeds the pipeline. A message that cannot be read is reported, and costs nothing else."""

    def __init__(self, loop: Loop, pipeline: LivePipeline, image_bits: int = 0) -> None:
        self._pipeline = pipeline
        self._reader = ImageReader(image_bits)
        # Events come first, so that those up to a keyframe are in when it is.
        self.events = self._input(loop, EVENTS, packet_from_bytes)
        self.camera_info = self._input(loop, CAMERA_INFO, lambda *m: from_message(_parse(*m)))
        self.image = self._input(loop, IMAGE, lambda *m: self._reader.keyframe(_parse(*m)))

    def follow_publishers(self) -> None:
        for source in (self.events, self.camera_info, self.image):
            source.follow_publishers()

    def _input(self, loop: Loop, topic: Topic, read: Callable[[str, bytes], Any]) -> Input:
        def receive(type_name: str, raw: bytes) -> None:
            try:
                self._pipeline.push(read(type_name, raw))
            except EvsrError as error:
                self._pipeline.report(f"{source.name}: {error}")

        source = Input(loop, topic, receive)
        return source


def _parse(type_name: str, raw: bytes) -> Any:
    try:
        return deserialize_message(raw, _message_class(type_name))
    except (RuntimeError, UnicodeDecodeError):
        raise InputError(f"garbled {type_name}") from None


def _message_class(type_name: str) -> Any:
    """None where its package is not installed."""
    package, _, name = type_name.split("/")
    try:
        return getattr(import_module(f"{package}.msg"), name)
    except (ImportError, AttributeError):
        return None
