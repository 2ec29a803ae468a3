"""The live pipeline. Nothing here is timed: each test waits for what must happen."""

import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import streams
from support.rigs import PERIOD_NS, by_stamp
from support.streams import assert_same, at, keyframes, packets, run, stamps

from evsr_ros.errors import ModelError
from evsr_ros.frames.types import Keyframe
from evsr_ros.models.load import load_model
from evsr_ros.models.physics import PhysicsStream
from evsr_ros.pipeline import keyframes as keyframe_queue
from evsr_ros.pipeline import packets as packet_queue
from evsr_ros.pipeline.keyframes import Entry
from evsr_ros.pipeline.live import LivePipeline
from evsr_ros.pipeline.pacing import Pacer, Thinner

OWN_THREADS = ("evsr-worker", "evsr-publisher")
PATIENT = {"event_timeout_s": 60, "max_delay_s": 60}
MODES = ("interpolate", "predict")


@pytest.fixture(autouse=True, scope="module")
def lasting_problems():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evsr_ros.pipeline.status.PROBLEM_LIFETIME_S", 600)
        yield


@contextmanager
def live(publish=None, **values):
    frames, failures = [], []
    pipeline = LivePipeline(streams.settings(**values), publish or frames.append, failures.append)
    pipeline.with_confidence = True
    with closing(pipeline):
        yield pipeline, frames, failures
    assert not [thread for thread in threading.enumerate() if thread.name in OWN_THREADS]


def wait_for(condition):
    deadline_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.002)


def play(pipeline, items, pause_s=0.0):
    for item in items:
        pipeline.push(item)
        time.sleep(pause_s)


@contextmanager
def held_worker(monkeypatch):
    """The model does not return from its next frame until the block ends."""
    go, render = threading.Event(), PhysicsStream.start
    monkeypatch.setattr(PhysicsStream, "start", lambda *a, **k: go.wait(60) and render(*a, **k))
    try:
        yield
    finally:
        go.set()


@settings(max_examples=6)
@given(st.sampled_from(["libcaer", "evt3"]), st.lists(st.integers(0, 110), min_size=9, max_size=9))
def test_live_and_replay_agree_in_interpolate(encoding, places):
    items = packets(encoding)[:110]
    for place, image in reversed(list(zip(sorted(places), keyframes(), strict=False))):
        items.insert(place, image)
    expected, _ = run(items)
    with live(**PATIENT) as (pipeline, frames, _):
        play(pipeline, items, 0.0005)
        wait_for(lambda: len(frames) == len(expected))
        assert pipeline.status().problems == ()
    assert_same(frames, expected)


def test_predict_follows_the_events_and_publishes_off_the_worker(monkeypatch):
    publishers, workers, frames, render = set(), set(), [], PhysicsStream.start

    def noted(*arguments, **options):
        workers.add(threading.get_ident())
        return render(*arguments, **options)

    def publish(frame):
        publishers.add(threading.get_ident())
        frames.append(frame)

    monkeypatch.setattr(PhysicsStream, "start", noted)
    with live(publish, mode="predict", rate=200, **PATIENT) as (pipeline, _, _):
        assert workers and pipeline.status().frames == 0, "it warms up before any input"
        play(pipeline, [keyframes()[0], *packets()[:20]])
        wait_for(lambda: len(frames) == 8)
        wait_for(lambda: pipeline.status().age_ms > 0)
    assert stamps(frames) == [at(i / 8) for i in range(8)]
    assert len({*publishers, *workers, threading.get_ident()}) == 3


@pytest.mark.parametrize("mode", MODES)
def test_without_events_frames_come_flagged(mode):
    with live(mode=mode, max_delay_s=60) as (pipeline, frames, _):
        play(pipeline, keyframes()[:4])
        wait_for(lambda: at(3) in stamps(frames))
        assert "no events" in "".join(pipeline.status().problems)
    between = [frame for frame in frames if not frame.is_keyframe]
    assert len(between) >= 6 and all(frame.confidence.max() <= 127 for frame in between)


def test_predict_does_not_run_ahead_of_a_paused_bag():
    items = by_stamp(keyframes(), packets())
    before = [item for item in items if item.stamp_ns < at(5.5)]
    with live(mode="predict", max_delay_s=60, event_timeout_s=0.01) as (pipeline, frames, _):
        play(pipeline, before)
        wait_for(lambda: at(5.75) in stamps(frames))
        time.sleep(0.2)
        assert frames[-1].stamp_ns == at(5.75)
        play(pipeline, items[len(before) :])
        wait_for(lambda: at(15.5) in stamps(frames))
    assert at(6) in stamps(frames) and (np.diff(stamps(frames)) > 0).all()


@pytest.mark.parametrize("mode", MODES)
def test_a_slow_model_costs_frames_and_no_events(mode, monkeypatch):
    values = {"mode": mode, "factor": 8, "max_delay_s": 0.02, "event_timeout_s": 60}
    with live(**values) as (pipeline, frames, _):
        render = PhysicsStream.start
        monkeypatch.setattr(
            PhysicsStream, "start", lambda *a, **k: time.sleep(0.15) or render(*a, **k)
        )
        play(pipeline, by_stamp(keyframes(), packets()), 0.004)
        wait_for(lambda: pipeline.status().events == len(streams.take().events))
        wait_for(lambda: frames and frames[-1].stamp_ns > at(10))
        status = pipeline.status()
    assert status.frames_dropped > 0 and status.keyframes_dropped > 0
    assert status.events_dropped == status.packets_lost == 0
    assert (np.diff(stamps(frames)) > 0).all() and "overloaded" in "".join(status.problems)


def test_queues_stay_bounded_behind_a_stalled_worker(monkeypatch):
    monkeypatch.setattr(packet_queue, "MAX_WAITING_BYTES_LIVE", 100_000)
    monkeypatch.setattr(keyframe_queue, "MAX_WAITING_BYTES_LIVE", 100_000)
    with live(max_delay_s=60) as (pipeline, frames, _):
        with held_worker(monkeypatch):
            play(pipeline, by_stamp(keyframes(), packets()))
            assert pipeline.status().keyframes_dropped >= 10
            assert len(pipeline._pipeline._packets) < 100
        wait_for(lambda: at(15) in stamps(frames))
        assert pipeline.status().frames_degraded > 0
        assert "more events come than can be read" in "".join(pipeline.status().problems)


def test_a_stuck_subscriber_does_not_hold_up_the_worker():
    go, frames = threading.Event(), []
    values = {"max_delay_s": 0.02, "event_timeout_s": 60}
    with live(lambda frame: go.wait(60) and frames.append(frame), **values) as (pipeline, _, _):
        play(pipeline, by_stamp(keyframes(), packets()), 0.004)
        wait_for(lambda: pipeline.status().events == len(streams.take().events))
        status = pipeline.status()
        go.set()
        wait_for(lambda: len(frames) > 1)
    assert "faster than they can be published" in "".join(status.problems)
    assert frames[1].stamp_ns > at(4)


@pytest.mark.parametrize("place", ["worker", "publisher"])
def test_a_thread_that_dies_is_reported(place, monkeypatch):
    def fail(*arguments, **options):
        raise ModelError("out of memory")

    with live(fail if place == "publisher" else None) as (pipeline, _, failures):
        if place == "worker":
            monkeypatch.setattr(PhysicsStream, "start", fail)
        play(pipeline, by_stamp(keyframes(), packets()))
        wait_for(lambda: failures)
    assert [str(failure) for failure in failures] == ["out of memory"]


def test_a_problem_that_has_passed_is_no_longer_shown(monkeypatch):
    with live() as (pipeline, _, _):
        pipeline.report("a garbled image")
        assert pipeline.status().problems == ("a garbled image",)
        monkeypatch.setattr("evsr_ros.pipeline.status.PROBLEM_LIFETIME_S", 0)
        assert pipeline.status().problems == ()


def test_a_mode_that_the_model_lacks_is_refused_at_the_start_and_later():
    model = replace(load_model("physics", "cpu"), modes=("interpolate",))
    with pytest.raises(ModelError, match="cannot serve"):
        LivePipeline(streams.settings(mode="predict"), print, print, model=model)
    with closing(LivePipeline(streams.settings(), print, print, model=model)) as pipeline:  # noqa: SIM117
        with pytest.raises(ModelError, match="cannot serve"):
            pipeline.reconfigure(streams.settings(mode="predict"))


def paced(arrivals_s, stamps_ns):
    """When eight frames of each interval are due, if the first takes 13 ms to make."""
    pacer, due_s = Pacer(), []
    for arrived_s, stamp_ns in zip(arrivals_s, stamps_ns, strict=True):
        pacer.begin(Entry(Keyframe(stamp_ns, np.empty(0)), arrived_s, period_ns=PERIOD_NS))
        due_s.append([pacer.due_s(step / 8, arrived_s + 0.013) for step in range(1, 9)])
    return np.array(due_s)


@pytest.mark.parametrize("speed", [0.25, 1, 2])
def test_pacing_is_even_despite_jitter_at_any_playback_speed(speed):
    period_s = 0.04 / speed
    arrivals_s = period_s * (np.arange(200) + np.random.default_rng(0).uniform(0, 0.1, 200))
    due_s = paced(arrivals_s, map(at, range(200)))
    gaps = np.diff(due_s[10:].ravel()) / (period_s / 8)
    assert gaps.min() > 0.7 and gaps.max() < 2
    assert (due_s[:, 0] - arrivals_s)[30:].max() < 0.013 + period_s / 4


def test_pacing_adds_no_lasting_delay_after_a_pause_or_a_lost_image():
    numbers = np.delete(np.arange(80), 20)
    arrivals_s = 0.04 * numbers + 3 * (numbers > 40)
    due_s = paced(arrivals_s, map(at, numbers.tolist()))
    np.testing.assert_allclose(due_s[5:, -1] - arrivals_s[5:], 0.013 + 0.035, atol=1e-6)


def test_a_lasting_overload_is_thinned_evenly_and_then_forgotten():
    thinner, lag_s = Thinner(max_delay_s=0.1), 0.0
    for _ in range(100):  # Eight instants of 8 ms each, in intervals of 40 ms.
        thinner.begin(lag_s)
        kept = [thinner.keeps() for _ in range(8)]
        lag_s = max(lag_s + 0.008 * sum(kept) - 0.04, 0)
    assert sum(kept) == pytest.approx(5, abs=1) and lag_s < 0.05
    assert all(a or b for a, b in pairwise(kept))
    for _ in range(20):
        thinner.begin(0)
    assert all(thinner.keeps() for _ in range(8))
