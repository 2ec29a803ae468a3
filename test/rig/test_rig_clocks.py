"""Events on the images' clock: by the times themselves, and by the pipeline's pictures."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support.rigs import (
    MS,
    PERIOD_NS,
    SHARED,
    START_NS,
    Driver,
    Take,
    by_stamp,
    film,
    pipeline,
    psnr,
    restamped,
)

from evsr_ros.events.decoder import Decoder
from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.pipeline.settings import Settings
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.clocks import make_clock

S = 1000 * MS
RIG = Calibration.scaled((72, 96), (72, 96))


def scene():
    """Fast, so that events matter. Its second spans a wrap of `Driver`'s evt3 counter."""
    return film(RIG, 25, speed=3)


def still(seconds, period_ns=PERIOD_NS):
    """A scene that tells nothing, so that only stamps and pulses count."""
    image, zeros = np.zeros((2, 2, 1), np.float32), np.zeros(2, np.uint16)
    stamps_ns = range(START_NS, START_NS + seconds * S, period_ns)
    t_ns = np.array([START_NS - 100 * MS, stamps_ns[-1] + 200 * MS])
    events = Events(2, 2, t_ns, zeros, zeros, zeros.astype(np.uint8))
    return Take([Keyframe(stamp_ns, image) for stamp_ns in stamps_ns], events, lambda _: image)


def placed(keyframes, packets, calibration=None, **settings):
    """Each keyframe's moment in sensor time, and the clock at the end."""
    clock = make_clock(Settings(**settings), packets[0].encoding, calibration)
    decoder, unread, moments_ns = Decoder(), iter(packets), []
    for keyframe in keyframes:
        while not clock.place(keyframe) and (packet := next(unread, None)):
            clock.observe_packet(packet, decoder.decode(packet))
        clock.place(keyframe, force=True)
        moments_ns.append(keyframe.stamp_ns - clock.offset_ns)
    return np.array(moments_ns), clock


def errors_ms(moments_ns, driver, keyframes):
    return (moments_ns - driver.sensor_ns(np.array([k.stamp_ns for k in keyframes]))) / MS


@cache
def shared_score(mode, lost_frames):
    keyframes = np.delete(scene().keyframes, lost_frames).tolist()
    return psnr(scene(), keyframes, SHARED.packets(scene(), "libcaer"), Settings(mode=mode))


@pytest.mark.parametrize("mode", ["interpolate", "predict"])
@pytest.mark.parametrize(
    ("clock", "driver", "late_ms", "lost_frames"),
    [
        ("auto", Driver(), 0, ()),
        ("estimated", Driver(latency_ns=8 * MS, jitter_ns=3 * MS, drift_ppm=-200), 0, (9,)),
        ("estimated", Driver(), 30, ()),
        ("trigger", Driver(), 10, ()),
        ("trigger", Driver(lost_edges=(6, 7, 8, 9, 15, 20)), 0, (9, 15, 16)),
    ],
    ids=["auto", "slow driver", "late images", "trigger", "lost pulses and frames"],
)
def test_each_clock_is_within_0_3_db_of_shared(mode, clock, driver, late_ms, lost_frames):
    keyframes = restamped(np.delete(scene().keyframes, lost_frames).tolist(), late_ms * MS)
    score = psnr(scene(), keyframes, driver.packets(scene()), Settings(mode=mode, clock=clock))
    print(f"{clock}, {mode}: {score - shared_score(mode, lost_frames):+.2f} dB")
    assert score > shared_score(mode, lost_frames) - 0.3


def test_a_few_milliseconds_or_no_events_would_cost_more_than_that():
    score = psnr(scene(), restamped(scene().keyframes, -3 * MS), SHARED.packets(scene(), "libcaer"))
    assert max(score, psnr(scene(), scene().keyframes, [])) < shared_score("interpolate", ()) - 0.3


@pytest.mark.parametrize("clock", ["estimated", "trigger"])
def test_frames_do_not_depend_on_how_the_topics_interleave(clock):
    keyframes, packets = restamped(scene().keyframes[:10], 20 * MS), Driver().packets(scene())
    first, *others = (
        [(f.stamp_ns, f.image.tobytes()) for f in pipeline(Settings(clock=clock)).run(items)]
        for items in (by_stamp(keyframes, packets), keyframes + packets, packets + keyframes)
    )
    assert len(first) == 73
    assert others == [first, first]


@pytest.mark.parametrize("clock", ["estimated", "trigger"])
def test_in_predict_later_input_changes_no_earlier_frame(clock):
    keyframes, packets = restamped(scene().keyframes[:8], 20 * MS), Driver().packets(scene())
    cut_ns, settings = keyframes[3].stamp_ns + 12 * MS, Settings(clock=clock, mode="predict")
    items = by_stamp(keyframes, packets)
    whole, cut = (
        [f.image.tobytes() for f in pipeline(settings).run(part) if f.stamp_ns <= cut_ns]
        for part in (items, [item for item in items if item.stamp_ns < cut_ns + 15 * MS])
    )
    assert len(whole) > 15
    assert cut == whole


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("evt3", "estimated"), ("mono", "estimated"), ("libcaer_cmp", "shared"), (None, "shared")],
)
def test_auto_follows_the_encoding(encoding, name):
    assert make_clock(Settings(), encoding).name == name


@pytest.mark.parametrize("gap_s", [0, 5, 12, 40])
def test_estimated_follows_drift_across_wraps_and_gaps(gap_s):
    # 200 ppm comes to 4 ms in the shortest of these.
    driver, take = Driver(drift_ppm=200, packet_ns=20 * MS), still(20 + gap_s, 5 * PERIOD_NS)
    keyframes, packets = (
        [item for item in topic if not 0 < item.stamp_ns - START_NS - 10 * S < gap_s * S]
        for topic in (take.keyframes, driver.packets(take))
    )
    moments_ns, clock = placed(keyframes, packets)
    # Stamps cannot show the driver's least latency.
    errors = errors_ms(moments_ns, driver, keyframes) + driver.latency_ns / MS
    assert np.abs(errors[15:]).max() < 1
    assert clock.problem is None


@pytest.mark.parametrize("fault", ["wild stamp", "backlog", "step"])
def test_estimated_rides_out_bad_stamps_and_follows_a_step_of_the_hosts_clock(fault):
    driver, take = Driver(), still(3)
    keyframes, packets = list(take.keyframes), driver.packets(take)
    at_ns = START_NS + S + MS
    if fault == "wild stamp":
        packets[300] = replace(packets[300], stamp_ns=packets[300].stamp_ns + 1000 * S)
    elif fault == "backlog":
        for index, packet in enumerate(packets):
            if 0 < packet.stamp_ns - at_ns < 600 * MS:
                packets[index] = replace(packet, stamp_ns=at_ns + 600 * MS + index)
    else:
        keyframes, packets = (
            [replace(each, stamp_ns=each.stamp_ns + 5 * S * (each.stamp_ns > at_ns)) for each in t]
            for t in (keyframes, packets)
        )
    errors = errors_ms(placed(keyframes, packets)[0], driver, take.keyframes) + 3
    assert np.abs(errors[30 if fault == "step" else 5 :]).max() < 1.5


@pytest.mark.parametrize(("late_ms", "known_ms"), [(-15, 0), (0, 0), (80, 0), (400, 390)])
def test_the_pictures_reveal_the_offset_that_stamps_hide(late_ms, known_ms):
    keyframes, packets = restamped(scene().keyframes, late_ms * MS), Driver().packets(scene())
    moments_ns, _ = placed(keyframes, packets, RIG.model_copy(update={"time_offset_ms": known_ms}))
    # The simulated pixels themselves answer most of a millisecond late.
    assert np.abs(errors_ms(moments_ns, Driver(), scene().keyframes)[2:] - 0.7).max() < 0.8


def test_trigger_is_exact_despite_jittery_stamps_and_lost_frames_and_edges():
    driver, take = Driver(lost_edges=(20, 21, 22, 23, 31, 40, 62)), still(2)
    kept = np.delete(take.keyframes, (5, 25, 26)).tolist()
    moments_ns, clock = placed(
        restamped(kept, 8 * MS, 4 * MS), driver.packets(take), clock="trigger"
    )
    assert np.abs(errors_ms(moments_ns, driver, kept)).max() < 0.01
    assert clock.problem is None


def test_trigger_takes_a_signal_that_falls_at_the_start():
    driver, take = Driver(start_level=0), still(1)
    moments_ns, _ = placed(take.keyframes, driver.packets(take), clock="trigger", trigger_level=0)
    assert np.abs(errors_ms(moments_ns, driver, take.keyframes)).max() < 0.01


@pytest.mark.parametrize(
    ("driver", "settings", "late_s", "message"),
    [
        (Driver(), {"clock": "shared"}, 0, "set `clock` to `estimated`"),
        (Driver(), {}, -100, "s ahead of the images; both drivers must stamp"),
        (Driver(), {}, 100, "s behind the images; both drivers must stamp"),
        (Driver(drift_ppm=-1e6), {}, 0, "runs at another speed"),
        (Driver(), {"clock": "trigger", "trigger_channel": 3}, 0, "no exposure pulse"),
    ],
    ids=["shared for evt3", "images early", "images late", "double speed", "wrong channel"],
)
def test_clocks_that_cannot_be_reconciled_are_reported(driver, settings, late_s, message):
    take, running = still(2), pipeline(Settings(factor=2, **settings))
    keyframes = restamped(take.keyframes, late_s * S)
    frames = list(running.run(by_stamp(keyframes, driver.packets(take))))
    assert len(frames) == 2 * len(keyframes) - 1
    assert any(message in problem for problem in running.status().problems)


def test_events_that_match_at_no_offset_are_reported():
    _, clock = placed(film(RIG, 25, 5).keyframes, Driver().packets(scene()))
    assert "match the frames at no offset" in clock.problem
