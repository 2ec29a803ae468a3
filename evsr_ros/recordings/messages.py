"""ROS 2 messages as serialised CDR bytes, for a bag or for rclpy's `publish`."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import OutputError
from evsr_ros.events.types import Packet
from evsr_ros.frames.types import CameraInfo

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
PACKET_TYPE = "event_camera_msgs/msg/EventPacket"

Parts = tuple[bytes, memoryview]
"""A message's fields, and its closing array, which is still the caller's memory."""

_IMAGE_ENCODINGS = {
    ("uint8", 1): "mono8",
    ("uint8", 3): "rgb8",
    ("uint16", 1): "mono16",
    ("uint16", 3): "rgb16",
    ("float32", 2): "32FC2",
}
_LITTLE_ENDIAN_CDR = b"\x00\x01\x00\x00"


class _Message:
    """Appends fields to a `std_msgs/Header`, each aligned to its own size."""

    def __init__(self, stamp_ns: int, frame_id: str) -> None:
        self._body = bytearray()
        seconds, nanoseconds = divmod(stamp_ns, 10**9)
        if not -(2**31) <= seconds < 2**31:
            raise OutputError(f"the stamp {seconds} s does not fit in a ROS message")
        self.add("i", seconds).add("I", nanoseconds).text(frame_id)

    def add(self, code: str, *values: float) -> _Message:
        if values:
            self._body += bytes(-len(self._body) % struct.calcsize(f"<{code}"))
            self._body += struct.pack(f"<{len(values)}{code}", *values)
        return self

    def text(self, value: str) -> _Message:
        encoded = value.encode() + b"\0"
        self.add("I", len(encoded))
        self._body += encoded
        return self

    def end(self) -> bytes:
        return _LITTLE_ENDIAN_CDR + self._body

    def end_with(self, array: NDArray[Any]) -> Parts:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return self.add("I", len(data)).end(), data.data


def image_parts(stamp_ns: int, frame_id: str, image: NDArray[Any]) -> Parts:
    """`mono` or `rgb` from 8- or 16-bit (H, W) or (H, W, 1 or 3); `32FC2` from (H, W, 2) floats."""
    height, width, channels = np.atleast_3d(image).shape
    message = _Message(stamp_ns, frame_id).add("I", height, width)
    message.text(_IMAGE_ENCODINGS[image.dtype.name, channels]).add("B", 0)
    return message.add("I", width * channels * image.itemsize).end_with(image)


def packet_parts(packet: Packet, frame_id: str = "") -> Parts:
    message = _Message(packet.stamp_ns, frame_id).add("I", packet.height, packet.width)
    message.add("Q", packet.seq or 0, packet.time_base_ns).text(packet.encoding)
    return message.add("B", packet.is_bigendian).end_with(packet.data)


def image_bytes(stamp_ns: int, frame_id: str, image: NDArray[Any]) -> bytes:
    return b"".join(image_parts(stamp_ns, frame_id, image))


def compressed_image_bytes(
    stamp_ns: int, frame_id: str, description: str, data: NDArray[np.uint8]
) -> bytes:
    """`description` is the message's `format`."""
    return b"".join(_Message(stamp_ns, frame_id).text(description).end_with(data))


def packet_bytes(packet: Packet, frame_id: str = "") -> bytes:
    return b"".join(packet_parts(packet, frame_id))


def camera_info_bytes(stamp_ns: int, frame_id: str, info: CameraInfo) -> bytes:
    x_offset, y_offset, roi_width, roi_height = info.roi
    message = _Message(stamp_ns, frame_id).add("I", info.height, info.width)
    message.text(info.distortion_model).add("I", len(info.d))
    message.add("d", *info.d, *info.k, *info.r, *info.p)
    message.add("I", info.binning_x, info.binning_y, x_offset, y_offset, roi_height, roi_width)
    return message.add("B", info.do_rectify).end()
