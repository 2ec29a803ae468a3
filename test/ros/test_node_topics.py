"""One node in its own process, fed and heard over DDS: its topics and parameters."""

import os
import signal
from dataclasses import replace

import cv2
import numpy as np
import pytest

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from rcl_interfaces.srv import DescribeParameters, GetParameters
from rclpy.parameter import parameter_value_to_python
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from support.live import running

from evsr_ros.evaluation.metrics import psnr
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Keyframe
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import RUN_TIME_SETTINGS, Settings
from evsr_ros.ros.trials.feed import Feed, soon_ns
from evsr_ros.ros.trials.listener import picture_of, stamp_of
from evsr_ros.ros.trials.peers import bystander, peer
from evsr_ros.ros.trials.tape import INTERVAL_NS

START = {"mode": "interpolate", "scale": 2, "factor": 4, "rate": 0}


@pytest.fixture(scope="module")
def shared(loop):
    with running(loop, START) as bench:
        yield bench
        assert bench.node.stop() == 0
        assert "Traceback" not in bench.node.log


@pytest.fixture
def bench(shared):
    assert shared.set(**START).successful
    shared.frames.clear()
    return shared


def last_picture(bench):
    return picture_of(bench.frames[-1][1]) if bench.frames else np.zeros(0)


def test_live_frames_are_those_of_replay(loop, tape):
    messages = list(Feed(tape, soon_ns()).messages(intervals=6))
    settings = Settings(model="physics", **START)
    expected = list(Pipeline(settings).run(item for _, item in messages))
    with running(loop, START) as bench, bench.collecting(Image, "image_raw") as received:
        reports = bench.listener.reports
        assert bench.player.wait_for_subscriber(0)
        bench.wait(lambda: bench.listener.reports > reports + 1)
        bench.player.play(messages, speed=0.5)
        bench.wait(lambda: len(received) >= len(expected))
    assert len(expected) == 5 * 4 + 1
    assert [stamp_of(raw) for raw in received] == [frame.stamp_ns for frame in expected]
    for raw, frame in zip(received, expected, strict=True):
        assert psnr(picture_of(raw), frame.image) > 55
    first = deserialize_message(received[0], Image)
    assert (first.width, first.height, first.step) == (256, 144, 768)
    assert (first.encoding, first.header.frame_id) == ("rgb8", "camera")


def test_optional_outputs_share_the_frames_stamp_and_size(bench, tape):
    with (
        bench.collecting(Image, "image_raw") as images,
        bench.collecting(CameraInfo, "camera_info") as infos,
        bench.collecting(Image, "flow") as flows,
        bench.collecting(Image, "confidence") as confidences,
        bench.collecting(CompressedImage, "image_raw/compressed") as jpegs,
        bench.collecting(Image, "debug_image") as debugs,
        bench.filming(tape),
    ):
        topics = images, infos, flows, confidences, jpegs, debugs

        def common():
            return set.intersection(*({stamp_of(raw) for raw in topic} for topic in topics))

        bench.wait(lambda: len(common()) > 8)
    image, info, flow, confidence, jpeg, debug = (
        next(raw for raw in topic if stamp_of(raw) == max(common())) for topic in topics
    )
    info = deserialize_message(info, CameraInfo)
    assert (info.width, info.height, info.k[0], info.k[2]) == (256, 144, 256, 127.5)
    for raw, encoding in ((flow, "32FC2"), (confidence, "mono8"), (debug, "rgb8")):
        message = deserialize_message(raw, Image)
        assert (message.width, message.height, message.encoding) == (256, 144, encoding)
        assert len(message.data) == message.step * 144
    jpeg = deserialize_message(jpeg, CompressedImage)
    assert jpeg.format == "rgb8; jpeg compressed bgr8"
    decoded = cv2.imdecode(np.frombuffer(jpeg.data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert psnr(np.ascontiguousarray(decoded), picture_of(image), "rgb") > 30
    assert (picture_of(debug) == (255, 40, 40)).all(axis=2).any()


def test_a_healthy_stream_is_reported_with_its_figures(bench, tape):
    with bench.filming(tape):
        bench.wait(lambda: bench.listener.status.level == DiagnosticStatus.OK)
    values = bench.listener.values
    for name in ("output_rate_hz", "image_rate_hz", "event_rate_hz", "age_ms", "images_received"):
        assert float(values[name]) > 0
    assert (values["clock"], values["clock_offset_ns"]) == ("shared", "0")
    assert "frames/s" in bench.listener.status.message


def test_settings_change_while_frames_flow(bench, tape):
    stamps_ns = bench.listener.stamps_ns

    def steps_ns():
        return set(np.diff(stamps_ns[-4:]))

    first = len(stamps_ns)
    with bench.filming(tape):
        assert bench.set(scale=1.5).successful
        bench.wait(lambda: last_picture(bench).shape == (108, 192, 3))
        assert bench.set(factor=2).successful
        bench.wait(lambda: steps_ns() == {INTERVAL_NS // 2})
        assert bench.set(rate=80).successful
        bench.wait(lambda: steps_ns() == {12_500_000} and stamps_ns[-1] % 12_500_000 == 0)
        bench.wait_until_events_help(tape)
        assert bench.set(mode="predict", rate=100.0).successful
        bench.wait(lambda: steps_ns() == {10_000_000})
        bench.wait_until_events_help(tape)
    assert (np.diff(stamps_ns[first:]) > 0).all()


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"scale": 13.0}, "from 1 to 12"),
        ({"factor": 2, "mode": "guess"}, "mode 'guess'"),
        ({"factor": 2.5}, "factor 2.5"),
        ({"rate": float("nan")}, "rate nan"),
        ({"scale": [1.0, 2.0]}, "scale"),
        ({"model": "fine"}, "read-only"),
    ],
)
def test_a_refused_value_changes_nothing(bench, values, reason):
    result = bench.set(**values)
    assert not result.successful
    assert reason in result.reason
    now = bench.call(GetParameters, "get_parameters", names=[*START, "model"]).values
    assert [*map(parameter_value_to_python, now)] == [*START.values(), "physics"]


def test_every_setting_is_a_described_parameter(bench):
    names = list(Settings.model_fields)
    descriptors = bench.call(DescribeParameters, "describe_parameters", names=names).descriptors
    assert all(descriptor.description for descriptor in descriptors)
    assert {d.name for d in descriptors if not d.read_only} == set(RUN_TIME_SETTINGS)


def test_grey_input_comes_out_grey(bench, tape):
    grey = [replace(k, image=k.image.mean(axis=2, keepdims=True)) for k in tape.keyframes]
    with bench.filming(replace(tape, keyframes=grey)):
        bench.wait(lambda: last_picture(bench).shape == (144, 256, 1))
    assert deserialize_message(bench.frames[-1][1], Image).encoding == "mono8"


def test_an_unreadable_image_is_reported_and_the_node_lives_on(bench, tape):
    with bench.filming(tape):
        bench.player.images.publish(Image(width=4, height=4, encoding="hsv8", data=bytes(48)))
        bench.wait(lambda: "image_raw: unknown image encoding 'hsv8'" in bench.node.log)
        bench.wait_until_events_help(tape)


def test_720p_passes_both_ways_between_processes_with_no_profile(fast_dds, bench, tape):
    """Under Fast DDS's defaults, the input and the output would each lose nearly every image."""
    assert bench.set(scale=1, factor=1).successful
    image = np.zeros((720, 1280, 3), np.float32)
    image[..., 1] = np.linspace(0, 1, 1280)
    _, first = next(Feed(tape, soon_ns()).messages())
    stamps_ns = [first.stamp_ns + index * INTERVAL_NS for index in range(6)]
    bench.player.play([(0, Keyframe(stamps_ns[0], image))])  # After a gap, it may await the next.
    for stamp_ns in stamps_ns[1:]:
        bench.player.play([(0, Keyframe(stamp_ns, image))])
        bench.wait(lambda due=stamp_ns: due in bench.listener.stamps_ns)
    assert list(bench.listener.stamps_ns[-6:]) == stamps_ns
    assert psnr(last_picture(bench), to_uint8(image)) > 40


def test_frames_go_on_beside_a_stopped_subscriber(fast_dds, bench, tape):
    # Enough frames, and fragments of them, to fill the stopped one's queue several times over.
    assert bench.set(scale=5).successful
    with peer(bystander, bench.namespace) as (pid, _), bench.filming(tape):
        bench.wait_for_frames(10)
        os.kill(pid, signal.SIGSTOP)
        bench.wait_for_frames(300)
    assert last_picture(bench).shape == (360, 640, 3)
