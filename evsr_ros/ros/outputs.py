"""The node's picture topics. Each message is built as bytes, with one copy of the pixels."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSPolicyKind, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from evsr_ros.frames.types import Frame
from evsr_ros.pipeline.live import LivePipeline
from evsr_ros.recordings.messages import camera_info_bytes, compressed_image_bytes, image_bytes

JPEG_QUALITY = 90

_DEPTH = 5
_OVERRIDABLE = (
    QoSPolicyKind.HISTORY,
    QoSPolicyKind.DEPTH,
    QoSPolicyKind.RELIABILITY,
    QoSPolicyKind.DURABILITY,
)
_BRIGHTER, _DARKER = (255, 40, 40), (40, 90, 255)
_LEAST_THRESHOLDS = 0.25
"""An event of another sensor's grid is shared among pixels; its faint fringe is not drawn."""


class Outputs:
    def __init__(self, node: Node) -> None:
        def advertise(message_type: Any, topic: str) -> Publisher:
            # Reliable, so that every subscriber matches. Keep-last, so that none can block us.
            overrides = QoSOverridingOptions(_OVERRIDABLE)
            qos = QoSProfile(depth=_DEPTH)
            return node.create_publisher(message_type, topic, qos, qos_overriding_options=overrides)

        self._image = advertise(Image, "~/image_raw")
        self._camera_info = advertise(CameraInfo, "~/camera_info")
        self._flow = advertise(Image, "~/flow")
        self._confidence = advertise(Image, "~/confidence")
        self._compressed = advertise(CompressedImage, "~/image_raw/compressed")
        self._debug = advertise(Image, "~/debug_image")
        self._with_compressed = False
        self.frames = 0

    def follow_subscribers(self, pipeline: LivePipeline) -> None:
        """Have the optional outputs computed only while someone listens."""
        pipeline.with_flow = self._flow.get_subscription_count() > 0
        pipeline.with_confidence = self._confidence.get_subscription_count() > 0
        pipeline.with_events = self._debug.get_subscription_count() > 0
        self._with_compressed = self._compressed.get_subscription_count() > 0

    def publish(self, frame: Frame) -> None:
        header = frame.stamp_ns, frame.frame_id
        self._image.publish(image_bytes(*header, frame.image))
        self.frames += 1
        if frame.camera_info is not None:
            self._camera_info.publish(camera_info_bytes(*header, frame.camera_info))
        if frame.flow is not None:
            self._flow.publish(image_bytes(*header, frame.flow))
        if frame.confidence is not None:
            self._confidence.publish(image_bytes(*header, frame.confidence))
        if self._with_compressed:
            self._compressed.publish(compressed_image_bytes(*header, *_compress(frame.image)))
        if frame.events is not None:
            self._debug.publish(image_bytes(*header, _draw_events(frame.image, frame.events)))


def _compress(image: NDArray[np.uint8]) -> tuple[str, NDArray[np.uint8]]:
    """The format as compressed_image_transport spells it, and the JPEG file."""
    colour = image.shape[2] == 3
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if colour else image
    _, data = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))
    return "rgb8; jpeg compressed bgr8" if colour else "mono8; jpeg compressed mono8", data


def _draw_events(image: NDArray[np.uint8], thresholds: NDArray[np.float32]) -> NDArray[Any]:
    """Red where it grew brighter and blue where darker, over the frame in grey."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[2] == 3 else image
    picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    change = cv2.resize(thresholds, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    picture[change > _LEAST_THRESHOLDS] = _BRIGHTER
    picture[change < -_LEAST_THRESHOLDS] = _DARKER
    return picture
