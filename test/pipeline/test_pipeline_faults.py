"""Each fault is reported, marks the frames that it harms, and is over within two keyframes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import streams
from support.rigs import MS, PERIOD_NS, Driver, by_stamp
from support.streams import at, error, keyframes, packets, run, shifted, stamps

from evsr_ros.errors import InputError, SettingsError
from evsr_ros.events.buffer import joined
from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.types import Keyframe
from evsr_ros.pipeline import core
from evsr_ros.pipeline import packets as packet_queue
from evsr_ros.pipeline.core import Pipeline

pytestmark = pytest.mark.parametrize("mode", ["interpolate", "predict"])

HOUR_NS = 3600 * 10**9
FAULTS = {}


def fault(problem, *, encodings=("libcaer", "evt3"), harms=False, on=Packet):
    """The function gets one kind's items from keyframe 6 up to 7, and returns their stand-ins."""

    def register(spoil):
        for encoding in encodings:
            FAULTS[f"{spoil.__name__}-{encoding}"] = spoil, encoding, problem, harms, on

    return register


@fault("packets were lost", harms=True)
def lost_packets(items):
    return items[:2] + items[6:]


@fault("repeated event packet")
def repeated_packets(items):
    return [twin for item in items for twin in (item, item)]


@fault("out of order")
def reordered_packets(items):
    return [items[0], items[2], items[1], *items[3:]]


@fault("garbled", harms=True)
def garbled_packet(items):
    return [*items[:4], replace(items[4], data=items[4].data[:-1]), *items[5:]]


@fault("outside the sensor", encodings=["libcaer"])
def coordinates_out_of_range(items):
    data = items[1].data.copy()
    data[2:4] = 255
    return [items[0], replace(items[1], data=data), *items[2:]]


@fault("far from those around", encodings=["libcaer"], harms=True)
def packet_from_the_future(items):
    return [items[0], replace(items[1], time_base_ns=items[1].time_base_ns + HOUR_NS), *items[2:]]


@fault("far from those around", encodings=["libcaer"], harms=True)
def packet_from_the_past(items):
    return [items[0], replace(items[1], time_base_ns=0), *items[2:]]


@fault("no events", encodings=["libcaer"], harms=True)
def packets_from_the_future(items):
    return [replace(item, time_base_ns=item.time_base_ns + HOUR_NS) for item in items]


@fault("no events", encodings=["libcaer"], harms=True)
def packets_from_the_past(items):
    return [replace(item, time_base_ns=item.time_base_ns - HOUR_NS) for item in items]


@fault(None)
def wild_header_stamp(items):
    return [items[0], replace(items[1], stamp_ns=items[1].stamp_ns + HOUR_NS), *items[2:]]


@fault("no events", harms=True)
def empty_packets(items):
    return [replace(item, data=item.data[:0]) for item in items]


@fault("images are missing", on=Keyframe)
def lost_image(items):
    return []


@fault("repeated or out of order", on=Keyframe)
def repeated_image(items):
    return items * 2


@fault("repeated or out of order", on=Keyframe)
def late_image(items):
    return [*items, keyframes()[4]]


@fault("far from those around", on=Keyframe)
def image_from_the_future(items):
    return [shifted(items[0], HOUR_NS)]


@fault("far from those around", on=Keyframe)
def image_from_the_past(items):
    return [replace(items[0], stamp_ns=0)]


@fault("changed to 48x36", on=Keyframe, encodings=["libcaer"])
def image_of_another_size(items):
    return [replace(items[0], image=items[0].image[::2, ::2])]


@fault("do not match", on=Keyframe, encodings=["libcaer"])
def saturated_image(items):
    return [replace(items[0], image=(4 * items[0].image).clip(0, 0.97))]


@cache
def healthy(mode, encoding):
    frames, _ = run(by_stamp(keyframes(), packets(encoding)), mode=mode)
    return {frame.stamp_ns: frame for frame in frames}


def assert_recovered(frames, mode, encoding="libcaer", since=9):
    clean = healthy(mode, encoding)
    after = [frame for frame in frames if frame.stamp_ns >= at(since)]
    assert stamps(after) == [stamp_ns for stamp_ns in clean if stamp_ns >= at(since)]
    for frame in after:
        assert error(frame) <= 1.035 * error(clean[frame.stamp_ns]) + 0.01  # 0.3 dB
        assert frame.confidence.mean() > 0.95 * clean[frame.stamp_ns].confidence.mean()


def is_flagged(frame):
    return frame.confidence.max() <= 127


@pytest.mark.parametrize("name", FAULTS)
def test_a_passing_fault(mode, name):
    spoil, encoding, problem, harms, kind = FAULTS[name]
    items = by_stamp(keyframes(), packets(encoding))
    rows = [i for i, m in enumerate(items) if isinstance(m, kind) and at(6) <= m.stamp_ns < at(7)]
    items[rows[0] : rows[-1] + 1] = spoil(items[rows[0] : rows[-1] + 1])
    frames, pipeline = run(items, mode=mode)
    assert (np.diff(stamps(frames)) > 0).all() and frames[-1].stamp_ns < at(17)
    assert_recovered(frames, mode, encoding)
    problems = "\n".join(pipeline.status().problems)
    assert problem in problems if problem else not problems
    if harms:
        assert any(is_flagged(frame) for frame in frames if at(6) < frame.stamp_ns < at(7))


@settings(max_examples=25)
@given(
    st.sampled_from(["libcaer", "evt3"]),
    st.booleans(),
    st.lists(st.tuples(st.integers(0, 75), st.integers(0, 4), st.integers(0, 2**32)), max_size=8),
)
@example("libcaer", True, [(54, 3, 0), (55, 3, 0)])
def test_any_mix_of_faults_passes(mode, encoding, live, accidents):
    items = by_stamp(keyframes(), packets(encoding))
    for row, kind, seed in accidents:
        random, item = np.random.default_rng(seed), items[row]
        if kind == 0:
            del items[row]
        elif kind == 1:
            items.insert(random.integers(76), item)
        elif kind == 2:
            items.insert(random.integers(76), items.pop(row))
        elif kind == 3:
            items[row] = shifted(item, int(random.choice([-1, 1]) * 10 ** random.uniform(9, 17)))
        elif isinstance(item, Packet):
            items[row] = replace(item, data=random.integers(0, 256, len(item.data), np.uint8))
    pipeline = Pipeline(streams.settings(mode=mode), live=live)
    pipeline.with_confidence = True
    frames = list(pipeline.run(items))
    assert (np.diff(stamps(frames)) <= 0).sum() <= pipeline.status().restarts
    last = [frame for frame in frames if at(14) <= frame.stamp_ns <= at(15)]
    assert len(last) >= 4 and not any(map(is_flagged, last))


def test_images_stamped_a_hair_apart_set_off_no_flood(mode):
    first, *others = keyframes()
    frames, _ = run(
        by_stamp([first, shifted(first, 1000), *others], packets()), mode=mode, factor=1
    )
    assert len(frames) < 150
    assert stamps(frames[-5:]) == [at(number) for number in range(11, 16)]


def test_with_no_events_expected_no_keyframe_waits(mode):
    pipeline = Pipeline(streams.settings(mode=mode))
    pipeline.expect_no_events()
    for keyframe in keyframes()[:3]:
        pipeline.push(keyframe)
    assert stamps(pipeline.frames())[-1] == at(2)


def test_one_wild_event_costs_only_itself(mode):
    events = streams.take().events
    t_ns = events.t_ns.copy()
    t_ns[len(t_ns) // 2] += HOUR_NS
    frames, pipeline = run([replace(events, t_ns=t_ns), *keyframes()], mode=mode)
    assert pipeline.status().events_dropped == 1
    assert_recovered(frames, mode, since=1)


def test_a_wild_first_image_makes_no_frame(mode):
    first, *others = keyframes()
    frames, _ = run([shifted(first, HOUR_NS), *by_stamp(others, packets())], mode=mode)
    assert frames[0].stamp_ns == at(1)


def test_a_frame_rate_that_varies(mode):
    times = np.cumsum([0, 1, 1.3, 0.6, 1, 0.7, 1.4, 1, 0.8, 1.2])
    images = [Keyframe(at(t), streams.take().picture(at(t))) for t in times]
    frames, pipeline = run(by_stamp(images, packets()[:100]), mode=mode)
    assert {image.stamp_ns for image in images} <= set(stamps(frames))
    assert pipeline.status().problems == ()
    assert np.mean([*map(error, frames)]) < 1.2 * np.mean(
        [*map(error, healthy(mode, "libcaer").values())]
    )


@pytest.mark.parametrize("encoding", ["libcaer", "evt3"])
def test_a_looping_bag_gives_its_frames_again(mode, encoding):
    frames, pipeline = run(by_stamp(keyframes(), packets(encoding)) * 3, mode=mode)
    turns = np.flatnonzero(np.diff(stamps(frames)) < 0) + 1
    assert len(turns) == pipeline.status().restarts == 2
    for start, stop in zip(turns, [turns[1], None], strict=True):
        assert frames[start].stamp_ns == at(0)
        assert_recovered(frames[start:stop], mode, encoding, since=2)


def test_time_jumps_forward_on_both_topics(mode):
    items = by_stamp(keyframes(), packets())
    frames, pipeline = run([*(shifted(item, -HOUR_NS) for item in items), *items], mode=mode)
    assert not [frame for frame in frames if at(30) - HOUR_NS < frame.stamp_ns < at(0)]
    assert_recovered(frames, mode, since=2)
    assert "too long to fill" in "".join(pipeline.status().problems)


def test_the_event_driver_restarts_with_a_new_clock(mode):
    again = Driver(origin_ns=50 * MS).packets(streams.take())[75:]
    again = [replace(packet, seq=number) for number, packet in enumerate(again)]
    frames, pipeline = run(by_stamp(keyframes(), packets("evt3")[:68], again), mode=mode)
    assert_recovered(frames, mode, "evt3")
    assert "the event stream started again" in pipeline.status().problems
    assert any(is_flagged(frame) for frame in frames if at(6) < frame.stamp_ns < at(7))


def test_when_events_stop_frames_go_on_flagged(mode):
    pipeline, frames = Pipeline(streams.settings(mode=mode, buffer_s=0.1)), []
    pipeline.with_confidence = True
    for item in by_stamp(keyframes(), packets()[:60]):
        pipeline.push(item)
        frames += pipeline.frames()
    alone = [frame for frame in frames if frame.stamp_ns > at(6) and not frame.is_keyframe]
    assert len(alone) >= 15 and all(map(is_flagged, alone))
    assert pipeline.status().frames_degraded >= len(alone)
    assert "no events" in pipeline.status().problems[-1]


def test_when_images_stop_so_do_frames(mode):
    frames, _ = run(by_stamp(keyframes()[:4], packets()), mode=mode, image_timeout_s=0.2)
    assert frames[-1].stamp_ns == at(3) + (200 * MS if mode == "predict" else 0)
    assert is_flagged(frames[-1]) == (mode == "predict")


def test_a_hot_pixel_leaves_no_mark(mode):
    t_ns = np.arange(at(0), at(16), MS // 2)
    ones = np.ones(len(t_ns), np.uint16)
    hot = Events(48, 36, t_ns, 7 * ones, 9 * ones, ones.astype(np.uint8))
    items = [joined([streams.take().events, hot]), *keyframes()]
    marks = {}
    for filters in (True, False):
        frames, pipeline = run(items, mode=mode, hot_pixel_filter=filters)
        assert pipeline.status().hot_pixels == filters
        clean = healthy(mode, "libcaer")
        later = [frame for frame in frames if at(2) < frame.stamp_ns < at(15)]
        marks[filters] = np.mean(
            [abs(f.image[9, 7] - 1.0 * clean[f.stamp_ns].image[9, 7]) for f in later]
        )
    assert marks[True] < 0.3 * marks[False]


def test_clocks_that_are_far_apart_are_named(mode):
    items = by_stamp(keyframes(), packets("evt3"))
    frames, pipeline = run(items, mode=mode, clock="shared")
    assert "cannot be reconciled" in "".join(pipeline.status().problems)
    assert all(is_flagged(frame) for frame in frames if not frame.is_keyframe)


def test_sizes_that_differ_need_a_calibration(mode):
    small = [replace(keyframe, image=keyframe.image[::2, ::2]) for keyframe in keyframes()]
    with pytest.raises(InputError, match="evsr calibrate"):
        run(by_stamp(small, packets()), mode=mode)
    live = Pipeline(streams.settings(mode=mode), live=True)
    assert list(live.run(by_stamp(small, packets())))[-1].stamp_ns >= at(15)
    assert "evsr calibrate" in "".join(live.status().problems)


@pytest.mark.parametrize("count", [3, 100])
def test_an_unknown_encoding_is_refused(mode, count):
    unknown = [replace(packet, encoding="evt4") for packet in packets()[:count]]
    with pytest.raises(InputError, match="evt4"):
        run(by_stamp(keyframes(), unknown), mode=mode)


def test_too_large_an_output_is_refused_at_once(mode):
    pipeline = Pipeline(streams.settings(mode=mode, scale=12))
    with pytest.raises(SettingsError, match="past the limit"):
        pipeline.push(Keyframe(0, np.zeros((720, 1280), np.uint8)))


def test_events_past_the_limit_are_counted_and_flagged(mode, monkeypatch):
    monkeypatch.setattr(core, "MAX_INTERVAL_EVENTS", 20_000)
    events = streams.take().events
    rows = np.arange(len(events)).repeat(np.where(abs(events.t_ns - at(6.4)) < 10 * MS, 200, 1))
    parts = [events[part] for part in np.array_split(rows, 400)]
    frames, pipeline = run([*parts, *keyframes()], mode=mode, hot_pixel_filter=False)
    assert pipeline.status().events_dropped > 0
    assert is_flagged(next(frame for frame in frames if frame.stamp_ns == at(6.75)))
    assert_recovered(frames, mode)


def test_events_without_images_do_not_pile_up(mode, monkeypatch):
    monkeypatch.setattr(packet_queue, "MAX_WAITING_BYTES", 100_000)
    pipeline = Pipeline(streams.settings(mode=mode, buffer_s=0.1))
    for lap in range(10):
        for packet in packets():
            pipeline.push(replace(shifted(packet, lap * 17 * PERIOD_NS), seq=None))
            assert not list(pipeline.frames())
    assert len(pipeline._packets) < 100
    assert pipeline._events._buffer.load < 3 * len(streams.take().events) + 64 * 300
