"""Serialised event messages, read as bytes: the payload is never copied or walked in Python."""

from __future__ import annotations

import struct

import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.records import event_array_bytes
from evsr_ros.events.types import Packet

PACKET_TYPES = ("event_camera_msgs/msg/EventPacket", "event_array_msgs/msg/EventArray")
ARRAY_TYPES = tuple(
    f"{package}/msg/EventArray"
    for package in ("dvs_msgs", "prophesee_event_msgs", "dv_ros_msgs", "dv_ros2_msgs")
)
EVENT_TYPES = PACKET_TYPES + ARRAY_TYPES


class _Fields:
    """Reads a message's fields in order, from ROS 1's packed bytes or ROS 2's aligned CDR."""

    def __init__(self, raw: bytes | memoryview, ros1: bool) -> None:
        if not ros1 and bytes(raw[:2]) != b"\x00\x01":
            raise InputError("garbled event message: it is not little-endian CDR")
        self._raw = memoryview(raw)[0 if ros1 else 4 :]
        self._aligned = not ros1
        self._at = 0

    def number(self, code: str) -> int:
        size = struct.calcsize(code)
        if self._aligned:
            self._at += -self._at % size
        return int(struct.unpack(code, self._take(size))[0])

    def text(self) -> str:
        return str(self._take(self.number("<I")), "utf-8", "replace").rstrip("\0")

    def array(self, size: int) -> NDArray[np.uint8]:
        return np.frombuffer(self._take(size), np.uint8)

    def _take(self, size: int) -> memoryview:
        start, self._at = self._at, self._at + size
        if self._at > len(self._raw):
            raise InputError(f"garbled event message: cut short after {len(self._raw)} bytes")
        return self._raw[start : self._at]


def ros2_type_name(type_name: str) -> str:
    """`package/Type`, as ROS 1 spells it, becomes `package/msg/Type`."""
    return type_name.replace("/", "/msg/") if type_name.count("/") == 1 else type_name


def packet_from_bytes(type_name: str, raw: bytes | memoryview, ros1: bool = False) -> Packet:
    type_name = ros2_type_name(type_name)
    if type_name not in EVENT_TYPES:
        raise InputError(f"{type_name} is not a known type of event message")
    fields = _Fields(raw, ros1)
    if ros1:
        fields.number("<I")  # header.seq, which most tools that write bags leave at zero
    stamp_ns = fields.number("<I" if ros1 else "<i") * 10**9 + fields.number("<I")
    fields.text()
    height, width = fields.number("<I"), fields.number("<I")
    if type_name in ARRAY_TYPES:
        encoding, stride = ("event_array_ros1", 13) if ros1 else ("event_array_cdr", 16)
        data = fields.array(event_array_bytes(fields.number("<I"), stride))
        return Packet(encoding, width, height, stamp_ns, data)
    seq, time_base_ns = fields.number("<Q"), fields.number("<Q")
    encoding, is_bigendian = fields.text(), bool(fields.number("<B"))
    data = fields.array(fields.number("<I"))
    return Packet(encoding, width, height, stamp_ns, data, time_base_ns, seq, is_bigendian)
