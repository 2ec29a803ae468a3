"""An example of a planner's input stage: the node `evsr_tracker`. Copy it to start your own."""

from __future__ import annotations

from typing import Any

from cv_bridge import CvBridge
from geometry_msgs.msg import Point, PointStamped
from message_filters import Subscriber, TimeSynchronizer
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image

from evsr_ros.errors import InputError, SettingsError
from evsr_ros.evaluation.tracking import RED, TOLERANCE, direction, find_target
from evsr_ros.frames.camera_info import from_message
from evsr_ros.ros.session import ros_session, spin

# A planner that falls behind should skip frames, not work through a backlog.
QUEUE_DEPTH = 4


class Tracker(Node):
    """Publishes the direction of a coloured target, `lead_s` after each frame's stamp."""

    def __init__(self) -> None:
        super().__init__("evsr_tracker")
        self._colour = list(self._fixed("colour", list(RED)))
        self._tolerance = self._fixed("tolerance", TOLERANCE)
        self._lead_s = self._fixed("lead_s", 0.0)
        if len(self._colour) not in (1, 3) or not all(0 <= level <= 255 for level in self._colour):
            raise SettingsError("colour should be [red, green, blue] or [grey], each from 0 to 255")
        if not (0 <= self._tolerance <= 255 and 0 <= self._lead_s <= 1):
            raise SettingsError("tolerance should be from 0 to 255, and lead_s from 0 to 1")
        self._bridge = CvBridge()
        self._points = self.create_publisher(PointStamped, "~/point", QUEUE_DEPTH)
        inputs = [
            Subscriber(self, Image, "evsr/image_raw", qos_profile=QUEUE_DEPTH),
            Subscriber(self, CameraInfo, "evsr/camera_info", qos_profile=QUEUE_DEPTH),
            Subscriber(self, Image, "evsr/flow", qos_profile=QUEUE_DEPTH),
        ]
        # The three messages of a frame carry the very same stamp, so no tolerance is needed.
        self._synchronizer = TimeSynchronizer(inputs, 2 * QUEUE_DEPTH)
        self._synchronizer.registerCallback(self._on_frame)

    def _fixed(self, name: str, default: Any) -> Any:
        return self.declare_parameter(name, default, ParameterDescriptor(read_only=True)).value

    def _on_frame(self, image: Image, info: CameraInfo, flow: Image) -> None:
        sighting = find_target(
            self._bridge.imgmsg_to_cv2(image, "rgb8"),
            self._bridge.imgmsg_to_cv2(flow),
            self._colour,
            self._tolerance,
        )
        if sighting is None:
            return
        try:
            x, y, z = direction(from_message(info), sighting.after(self._lead_s))
        except InputError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=5)
            return
        point = PointStamped(point=Point(x=x, y=y, z=z))
        point.header.frame_id = image.header.frame_id
        stamp = Time.from_msg(image.header.stamp) + Duration(seconds=self._lead_s)
        point.header.stamp = stamp.to_msg()
        self._points.publish(point)


def run() -> None:
    with ros_session():
        spin(Tracker())
