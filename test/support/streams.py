"""A small camera's two topics, and the pipeline run over them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np
from support.rigs import PERIOD_NS, SHARED, START_NS, Driver, Take, film

from evsr_ros.frames.types import Frame
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import make_settings
from evsr_ros.rig.calibration import Calibration

SIZE = 36, 48
KEYFRAMES = 16


def take() -> Take:
    return film(Calibration.scaled(SIZE, SIZE), KEYFRAMES, speed=4.0)


def keyframes() -> list:
    return list(take().keyframes)


def packets(encoding: str = "libcaer") -> list:
    """Ten to a keyframe. evt3 has a clock of its own."""
    return list(_packets(encoding))


@cache
def _packets(encoding: str) -> list:
    return (Driver() if encoding == "evt3" else SHARED).packets(take(), encoding)


def at(keyframe: float) -> int:
    """The stamp of a keyframe, or of a place between two."""
    return START_NS + round(keyframe * PERIOD_NS)


def settings(**values):
    return make_settings(**{"model": "physics", "device": "cpu", "scale": 1, "factor": 4, **values})


def run(items, **values) -> tuple[list[Frame], Pipeline]:
    pipeline = Pipeline(settings(**values))
    pipeline.with_confidence = True
    return list(pipeline.run(items)), pipeline


def stamps(frames) -> list[int]:
    return [frame.stamp_ns for frame in frames]


def assert_same(frames, expected) -> None:
    assert stamps(frames) == stamps(expected) != []
    for frame, other in zip(frames, expected, strict=True):
        np.testing.assert_array_equal(frame.image, other.image)
        np.testing.assert_array_equal(frame.confidence, other.confidence)


def error(frame: Frame) -> float:
    """The root mean square distance from the true picture, in grey levels."""
    return float(np.sqrt(np.square(frame.image - 255 * take().picture(frame.stamp_ns)).mean()))


def shifted(item, by_ns: int):
    """A keyframe or libcaer packet from another time."""
    if hasattr(item, "time_base_ns"):
        item = replace(item, time_base_ns=item.time_base_ns + by_ns)
    return replace(item, stamp_ns=item.stamp_ns + by_ns)
