"""A node in `predict` says what is wrong with its input, and recovers. The soak does the same."""

import time

import numpy as np
import pytest

pytest.importorskip("rclpy")

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import Image
from support.live import running

from evsr_ros.ros.trials.faults import FAULTS
from evsr_ros.ros.trials.listener import picture_of, stamp_of
from evsr_ros.ros.trials.tape import INTERVAL_NS

DIAGNOSES = {
    "lost packets": "event packets were lost",
    "repeated packets": "repeated event packet",
    "reordered packets": "out of order",
    "garbled packets": "event packet was skipped",
    "unknown encoding": "evt9",
    "wild event time": "events were skipped",
    "events stop": "no events",
    "lost images": "images are missing or late",
    "repeated images": "its stamp is repeated",
    "wild image stamp": "its stamp is far",
    "change of size": "the images changed to",
    "images stop": "no image for",
    "driver restart": "clock started again",
    "empty packets": None,
    "late images": None,
}
"""None for what healthy cameras do too."""


@pytest.fixture(scope="module")
def filmed(loop, tape):
    with running(loop, {"mode": "predict", "factor": 2}) as bench, bench.filming(tape) as feed:
        bench.wait_until_events_help(tape)
        yield bench, feed


def test_every_fault_of_the_soak_is_tested():
    assert set(FAULTS) == {*DIAGNOSES, "burst"}  # The burst needs a camera with the profile.


@pytest.mark.parametrize("name", DIAGNOSES)
def test_a_fault_is_named_and_passes(filmed, tape, name):
    (bench, feed), diagnosis = filmed, DIAGNOSES[name]
    stamps_ns = bench.listener.stamps_ns
    if diagnosis:
        bench.wait(lambda: diagnosis not in bench.listener.status.message)
    first = len(stamps_ns) - 1
    feed.inject(name)
    if diagnosis:
        bench.wait_for_diagnosis(diagnosis)
        assert bench.listener.status.level != DiagnosticStatus.OK
    bench.wait(lambda: not feed.is_faulty)
    bench.wait_until_events_help(tape, after_ns=time.monotonic_ns() + INTERVAL_NS)

    assert np.sum(np.diff(stamps_ns[first:]) <= 0) == FAULTS[name].restarts
    shown_ns = np.array([bench.steady_ns(stamp_ns) for stamp_ns in stamps_ns[first:]])
    assert (np.diff(shown_ns) > 0).all()
    assert (shown_ns <= np.array(bench.listener.received_ns[first:])).all()
    if name == "images stop":  # For a second, of which predict covers image_timeout_s.
        assert np.diff(shown_ns).max() >= 0.5e9


def test_without_events_frames_go_on_with_less_confidence(filmed, tape):
    bench, feed = filmed
    with bench.collecting(Image, "confidence") as received:

        def between():
            """The highest confidence in each recent frame that is no keyframe."""
            return [
                picture_of(raw).max()
                for raw in received[-6:]
                if (bench.steady_ns(stamp_of(raw)) - bench.start_ns) % INTERVAL_NS
            ]

        bench.wait(lambda: len(between()) > 2 and min(between()) > 128)
        feed.inject("events stop")
        bench.wait(lambda: len(between()) > 2 and max(between()) < 128)
        bench.wait(lambda: not feed.is_faulty and min(between(), default=0) > 128)
