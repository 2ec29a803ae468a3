"""The body of `evsr eval`: sets the tests that an input allows, and scores the methods on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError, SettingsError
from evsr_ros.evaluation import metrics
from evsr_ros.evaluation.clips import (
    Clip,
    TooShortError,
    against_truth,
    hold_back,
    subdivide,
    without_events,
)
from evsr_ros.evaluation.datasets import Dataset, is_recording
from evsr_ros.evaluation.footage import (
    Footage,
    Selection,
    even_stamps,
    from_recording,
    from_sequence,
)
from evsr_ros.evaluation.methods import Method
from evsr_ros.evaluation.protocols import Protocol
from evsr_ros.evaluation.results import Run, Score
from evsr_ros.evaluation.scoring import Comparison, compare
from evsr_ros.recordings.sequences import find_sequences

Metric = Callable[[NDArray[np.uint8], NDArray[np.uint8]], float]
Observer = Callable[[Comparison, Sequence[Score]], None]
"""Sees each scored moment, with one score for each method."""


@dataclass(frozen=True)
class Truth:
    """Ground truth apart from the recording: a topic of a bag, a video or numbered frames."""

    path: Path
    topic: str | None = None
    first: int = 0
    """The number of the video's frame that shows the first keyframe."""
    offset_ms: float = 0.0
    """Added to the truth's stamps."""
    rate_hz: float | None = None
    factor: int | None = None
    """In place of a rate: the video's frames for each keyframe interval."""
    event_topic: str | None = None
    """Only so that a bag with several can be opened."""

    def describe(self) -> str:
        source = " ".join(filter(None, (str(self.path), self.topic)))
        rate = f", {self.rate_hz:g} Hz" if self.rate_hz else ""
        return f"{source} from frame {self.first}{rate}, offset {self.offset_ms:g} ms"

    def clip(self, recording: Footage) -> Clip:
        """The test of `recording` against this truth."""
        return against_truth(recording, self._footage(recording), round(self.offset_ms * 1e6))

    def _footage(self, recording: Footage) -> Footage:
        if self.path.exists() and is_recording(self.path):
            if self.first or self.rate_hz or self.factor:
                raise SettingsError(
                    "a topic has its own stamps: --truth-first, --fps and --factor do not apply"
                )
            return from_recording(
                self.path, self.path.name, Selection(self.topic, self.event_topic)
            )
        sequence, *others = find_sequences(self.path)
        if others or self.topic:
            raise InputError(f"{self.path} should be one video or one folder of frames, no topic")
        keyframes_ns = recording.stamps_ns
        if self.factor:
            return from_sequence(sequence, subdivide(keyframes_ns, self.factor), self.first)
        rate_hz = self.rate_hz or sequence.rate_hz or 0
        period_ns = np.median(np.diff(keyframes_ns)) if len(keyframes_ns) > 1 else 1e9
        # Slow motion is commonly saved at a playback rate, which would pair the wrong frames.
        if not self.rate_hz and rate_hz * period_ns < 1.5e9:
            raise InputError(
                f"{self.path} states no frame rate well above the keyframes'; give --fps, or "
                "--factor for its frames in each keyframe interval"
            )
        stamps_ns = even_stamps(rate_hz, keyframes_ns[0])
        needed = (keyframes_ns[-1] - keyframes_ns[0] - self.offset_ms * 1e6) / stamps_ns.step
        return from_sequence(sequence, stamps_ns[: max(int(needed), 0) + 2], self.first)


def make_clips(
    dataset: Dataset, protocol: Protocol, truth: Truth | None, problems: list[str]
) -> Iterator[Clip]:
    """The test of each sequence. In a data set, one that is too short is only reported."""
    for opener in dataset.sequences:
        footage = opener()
        if footage.event_size is None and not footage.is_plain and protocol.events != "withheld":
            raise InputError(f"{footage.name} has no events; --no-events scores it without them")
        try:
            if truth:
                clip = truth.clip(footage)
            else:
                clip = hold_back(footage, protocol.factor or 1, protocol.scale)
        except TooShortError as error:
            if len(dataset.sequences) == 1:
                raise
            problems.append(f"left out: {error}")
            continue
        yield without_events(clip) if protocol.events == "withheld" else clip


def evaluate(
    clips: Iterable[Clip],
    methods: Sequence[Method],
    protocol: Protocol,
    *,
    problems: list[str] | None = None,
    lpips: Metric | None = None,
    observe: Observer | None = None,
    advance: Callable[[float], None] = lambda _: None,
) -> Run:
    """Score every method on every clip. `advance` is told each share of a clip that is done."""
    measures: dict[str, Metric] = {
        "psnr": partial(metrics.psnr, channels=protocol.channels),
        "ssim": partial(metrics.ssim, channels=protocol.channels),
        **({"lpips": lpips} if lpips else {}),
    }
    scores: dict[str, list[Score]] = {method.name: [] for method in methods}
    problems = [] if problems is None else problems
    for clip in clips:
        if protocol.truth:
            protocol = replace(protocol, scale=clip.output_size[1] / clip.input_size[1])
        seen: list[str] = []
        for comparison in compare(clip, methods, seen):
            row = [_score(comparison, picture, measures) for picture in comparison.pictures]
            for method, score in zip(methods, row, strict=True):
                scores[method.name].append(score)
            if observe:
                observe(comparison, row)
            advance(1 / len(clip.moments))
        problems += (f"{clip.name}: {problem}" for problem in dict.fromkeys(seen))
    if not scores[methods[0].name]:
        raise InputError(f"nothing could be scored; {'; '.join(problems[:3])}")
    return Run(protocol, list(measures), scores, problems)


def _score(
    comparison: Comparison, picture: NDArray[np.uint8], measures: dict[str, Metric]
) -> Score:
    values = {name: measure(picture, comparison.truth) for name, measure in measures.items()}
    return Score(comparison.clip, comparison.moment, comparison.time_s, values)
