"""What comes out of a healthy stream."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import streams
from support.rigs import MS, PERIOD_NS, by_stamp
from support.streams import assert_same, at, error, keyframes, packets, run, stamps

from evsr_ros.errors import InputError, SettingsError
from evsr_ros.events.types import Events
from evsr_ros.frames.types import CameraInfo, Keyframe
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.rig.calibration import Calibration

MODES = ("interpolate", "predict")


def test_factor_divides_each_interval_and_gives_each_keyframe_once():
    uneven = [
        replace(k, stamp_ns=at(0) + t) for k, t in zip(keyframes(), (0, 900, 2100), strict=False)
    ]
    frames, _ = run(uneven, factor=3)
    assert [f.stamp_ns - at(0) for f in frames] == [0, 300, 600, 900, 1300, 1700, 2100]
    assert [f.is_keyframe for f in frames] == [True, False, False, True, False, False, True]
    assert {f.frame_id for f in frames} == {"camera"}


@pytest.mark.parametrize("mode", MODES)
def test_rate_gives_every_multiple_of_its_period(mode):
    late = [streams.shifted(item, 1_234_000) for item in by_stamp(keyframes()[:5], packets()[:52])]
    frames, _ = run(late, mode=mode, rate=125)
    assert stamps(frames)[:20] == list(range(at(0) + 8 * MS, at(4) + 1, 8 * MS))


def test_predict_takes_its_period_from_earlier_keyframes():
    frames, _ = run(by_stamp(keyframes(), packets()), mode="predict")
    assert stamps(frames)[:10] == [at(0), *(at(1 + i / 4) for i in range(9))]


@pytest.mark.parametrize("mode", MODES)
def test_events_bring_frames_nearer_the_truth(mode):
    with_events, pipeline = run(by_stamp(keyframes(), packets()), mode=mode)
    without, _ = run(keyframes(), mode=mode)
    between = [
        np.mean([error(f) for f in frames if at(2) < f.stamp_ns < at(15) and not f.is_keyframe])
        for frames in (with_events, without)
    ]
    assert between[0] < 0.85 * between[1]
    status = pipeline.status()
    assert (status.problems, status.frames_degraded) == ((), 0)
    assert (status.keyframes, status.events) == (16, len(streams.take().events))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("shape", "scale", "size"),
    [((1, 1, 1), 12, (12, 12)), ((13, 7, 3), 1.5, (20, 10)), ((26, 35, 1), 2.37, (62, 83))],
)
def test_any_size_and_scale(mode, shape, scale, size):
    pipeline = Pipeline(streams.settings(mode=mode, scale=scale))
    pipeline.with_flow = pipeline.with_confidence = True
    corner = Events(shape[1], shape[0], [at(1.1)], [shape[1] - 1], [shape[0] - 1], [1])
    images = [Keyframe(at(i), np.full(shape, 100, np.uint8)) for i in range(3)]
    frames = list(pipeline.run([corner, *images]))
    assert len(frames) > 4 and (frames[0].image == 100).all()
    for frame in frames:
        assert frame.image.shape == (*size, shape[2])
        assert (frame.flow.shape, frame.confidence.shape) == ((*size, 2), size)


@cache
def in_order(mode, encoding, loops):
    images, events = keyframes()[:8] * loops, packets(encoding)[:90] * loops
    frames, _ = run(by_stamp(images[:8], events[:90]) * loops, mode=mode, factor=2)
    return images, events, frames


@settings(max_examples=24)
@given(
    st.sampled_from(MODES),
    st.sampled_from([("libcaer", 1), ("evt3", 1), ("libcaer", 2)]),
    st.lists(st.integers(0, 180), min_size=16, max_size=16),
)
def test_any_interleaving_gives_the_same_frames(mode, source, places):
    images, events, expected = in_order(mode, *source)
    items = list(events)
    for place, image in reversed(list(zip(sorted(places), images, strict=False))):
        items.insert(min(place, len(events)), image)
    assert_same(run(items, mode=mode, factor=2)[0], expected)


@settings(max_examples=10)
@given(st.integers(at(1), at(7)))
def test_predict_depends_on_nothing_later(cut_ns):
    events, images = streams.take().events, keyframes()[:9]
    events = events[events.t_ns < at(8)]
    later = events.t_ns > cut_ns
    other_events = replace(events, on=events.on ^ later, x=np.where(later, 5, events.x))
    other_images = [
        Keyframe(k.stamp_ns + 3 * MS, 1 - k.image) if k.stamp_ns > cut_ns else k for k in images
    ]
    first, _ = run([events, *images], mode="predict")
    second, _ = run([other_events, *other_images], mode="predict")
    count = sum(frame.stamp_ns <= cut_ns for frame in first)
    assert_same(second[:count], first[:count])
    assert not np.array_equal(second[count].image, first[count].image)


def test_live_predict_waits_for_no_keyframe():
    items = [item for item in by_stamp(keyframes(), packets()) if item.stamp_ns < at(2.9)]
    newest = {}
    for live in (False, True):
        pipeline = Pipeline(streams.settings(mode="predict"), live=live)
        for item in items:
            pipeline.push(item)
        newest[live] = stamps(pipeline.frames())[-1]
    assert newest == {False: at(2), True: at(2.5)}


@pytest.mark.parametrize("mode", MODES)
def test_given_instants_and_size_replace_the_settings(mode):
    instants = [at(0), at(0.3), at(2), at(2.01)]
    pipeline = Pipeline(streams.settings(mode=mode), instants=instants, size=(50, 51))
    frames = list(pipeline.run(by_stamp(keyframes(), packets())))
    assert stamps(frames) == instants and frames[0].image.shape == (50, 51, 3)


def test_camera_info_is_rescaled_even_if_it_follows_its_image():
    info = CameraInfo(48, 36, k=(40, 0, 23.5, 0, 40, 17.5, 0, 0, 1))
    first, *others = keyframes()[:3]
    frames, _ = run([first, info, *others], scale=2)
    assert {f.camera_info.k for f in frames} == {(80, 0, 47.5, 0, 80, 35.5, 0, 0, 1)}


@pytest.mark.parametrize("mode", MODES)
def test_the_event_picture_shows_the_last_10_ms(mode):
    pipeline = Pipeline(streams.settings(mode=mode))
    pipeline.with_events = True
    frames = {f.stamp_ns: f for f in pipeline.run(by_stamp(keyframes()[:4], packets()))}
    events = streams.take().events
    for stamp_ns in (at(2), at(2.5)):
        near = events[(events.t_ns > stamp_ns - 10 * MS + 999) & (events.t_ns < stamp_ns + 1000)]
        expected = np.zeros(streams.SIZE)
        np.add.at(expected, (near.y, near.x), 2.0 * near.on - 1)
        np.testing.assert_array_equal(frames[stamp_ns].events, expected)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("change", [{"scale": 2}, {"factor": 2}, {"rate": 50}, {"mode": None}])
def test_a_change_at_run_time_loses_no_interval(mode, change):
    change = {"mode": MODES[mode == MODES[0]]} if "mode" in change else change
    items = by_stamp(keyframes()[:10], packets()[:105])
    pipeline, frames = Pipeline(streams.settings(mode=mode)), []
    for item in items:
        if item.stamp_ns == at(5):
            pipeline.reconfigure(pipeline.settings.changed(**change))
        pipeline.push(item)
        frames += pipeline.frames()
    steps = np.diff(stamps(frames))
    assert steps.min() > 0 and steps.max() <= PERIOD_NS
    expected = {f.stamp_ns: f for f in run(items, **{"mode": mode, **change})[0]}
    after = [frame for frame in frames if at(5) < frame.stamp_ns <= at(8)]
    assert stamps(after) == [t for t in expected if at(5) < t <= at(8)]
    for frame in after:
        assert np.abs(frame.image - expected[frame.stamp_ns].image.astype(float)).mean() < 0.5


def test_a_refused_change_changes_nothing():
    pipeline = Pipeline(before := streams.settings())
    pipeline.push(Keyframe(at(0), np.zeros((2, 2000), np.uint8)))
    with pytest.raises(SettingsError, match="past the limit"):
        pipeline.reconfigure(before.changed(scale=12))
    with pytest.raises(SettingsError, match="clock cannot change"):
        pipeline.reconfigure(before.changed(clock="trigger"))
    assert pipeline.settings == before


def test_pixels_that_the_sensor_cannot_see_have_less_confidence():
    rig = Calibration.scaled(streams.SIZE, streams.SIZE)
    rig = rig.model_copy(update={"homography": (1, 0, 12, 0, 1, 0, 0, 0, 1)})
    pipeline = Pipeline(streams.settings(), calibration=rig)
    pipeline.with_confidence = True
    still = [replace(keyframes()[0], stamp_ns=at(i)) for i in range(2)]
    confidence = list(pipeline.run(by_stamp(still, packets())))[2].confidence
    assert confidence[:, :11].max() == 127 < confidence[:, 13:].max()


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (Keyframe(0, np.zeros((4, 4, 4), np.uint8)), "1 or 3"),
        (Keyframe(0, np.full((4, 4), 200.0)), "from 0 to 1"),
        (Keyframe(0, np.full((4, 4), np.nan)), "from 0 to 1"),
        (Keyframe(1.5, np.zeros((4, 4))), "nanoseconds"),
        (Events(4, 4, [1], [4], [0], [1]), "outside the 4x4 sensor"),
        (Events(4, 4, [1], [0], [-1], [1]), "outside the 4x4 sensor"),
        (Events(4, 4, [0.5], [0], [0], [1]), "integers"),
        (Events(4, 4, [1, 2], [0], [0], [1]), "one length"),
        (np.zeros((4, 4)), "cannot take a ndarray"),
    ],
)
def test_unusable_arrays_are_refused_at_once(item, cause):
    with pytest.raises(InputError, match=cause):
        Pipeline(streams.settings()).push(item)
