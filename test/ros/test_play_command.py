"""`evsr play`, alone and into the node."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticArray
from event_camera_msgs.msg import EventPacket
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image
from support import bags
from support.live import PATIENCE_S, new_namespace, running, wait

from evsr_ros.events.decoder import Decoder
from evsr_ros.events.messages import ARRAY_TYPES, PACKET_TYPES, packet_from_bytes
from evsr_ros.frames.images import ImageReader, to_uint8
from evsr_ros.recordings.reader import open_recording
from evsr_ros.recordings.writer import open_camera_bag
from evsr_ros.ros.player import as_published
from evsr_ros.ros.trials.listener import picture_of, stamp_of
from evsr_ros.ros.trials.node_process import CAMERA_TOPICS
from evsr_ros.ros.trials.tape import INTERVAL_NS, PACKETS_PER_INTERVAL

PLAY = (sys.executable, "-m", "evsr_ros", "play")
START_NS, INTERVALS = 1_500_000_000 * 10**9, 12


@pytest.fixture(scope="module")
def bag(tape, tmp_path_factory):
    """From years before the clock on the wall."""
    path = tmp_path_factory.mktemp("play") / "old"
    with open_camera_bag(path) as writer:
        for index in range(INTERVALS):
            for log_ns, item in tape.interval(index, START_NS):
                writer.write(item, log_ns)
    return path


@contextmanager
def playing(bag, namespace, *options):
    remappings = [f"/event_camera/{t}:={namespace}/camera/{t}" for t in CAMERA_TOPICS.values()]
    arguments = [word for remapping in remappings for word in ("-r", remapping)]
    command = [*PLAY, str(bag), "--wait", str(PATIENCE_S), *options, "--ros-args", *arguments]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def test_twelve_bit_images_are_published_whole(loop, tmp_path):
    samples = np.random.default_rng(0).integers(0, 4096, (24, 32, 1), np.uint16)
    with open_camera_bag(tmp_path / "deep") as writer:
        writer.write(ImageReader().from_samples(START_NS, samples, "mono", "camera"))
    namespace, images = new_namespace(), []
    loop.subscribe(Image, f"{namespace}/camera/image_raw", images.append, QoSProfile(depth=1))
    with playing(tmp_path / "deep", namespace):
        wait(loop, lambda: images)
    image = deserialize_message(images[0], Image)
    assert (image.encoding, bytes(image.data)) == ("mono16", samples.tobytes())


def test_a_bag_is_published_as_a_driver_would(loop, bag, tape):
    namespace, images, packets = new_namespace(), [], []
    best_effort = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
    loop.subscribe(Image, f"{namespace}/camera/image_raw", images.append, QoSProfile(depth=100))
    loop.subscribe(EventPacket, f"{namespace}/camera/events", packets.append, best_effort)
    with playing(bag, namespace, "--speed", "0.5") as player:
        last_seq = INTERVALS * PACKETS_PER_INTERVAL - 1
        wait(
            loop, lambda: packets and deserialize_message(packets[-1], EventPacket).seq == last_seq
        )
        wait(loop, lambda: len(images) == INTERVALS)
        assert player.wait(PATIENCE_S) == 0
    assert [*map(stamp_of, images)] == [START_NS + i * INTERVAL_NS for i in range(INTERVALS)]
    assert np.array_equal(picture_of(images[3]), to_uint8(tape.keyframes[3].image))
    heard = packet_from_bytes(PACKET_TYPES[0], packets[-1])
    assert np.array_equal(heard.data, tape.packets[last_seq].data)


def test_a_looping_bag_with_simulated_time_and_a_pause(loop, bag):
    with (
        running(loop, {"use_sim_time": True, "factor": 2}) as bench,
        playing(bag, bench.namespace, "--loop", "--clock") as player,
    ):
        reports, stamps_ns = [], bench.listener.stamps_ns
        loop.subscribe(DiagnosticArray, "/diagnostics", reports.append, QoSProfile(depth=10))
        bench.wait(lambda: np.sum(np.diff(stamps_ns) < 0) >= 2)

        player.send_signal(signal.SIGSTOP)
        bench.wait_for_diagnosis("the bag is paused")
        end_ns = START_NS + INTERVALS * INTERVAL_NS
        assert any(START_NS <= stamp_of(report) <= end_ns for report in reports[-3:])
        player.send_signal(signal.SIGCONT)
        bench.wait_for_frames(2 * INTERVALS)

        player.send_signal(signal.SIGINT)
        assert player.wait(PATIENCE_S) == 0
    assert START_NS <= min(stamps_ns) < max(stamps_ns) < end_ns
    assert int(bench.listener.values["restarts"]) >= 2


def test_event_arrays_go_out_in_an_encoding_that_others_can_read(tmp_path):
    events = bags.random_events(0, 50, 10**9)
    row = bags.Row("/dvs/events", 10**9, bags.array_message(events, ARRAY_TYPES[0]))
    with open_recording(bags.write_ros2(tmp_path / "arrays", [row])) as recording:
        ((_, packet),) = as_published(recording, recording.timed())
    assert packet.encoding == "libcaer"
    assert bags.as_tuples(Decoder().decode(packet).events) == bags.as_tuples(events)


@pytest.mark.parametrize(
    ("options", "cause"), [([], "absent does not exist"), (["--speed", "0"], "speed 0")]
)
def test_bad_input_ends_in_one_line(ros, options, cause):
    result = subprocess.run([*PLAY, "absent", *options], capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert cause in line
