"""Runs several methods side by side over a clip, holding one output frame of each at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evsr_ros.evaluation.baselines import grey
from evsr_ros.evaluation.clips import Clip, Moment
from evsr_ros.evaluation.methods import Method, Runner
from evsr_ros.frames.types import Frame
from evsr_ros.pipeline.core import Pipeline


@dataclass(frozen=True)
class Comparison:
    """The true picture at one moment, and each method's."""

    clip: str
    moment: Moment
    time_s: float
    """Since the clip began."""
    truth: NDArray[np.uint8]
    pictures: list[NDArray[np.uint8]]
    frames: list[Frame]
    """Those that the pictures come from, with any flow and confidence."""


def compare(clip: Clip, methods: Sequence[Method], problems: list[str]) -> Iterator[Comparison]:
    """Every moment for which all the methods made a frame. The rest are told in `problems`."""
    lanes = [_Lane(method.start(clip)) for method in methods]
    inputs = clip.inputs()
    for moment, truth in zip(clip.moments, clip.truths(), strict=True):
        # A list, so that every lane is asked and none lets its input pile up.
        while not all([lane.reach(moment.stamp_ns) for lane in lanes]):  # noqa: C419
            item = next(inputs, None)
            for lane in lanes:
                if item is None:
                    lane.is_fed = True
                else:
                    lane.runner.push(item)
        frames = [frame for lane in lanes if (frame := lane.take(moment.stamp_ns))]
        if len(frames) == len(lanes):
            made = [frame.image for frame in frames]
            if made[0].shape[2] != truth.shape[2]:
                truth, made = grey(truth), [grey(picture) for picture in made]
            time_s = (moment.stamp_ns - clip.moments[0].stamp_ns) / 1e9
            yield Comparison(clip.name, moment, time_s, truth, made, frames)
    problems += clip.problems
    for method, lane in zip(methods, lanes, strict=True):
        if lane.missed:
            problems.append(
                f"{method.name} made no frame at {lane.missed} instants; none is scored"
            )
        if isinstance(lane.runner, Pipeline) and clip.event_size is not None:
            problems += lane.runner.status().problems


class _Lane:
    """One method's output, drawn only as far as it is needed."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.is_fed = False
        self.missed = 0
        self._is_finishing = False
        self._ready: Iterator[Frame] = iter(())
        self._frame: Frame | None = None

    def reach(self, stamp_ns: int) -> bool:
        """Move on to this stamp. False if that takes more input."""
        while self._frame is None or self._frame.stamp_ns < stamp_ns:
            self._frame = next(self._ready, None) or self._resume()
            if self._frame is None:
                return self.is_fed
        return True

    def take(self, stamp_ns: int) -> Frame | None:
        if self._frame is not None and self._frame.stamp_ns == stamp_ns:
            return self._frame
        self.missed += 1
        return None

    def _resume(self) -> Frame | None:
        if self._is_finishing:
            return None
        self._is_finishing = self.is_fed
        self._ready = self.runner.finish() if self.is_fed else self.runner.frames()
        return next(self._ready, None)
