"""Reads a recording through, and says what it holds and what is wrong with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.events.decoder import Decoder
from evsr_ros.events.types import Packet
from evsr_ros.frames.types import CameraInfo, Keyframe
from evsr_ros.recordings.recording import Recording
from evsr_ros.recordings.topics import AmbiguousTopicsError, Topic

_LONGEST_STEP_NS = 600 * 10**9
"""A longer step in time is a jump of the clock, and adds nothing to a duration."""


@dataclass
class EventSummary:
    topic: str | None = None
    encoding: str | None = None
    width: int | None = None
    height: int | None = None
    packets: int = 0
    on: int = 0
    off: int = 0
    triggers: int = 0
    first_ns: int | None = None
    """On the sensor's clock."""
    last_ns: int | None = None
    duration_s: float = 0.0
    rate_hz: float | None = None


@dataclass
class FrameSummary:
    topic: str | None = None
    count: int = 0
    width: int | None = None
    height: int | None = None
    channels: int | None = None
    first_ns: int | None = None
    last_ns: int | None = None
    duration_s: float = 0.0
    rate_hz: float | None = None
    calibrated: bool = False


@dataclass
class Summary:
    path: str
    topics: list[Topic]
    events: EventSummary | None
    """None where the topic is left to choose; all zeros where there is no topic."""
    frames: FrameSummary | None
    problems: list[str] = field(default_factory=list)
    failure: str | None = None
    """Why a whole topic could not be read."""


def select_what_is_clear(
    recording: Recording, image_topic: str | None, event_topic: str | None
) -> list[AmbiguousTopicsError]:
    """Choose the topics that can be chosen, and return the choices that are left."""
    topics = recording.topics
    open_choices: list[AmbiguousTopicsError] = []
    while True:
        try:
            recording.select(topics, image_topic, event_topic)
            return open_choices
        except AmbiguousTopicsError as error:
            open_choices.append(error)
            topics = [topic for topic in topics if not _is_under(topic.name, error.names)]


def _is_under(name: str, names: Sequence[str]) -> bool:
    return name in names or name.rpartition("/")[0] in names


def summarise(
    recording: Recording, open_choices: list[AmbiguousTopicsError], advance: Callable[[], None]
) -> Summary:
    events, frames = _EventTally(recording.event_topic), _FrameTally(recording.image_topic)
    for item in recording:
        if isinstance(item, Packet):
            events.add(item)
        else:
            frames.add(item)
        advance()
    unchosen = [error.kind for error in open_choices]
    summary = Summary(
        str(recording.path),
        recording.topics,
        None if "event" in unchosen else events.summary,
        None if "image" in unchosen else frames.summary,
        [*map(str, open_choices), *recording.problems, *events.finish(), *frames.finish()],
    )
    if summary.events and summary.frames:
        summary.problems += _problems_between(summary.events, summary.frames)
    if events.refusal and not events.summary.packets:
        summary.failure = f"no packet on {recording.event_topic} can be read: {events.refusal}"
    elif recording.frame_count and not frames.summary.count:
        summary.failure = recording.why_no_frames()
    return summary


class _EventTally:
    def __init__(self, topic: str | None) -> None:
        self.summary = EventSummary(topic)
        self.refusal = ""
        self._decoder = Decoder()
        self._duration_ns = 0

    def add(self, packet: Packet) -> None:
        summary = self.summary
        try:
            decoded = self._decoder.decode(packet)
        except InputError as error:
            self.refusal = self.refusal or str(error)
            return
        if summary.encoding in (None, "trigger"):
            summary.encoding = packet.encoding
            summary.width, summary.height = packet.width, packet.height
        events = decoded.events
        on = int(np.count_nonzero(events.on))
        summary.packets += 1
        summary.on += on
        summary.off += len(events) - on
        summary.triggers += len(decoded.triggers)
        if len(events) and not decoded.late:
            first_ns, last_ns = int(events.t_ns[0]), int(events.t_ns[-1])
            if summary.last_ns is None:
                summary.first_ns = summary.last_ns = first_ns
            step_ns = last_ns - (first_ns if decoded.restarted else summary.last_ns)
            self._duration_ns += step_ns if 0 < step_ns < _LONGEST_STEP_NS else 0
            summary.last_ns = last_ns

    def finish(self) -> list[str]:
        summary = self.summary
        summary.duration_s = self._duration_ns / 1e9
        if summary.duration_s:
            summary.rate_hz = (summary.on + summary.off) / summary.duration_s
        return self._decoder.counts.problems() + ([self.refusal] if self.refusal else [])


class _FrameTally:
    def __init__(self, topic: str | None) -> None:
        self.summary = FrameSummary(topic)
        self._stamps_ns: list[int] = []
        self._shape: tuple[int, ...] = ()
        self._changes = 0

    def add(self, item: Keyframe | CameraInfo) -> None:
        summary = self.summary
        if isinstance(item, CameraInfo):
            summary.calibrated |= item.k[0] != 0
            return
        if not summary.count:
            summary.height, summary.width, summary.channels = self._shape = item.image.shape
            summary.first_ns = item.stamp_ns
        self._changes += item.image.shape != self._shape
        self._shape, summary.last_ns = item.image.shape, item.stamp_ns
        self._stamps_ns.append(item.stamp_ns)
        summary.count += 1

    def finish(self) -> list[str]:
        steps_ns = np.array([after - before for before, after in pairwise(self._stamps_ns)], float)
        forward_ns = steps_ns[(steps_ns > 0) & (steps_ns < _LONGEST_STEP_NS)]
        totals = {
            "frames stamped no later than the one before": np.count_nonzero(steps_ns <= 0),
            "changes of the frames' size or colour": self._changes,
        }
        if len(forward_ns):
            period_ns = float(np.median(forward_ns))
            self.summary.duration_s = round(float(forward_ns.sum()) / 1e9, 6)
            self.summary.rate_hz = round(1e9 / period_ns, 3)
            totals["gaps between frames"] = np.count_nonzero(steps_ns > 1.75 * period_ns)
        return [f"{what}: {total:,}" for what, total in totals.items() if total]


def _problems_between(events: EventSummary, frames: FrameSummary) -> list[str]:
    if frames.first_ns is None or frames.last_ns is None:
        return ["there are no frames, and events alone give no picture"]
    if events.first_ns is None or events.last_ns is None:
        return ["there are no events, so output would come from the frames alone"]
    problems = []
    if (events.width, events.height) != (frames.width, frames.height):
        problems.append("the event sensor and the frames differ in size: run `evsr calibrate`")
    overlap = events.first_ns <= frames.last_ns and frames.first_ns <= events.last_ns
    if not overlap and events.encoding not in ("evt3", "mono"):  # These have clocks of their own.
        problems.append("the events' times and the frames' stamps do not overlap: check `clock`")
    return problems
