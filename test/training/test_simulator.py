"""The event simulator against worked values, and `evsr simulate`."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evsr_ros.cli.main import main
from evsr_ros.events.decoder import Decoder
from evsr_ros.events.types import Packet
from evsr_ros.models.brightness import DARK
from evsr_ros.recordings.reader import open_recording
from evsr_ros.training.showcase import Showcase
from evsr_ros.training.simulator import EventSimulator, SensorModel

IDEAL, STEP_NS = SensorModel.ideal(0.2), 10_000_000


def ramp(sensor, *changes, side=1, start=0.2, step_ns=STEP_NS):
    """Each step's events, as log brightness moves to each of `changes` from its start."""
    simulator = EventSimulator(sensor)
    levels = [(start + DARK) * math.exp(change) - DARK for change in (0, *changes)]
    pictures = [np.full((side, side, 1), level, np.float32) for level in levels]
    return [simulator.step(picture, n * step_ns) for n, picture in enumerate(pictures)][1:]


def test_events_fall_where_thresholds_are_crossed():
    rise, fall = ramp(replace(IDEAL, off=0.3), 0.5, -0.3)
    assert rise.t_ns == pytest.approx([4e6, 8e6], abs=2e3)
    assert fall.t_ns == pytest.approx([15e6, 18.75e6], abs=2e3)
    assert (rise.on.tolist(), fall.on.tolist()) == ([1, 1], [0, 0])


@settings(max_examples=20)
@given(st.lists(st.floats(-1.5, 1.5), min_size=1, max_size=6))
def test_an_ideal_sensor_tracks_brightness_within_a_threshold(changes):
    net = sum(2 * int(events.on.sum()) - len(events) for events in ramp(IDEAL, *changes))
    assert abs(net * 0.2 - changes[-1]) <= 0.2001


def test_a_blind_pixel_misses_the_change():
    (events,) = ramp(replace(IDEAL, refractory_s=2e-3), 1.0)
    assert events.t_ns == pytest.approx([2e6, 6e6, 10e6][: len(events)], abs=2e3)
    assert len(events) >= 2


def test_dark_pixels_lag_more():
    def first_ns(start):
        steps = ramp(replace(IDEAL, lag_s=1e-3), *[0.3] * 40, start=start, step_ns=500_000)
        return next(events.t_ns[0] for events in steps if len(events))

    assert 500_000 < first_ns(0.7) < first_ns(0.02) / 2


def test_mismatch_spreads_the_counts():
    (events,) = ramp(replace(IDEAL, on=0.02, mismatch=0.1), 1.0, side=40)
    counts = np.bincount(events.y * 40 + events.x)
    assert counts.std() / counts.mean() == pytest.approx(0.1, rel=0.15)


def test_a_still_scene_leaks_and_crackles():
    (leaks,) = ramp(replace(IDEAL, leak_hz=2.5), 0, side=20, step_ns=10**9)
    assert (len(leaks), leaks.on.min()) == (2 * 400, 1)
    (shots,) = ramp(replace(IDEAL, shot_hz=5.0), 0, side=20, start=0.5, step_ns=10**9)
    assert (len(shots), shots.on.mean()) == pytest.approx((5 * 400, 0.5), rel=0.1)


@pytest.fixture
def frames(tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number in range(9):
        cv2.imwrite(
            str(folder / f"{number}.png"),
            (Showcase(64, 48).image(number / 200) * 255).astype(np.uint8),
        )
    return folder


def evsr(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    return stopped.value.code


@pytest.mark.parametrize("encoding", ["libcaer", "evt3"])
def test_simulate_writes_a_camera_bag(frames, tmp_path, encoding):
    options = "--rate", 200, "--factor", 4, "--scale", 2, "--encoding", encoding
    assert evsr("simulate", frames, tmp_path / "bag", *options) == 0
    with open_recording(tmp_path / "bag") as recording:
        images, packets = list(recording.frames()), [p for p in recording if isinstance(p, Packet)]
    assert np.diff([image.stamp_ns for image in images]).tolist() == [20_000_000] * 2
    assert images[0].image.shape == (24, 32, 3)
    decoder = Decoder()
    t_ns = np.concatenate([decoder.decode(packet).events.t_ns for packet in packets])
    assert len(t_ns) > 20
    assert images[0].stamp_ns < t_ns.min() <= t_ns.max() <= images[-1].stamp_ns


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ((), "give --rate"),
        (("--rate", 200, "--factor", 9), "needs 10"),
        (("--rate", "nan"), "--rate"),
    ],
)
def test_simulate_names_what_is_wrong(frames, tmp_path, capsys, options, reason):
    assert evsr("simulate", frames, tmp_path / "bag", *options) != 0
    assert reason in capsys.readouterr().err
    assert not (tmp_path / "bag").exists()
