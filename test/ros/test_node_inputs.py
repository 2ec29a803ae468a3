"""The subscriptions follow their publishers' type and QoS, and say why they hear nothing."""

import numpy as np
import pytest

pytest.importorskip("rclpy")

from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image
from support.live import new_namespace, wait

from evsr_ros.recordings.messages import image_bytes
from evsr_ros.ros.inputs import Inputs
from evsr_ros.ros.loop import Loop

RELIABLE = QoSProfile(depth=10)
BEST_EFFORT = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
PICTURE = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)


class Wiring:
    """`Inputs` in a namespace of its own, with lists in the pipeline's place."""

    def __init__(self, camera, **overrides):
        self.camera, self.namespace = camera, new_namespace()
        self.items, self.problems = [], []
        self.push, self.report = self.items.append, self.problems.append
        parameters = [
            Parameter(f"qos_overrides.{self.namespace}/image.subscription.{name}", value=value)
            for name, value in overrides.items()
        ]
        self.node = Node("evsr", namespace=self.namespace, parameter_overrides=parameters)
        self.loop = Loop(self.node)
        self.inputs = Inputs(self.loop, self)
        self.loop.every(0.01, self.inputs.follow_publishers)

    def advertise(self, message_type, topic, qos=RELIABLE):
        return self.camera.create_publisher(message_type, f"{self.namespace}/{topic}", qos)

    def send_until_heard(self, publisher, message):
        count = len(self.items) + len(self.problems)
        wait(
            self.loop,
            lambda: len(self.items) + len(self.problems) > count or publisher.publish(message),
        )

    def wait_for_reason(self, source, text):
        wait(self.loop, lambda: text in source.why_silent(), source.why_silent)


@pytest.fixture
def wire(loop):
    camera, made = Node("camera"), []
    yield lambda **overrides: made.append(Wiring(camera, **overrides)) or made[-1]
    for node in (camera, *(wiring.node for wiring in made)):
        node.destroy_node()


@pytest.mark.parametrize("qos", [RELIABLE, BEST_EFFORT], ids=["reliable", "best effort"])
def test_images_are_taken_with_the_publishers_reliability(wire, qos):
    wiring = wire()
    wiring.send_until_heard(wiring.advertise(Image, "image", qos), image_bytes(7, "cam", PICTURE))
    assert np.array_equal(np.rint(wiring.items[0].image * 255), PICTURE)
    (subscription,) = (s for s in wiring.node.subscriptions if s.msg_type is Image)
    assert subscription.qos_profile.reliability == qos.reliability


def test_a_latched_calibration_from_before_the_node_is_taken(wire):
    wiring = wire()
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    wiring.advertise(CameraInfo, "camera_info", latched).publish(CameraInfo(width=9, height=5))
    wait(wiring.loop, lambda: wiring.items)
    assert (wiring.items[0].width, wiring.items[0].height) == (9, 5)


def test_garbled_bytes_are_reported(wire):
    wiring = wire()
    wiring.send_until_heard(wiring.advertise(Image, "image"), image_bytes(7, "cam", PICTURE)[:40])
    assert wiring.problems[0] == f"{wiring.namespace}/image: garbled sensor_msgs/msg/Image"
    assert not wiring.items


def test_silence_suggests_the_topic_to_remap_to(wire):
    wiring = wire()
    wiring.advertise(Image, "front/image_raw")
    wiring.wait_for_reason(wiring.inputs.image, f"{wiring.namespace}/front/image_raw")
    assert f"nothing publishes {wiring.namespace}/image: remap" in wiring.inputs.image.why_silent()


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"reliability": "reliable"}, "QoS mismatch"),
        ({"durability": "transient_local"}, "it is volatile"),
        ({}, "best-effort QoS loses large images"),
    ],
)
def test_silence_names_the_qos(wire, overrides, reason):
    wiring = wire(**overrides)
    wiring.advertise(Image, "image", BEST_EFFORT)
    wiring.wait_for_reason(wiring.inputs.image, reason)


def test_silence_of_events_may_be_a_still_scene(wire):
    from event_camera_msgs.msg import EventPacket

    wiring = wire()
    wiring.advertise(EventPacket, "events", BEST_EFFORT)
    wiring.wait_for_reason(wiring.inputs.events, "the scene is still")
