"""What `replay.launch.py` plays: a recording as the camera, and true frames beside it. No ROS."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from evsr_ros.errors import SettingsError
from evsr_ros.evaluation.clips import hold_back
from evsr_ros.evaluation.evaluate import Truth
from evsr_ros.evaluation.footage import Selection, from_recording, to_keyframe
from evsr_ros.frames.types import Keyframe
from evsr_ros.pipeline.settings import Settings
from evsr_ros.recordings.reader import Item, Recording


class ReplayOptions(BaseModel):
    """Launch arguments and ROS parameters, so "" and 0 stand for unset."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    bag: str = Field(default="", description="The recording to play.")
    factor: int = Field(
        default=0,
        ge=0,
        le=1000,
        description="True frames per keyframe interval. With no truth, every Nth frame is a "
        "keyframe and the rest are held back.",
    )
    truth: str = Field(default="", description="Ground truth: a video, numbered frames or a bag.")
    truth_topic: str = Field(default="", description="Its topic, in `truth` or in `bag`.")
    truth_first: int = Field(default=0, ge=0, description="Its frame at the first keyframe.")
    fps: float = Field(default=0.0, ge=0, le=1e6, description="The rate that it was shot at.")
    speed: float = Field(default=1.0, ge=0.001, le=1000, description="0.5 plays half as fast.")
    image_topic: str = Field(default="", description="The bag's frames, where it has several.")
    event_topic: str = Field(default="", description="The bag's events, where it has several.")


class Replay:
    """Takes the fields of `ReplayOptions`, and reads the recording through to check them."""

    def __init__(self, **values: Any) -> None:
        try:
            self.options = options = ReplayOptions(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = fault["msg"].removeprefix("Input ")
            raise SettingsError(
                f"{fault['loc'][0]} {fault['input']!r} is not valid: {reason}"
            ) from None
        if not options.bag:
            raise SettingsError("name the recording to play, as bag:=PATH")
        is_separate = bool(options.truth or options.truth_topic)
        if not is_separate and (options.truth_first or options.fps):
            raise SettingsError("truth_first and fps need a truth")
        self._selection = Selection(
            options.image_topic or None,
            options.event_topic or None,
            ignored=None if options.truth else options.truth_topic,
        )
        footage = from_recording(Path(options.bag), options.bag, self._selection)
        if is_separate:
            self._clip = self._truth().clip(footage)
            self._keyframes_ns = list(footage.stamps_ns)
        else:
            self._clip = hold_back(footage, options.factor or Settings().factor, 1)
            self._keyframes_ns = [m.stamp_ns for m in self._clip.moments if m.is_keyframe]
        self.problems = self._clip.problems
        with self.open() as recording:
            self.start_ns = next(recording.timed())[0]
            """When the first message was recorded."""
            frames = ((t, item) for t, item in self.camera(recording) if isinstance(item, Keyframe))
            log_ns, keyframe = next(frames)
        self._latency_ns = log_ns - keyframe.stamp_ns

    @property
    def period_s(self) -> float:
        """Between keyframes."""
        return float(np.median(np.diff(self._keyframes_ns))) / 1e9

    @property
    def scale(self) -> float:
        """The setting that gives the node's frames the size of the true ones."""
        return self._clip.output_size[1] / self._clip.input_size[1]

    @property
    def factor(self) -> int:
        """The setting that puts the node's frames at the instants of the true ones."""
        steps_ns = np.diff([moment.stamp_ns for moment in self._clip.moments])
        if not len(steps_ns):
            return 1
        return max(round(self.period_s * 1e9 / float(np.median(steps_ns))), 1)

    def open(self) -> AbstractContextManager[Recording]:
        return self._selection.open(Path(self.options.bag))

    def camera(self, recording: Recording) -> Iterator[tuple[int, Item]]:
        """What the node gets, each with the time at which it was recorded."""
        kept_ns = set(self._keyframes_ns)
        for log_ns, item in recording.timed():
            if not isinstance(item, Keyframe) or item.stamp_ns in kept_ns:
                yield log_ns, item

    def truths(self) -> Iterator[tuple[int, Keyframe]]:
        """What only the scorer gets, on the same clock."""
        for moment, picture in zip(self._clip.moments, self._clip.truths(), strict=True):
            yield moment.stamp_ns + self._latency_ns, to_keyframe(moment.stamp_ns, picture)

    def _truth(self) -> Truth:
        options = self.options
        if options.factor and options.fps:
            raise SettingsError("give the ground truth's fps or its factor, not both")
        return Truth(
            Path(options.truth or options.bag),
            options.truth_topic or None,
            first=options.truth_first,
            rate_hz=options.fps or None,
            factor=options.factor or None,
            event_topic=None if options.truth else self._selection.events,
        )
