"""Outputs, read back by other libraries than ours."""

import resource
import signal
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from mcap.reader import NonSeekingReader, make_reader
from rosbags.highlevel import AnyReader
from support import bags

from evsr_ros.errors import OutputError
from evsr_ros.frames.types import CameraInfo, Frame, Keyframe
from evsr_ros.recordings.reader import open_recording
from evsr_ros.recordings.writer import open_camera_bag, open_writer

every_output = pytest.mark.parametrize("name", ["out", "out.mp4", "out.png"])


def frames(count, shape=(48, 64, 3)):
    rng = np.random.default_rng(count)
    for n in range(count):
        yield Frame(bags.START_NS + n * 1000, rng.integers(0, 256, shape, np.uint8), "cam")


def write(path, items, **options):
    with open_writer(path, **options) as writer:
        for frame in items:
            writer.write(frame)


def snapshot(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def test_a_bag_holds_every_output(tmp_path):
    flow, confidence = np.full((300, 401, 2), 1.5, np.float32), np.full((300, 401), 9, np.uint8)
    extras = {"flow": flow, "confidence": confidence, "camera_info": CameraInfo(401, 300)}
    written = [replace(frame, **extras) for frame in frames(5, (300, 401, 3))]
    write(tmp_path / "scale_1.5", written)
    found = {}
    with AnyReader([tmp_path / "scale_1.5"]) as bag:
        assert (bag.message_count, bag.start_time) == (20, bags.START_NS)
        for connection, log_ns, raw in bag.messages():
            message = bag.deserialize(raw, connection.msgtype)
            assert message.header.stamp.sec * 10**9 + message.header.stamp.nanosec == log_ns
            found.setdefault(connection.topic.removeprefix("/evsr/"), []).append(message)
    assert [bytes(m.data) for m in found["image_raw"]] == [bytes(f.image) for f in written]
    image, last_flow = found["image_raw"][0], found["flow"][4]
    assert (image.encoding, image.step, image.header.frame_id) == ("rgb8", 1203, "cam")
    assert (last_flow.encoding, bytes(last_flow.data)) == ("32FC2", flow.tobytes())
    assert (found["confidence"][4].encoding, found["camera_info"][4].width) == ("mono8", 401)
    for reader in (make_reader, NonSeekingReader):
        with (tmp_path / "scale_1.5/scale_1.5_0.mcap").open("rb") as file:
            assert len(list(reader(file).iter_messages(["/evsr/flow"]))) == 5


def test_a_bag_keeps_its_order_when_time_starts_again(tmp_path):
    written = list(frames(3)) * 2
    write(tmp_path / "out", written)
    with open_recording(tmp_path / "out") as recording:
        assert [frame.stamp_ns for frame in recording] == [frame.stamp_ns for frame in written]


def test_a_camera_bag_reads_back_as_written(tmp_path):
    first, second = bags.stream("evt3", 2)[1]
    keyframe = Keyframe(bags.START_NS, np.full((48, 64, 1), 0.2, np.float32), "cam")
    with open_camera_bag(tmp_path / "bag") as bag:
        for item in (CameraInfo(64, 48), first, keyframe, second):
            bag.write(item)
    with open_recording(tmp_path / "bag") as recording:
        before, info, picture, after = recording
    assert (bytes(before.data), after.seq, info) == (bytes(first.data), 1, CameraInfo(64, 48))
    assert picture.stamp_ns == bags.START_NS and np.allclose(picture.image, 0.2)


@pytest.mark.parametrize("colour", [(200, 40, 90), (77,)])
def test_a_video_of_odd_and_changing_size_keeps_its_colours(colour, tmp_path):
    sizes = [(35, 51)] * 4 + [(20, 30)]
    pictures = [np.full((*size, len(colour)), colour, np.uint8) for size in sizes]
    write(tmp_path / "a:b.MP4", (Frame(0, picture) for picture in pictures), fps=25)
    with av.open(str(tmp_path / "a:b.MP4")) as video:
        stream = video.streams.video[0]
        assert (stream.codec.name, stream.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 25)
        shown = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(stream)])
    assert shown.shape == (5, 36, 52, 3) and np.abs(shown - np.array(colour)).max() <= 3
    data = (tmp_path / "a:b.MP4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


@pytest.mark.parametrize(
    ("name", "last", "table"),
    [("a.png", "a_000001.png", "a_stamps.csv"), ("%03d.png", "001.png", "stamps.csv")],
)
def test_numbered_pngs_replace_a_longer_series_and_nothing_else(name, last, table, tmp_path):
    folder, written = tmp_path / "new", list(frames(2))
    write(folder / name, frames(4))
    (folder / "7.png").touch()
    write(folder / name, written, overwrite=True)
    assert len(list(folder.iterdir())) == 4 and (folder / "7.png").exists()
    assert np.array_equal(cv2.imread(str(folder / last))[..., ::-1], written[1].image)
    assert (folder / table).read_text().splitlines()[2] == f"{last},{written[1].stamp_ns},0"


@every_output
def test_nothing_is_overwritten_unasked(name, tmp_path):
    write(tmp_path / name, frames(2))
    before = snapshot(tmp_path)
    with pytest.raises(OutputError, match="--overwrite"):
        write(tmp_path / name, frames(3))
    assert snapshot(tmp_path) == before
    write(tmp_path / name, frames(3), overwrite=True)
    assert snapshot(tmp_path) != before


def test_overwriting_spares_the_input_and_other_folders(tmp_path):
    write(tmp_path / "bag", frames(1))
    (tmp_path / "link").symlink_to("bag")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.tex").touch()
    before = snapshot(tmp_path)
    for name, source in (("bag", "link"), ("link", "bag"), ("bag", "bag/bag_0.mcap")):
        with pytest.raises(OutputError, match="replace the input"):
            write(tmp_path / name, frames(2), overwrite=True, source=tmp_path / source)
    with pytest.raises(OutputError, match="more than a bag"):
        write(tmp_path / "notes", frames(2), overwrite=True)
    with pytest.raises(OutputError, match=r"\.mp4 or \.png"):
        write(tmp_path / "out.avi", frames(2))
    assert snapshot(tmp_path) == before


@contextmanager
def files_limited_to(size):
    """Writes past this size fail, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@every_output
def test_an_interrupt_or_a_full_disk_leaves_everything_as_it_was(name, tmp_path):
    def interrupted():
        yield from frames(5)
        raise KeyboardInterrupt

    write(tmp_path / name, frames(2))
    before = snapshot(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path / name, interrupted(), overwrite=True)
    for size, count in ((0, 1), (1000, 1), (5000, 10), (5000, 200)):
        with pytest.raises(OutputError, match="File too large"), files_limited_to(size):
            write(tmp_path / name, frames(count), overwrite=True)
    assert snapshot(tmp_path) == before


def test_memory_does_not_grow_with_a_bags_length(tmp_path):
    image = np.zeros((180, 320, 1), np.uint8)

    def peak(count):
        tracemalloc.start()
        write(tmp_path / "out", (Frame(n, image) for n in range(count)), overwrite=True)
        with open_recording(tmp_path / "out") as recording:
            assert sum(1 for _ in recording) == count
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    assert peak(600) < 1.05 * peak(60)
