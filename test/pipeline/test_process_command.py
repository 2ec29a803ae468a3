"""`evsr process`, from a bag to each kind of output."""

import signal
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support import streams
from support.rigs import PERIOD_NS, by_stamp
from support.streams import keyframes, packets, run, shifted, stamps

from evsr_ros.cli.main import main
from evsr_ros.errors import OutputError
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import CameraInfo
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.replay import replay
from evsr_ros.recordings.bag_writer import FrameBag
from evsr_ros.recordings.reader import open_recording, open_unselected
from evsr_ros.recordings.writer import open_camera_bag


def short():
    return by_stamp(keyframes()[:4], packets()[:45])


def process(tmp_path, items, output, *options):
    with open_camera_bag(tmp_path / "in", overwrite=True) as bag:
        for item in items:
            bag.write(item)
    with pytest.raises(SystemExit) as exit:
        main(["process", str(tmp_path / "in"), str(tmp_path / output), "--model=physics", *options])
    return exit.value.code


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_bag_holds_the_pipelines_frames(tmp_path, capsys):
    items = [CameraInfo(48, 36), *short()]
    assert (
        process(tmp_path, items, "out", "--scale=1.5", "--factor=3", "--flow", "--confidence") == 0
    )
    assert "10 frames from 4 images" in capsys.readouterr().err
    with open_unselected(tmp_path / "out") as bag:
        counts = {topic.name: topic.count for topic in bag.topics}
    assert counts == {f"/evsr/{n}": 10 for n in ("image_raw", "camera_info", "flow", "confidence")}
    with open_recording(tmp_path / "out", "/evsr/image_raw") as bag:
        written = list(bag.frames())
    expected, _ = run(items, scale=1.5, factor=3)
    assert stamps(written) == stamps(expected)
    for picture, frame in zip(written, expected, strict=True):
        np.testing.assert_array_equal(to_uint8(picture.image), frame.image)


def test_a_flag_wins_over_the_config_file(tmp_path):
    (config := tmp_path / "rig.yaml").write_text("/**:\n  ros__parameters:\n    rate: 500\n")
    assert process(tmp_path, short(), "out/f.png", f"--config={config}", "--factor=2") == 0
    assert len(list((tmp_path / "out").glob("*.png"))) == 7


def test_a_damaged_packet_is_reported_and_is_no_failure(tmp_path, capsys):
    items = short()
    items[25] = replace(items[25], data=items[25].data[:-1])
    assert process(tmp_path, items, "out.mp4") == 0
    assert "warning: an event packet was skipped" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("items", "arguments", "cause"),
    [
        (short, ["out", "--scale=13"], "from 1 to 12"),
        (short, ["out", "--factor=2", "--rate=9"], "not both"),
        (short, ["out", "--mode=guess"], "'interpolate' or 'predict'"),
        (lambda: keyframes()[1:], ["out", "--rate=1"], "no frame was made"),
        (short, ["out", "--model=none.safetensors"], "no model or checkpoint"),
        (short, ["out", "--image-topic=/nothing"], "/nothing"),
        (short, ["out.mp4", "--flow"], "need a bag"),
        (short, ["in", "--overwrite"], "replace the input"),
        (packets, ["out"], "no readable frames"),
        (lambda: [*keyframes(), replace(packets()[0], encoding="evt9")], ["out"], "evt9"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(tmp_path, capsys, items, arguments, cause):
    assert process(tmp_path, items(), *arguments) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and names(tmp_path) == ["in"]


def test_an_existing_output_is_kept(tmp_path):
    (tmp_path / "out.mp4").write_text("mine")
    assert process(tmp_path, short(), "out.mp4") == 1
    assert (tmp_path / "out.mp4").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(tmp_path, monkeypatch, request, number):
    # A shell starts its background jobs with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(Pipeline, "_start_rest", lambda _: signal.raise_signal(number))
    assert process(tmp_path, short(), "out") == 130
    assert names(tmp_path) == ["in"]


def test_a_failure_to_write_the_last_frame_is_not_missed(tmp_path, monkeypatch, capsys):
    def write(_, frame):
        if frame.stamp_ns == streams.at(3):
            raise OutputError("No space left on device")

    monkeypatch.setattr(FrameBag, "write", write)
    assert process(tmp_path, short(), "out") == 1
    assert "No space" in capsys.readouterr().err and names(tmp_path) == ["in"]


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
def test_memory_does_not_grow_with_the_recording(mode):
    lap = by_stamp(keyframes(), packets()[:160])

    def peak(laps):
        items = (shifted(item, n * 16 * PERIOD_NS) for n in range(laps) for item in lap)
        pipeline = Pipeline(streams.settings(mode=mode, factor=2))
        tracemalloc.start()
        try:
            replay(pipeline, items, lambda frame: None)
            assert pipeline.status().frames >= 30 * laps
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(10) < 1.5 * peak(1)
