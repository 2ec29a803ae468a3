"""Putting events on the images' clock.

There are three times. *Sensor time* is what packets hold. *Stream time* is that made continuous,
and depends on the packets alone. *Image time* is what keyframes are stamped with. Only
`Clock.place` changes the relation of the last two, and it looks at no packet beyond those it
waits for. So results do not depend on how the two topics interleave.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, overload

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.types import Keyframe
from evsr_ros.rig.arrival import JUMP_NS, DelayLine, StreamTime
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.pulses import Pulses
from evsr_ros.rig.refiner import EVENTS_LATE_NS, IMAGES_LATE_NS, Refiner

if TYPE_CHECKING:
    from evsr_ros.events.decoder import Decoded
    from evsr_ros.pipeline.settings import Settings

_OWN_CLOCK = ("evt3", "mono")
_APART_NS = 2_000_000_000
_LOOKAHEAD_KEYFRAMES = 6
_CORRECTION_NS = 1_000_000
"""A larger change of the offset also moves the previous keyframe; a smaller one is eased in."""
_MISSED_PULSES = 10


class Clock:
    """The `shared` clock, where events and images have one time, and the base of the others."""

    name = "shared"
    _ADVICE = "if the event camera has a clock of its own, set `clock` to `estimated`"

    def __init__(self, time_offset_ns: int = 0) -> None:
        self.problem: str | None = None
        """Why the clocks could not be reconciled at the last keyframe."""
        self._time_offset_ns = time_offset_ns
        self._first_ns: int | None = None
        self._reached_ns: int | None = None
        self._reached_when_placed_ns: int | None = None
        self._placed = 0
        self._before = self._last = 0, time_offset_ns
        """The last two keyframes as (stream time, image time)."""

    @property
    def stream_reached_ns(self) -> int | None:
        """The stream time that the events have come to."""
        return self._reached_ns

    @property
    def reached_ns(self) -> int | None:
        """The same in image time."""
        return None if self._reached_ns is None else self.to_image_time(self._reached_ns)

    @property
    def offset_ns(self) -> int:
        """Image time minus sensor time, at the last keyframe."""
        return self._last[1] - self._last[0]

    def observe_packet(self, packet: Packet, decoded: Decoded) -> Events:
        """Take the next packet, and return its events on stream time."""
        if decoded.reached_ns is not None:
            self._reach(decoded.reached_ns)
        return decoded.events

    def observe_events(self, events: Events) -> Events:
        """The same for events that came in no packet, whose time is taken for the host's."""
        if len(events):
            self._reach(int(events.t_ns[-1]))
        return events

    def place(self, keyframe: Keyframe, force: bool = False) -> bool:
        """Fix the next keyframe's moment in the stream. Call it until it returns True.

        True means that every event up to the keyframe has come, or that `force` gave up on them.
        """
        if not self._placed or keyframe.stamp_ns != self._last[1]:
            if not self._locate(keyframe, force):
                return False
            self._placed += 1
            self.problem = self._diagnose()
        return force or self._has_reached(self._last[0])

    @overload
    def to_image_time(self, t_ns: int) -> int: ...
    @overload
    def to_image_time(self, t_ns: NDArray[np.int64]) -> NDArray[np.int64]: ...
    def to_image_time(self, t_ns: int | NDArray[np.int64]) -> int | NDArray[np.int64]:
        """From stream time: linear between the last two keyframes, a plain shift elsewhere."""
        return _carry(t_ns, self._before, self._last)

    def to_stream_time(self, stamp_ns: int) -> int:
        return int(_carry(stamp_ns, self._before[::-1], self._last[::-1]))

    def _reach(self, stream_ns: int) -> None:
        self._reached_ns = stream_ns
        self._first_ns = stream_ns if self._first_ns is None else min(self._first_ns, stream_ns)

    def _has_reached(self, stream_ns: int) -> bool:
        return self._reached_ns is not None and self._reached_ns > stream_ns

    def _locate(self, keyframe: Keyframe, force: bool) -> bool:
        moment_ns = keyframe.stamp_ns - self._time_offset_ns
        if not (force or self._has_reached(moment_ns)):
            return False
        self._before = self._last = moment_ns, keyframe.stamp_ns
        return True

    def _diagnose(self) -> str | None:
        if self._reached_ns is None or self._first_ns is None:
            return None
        # Events that have stopped fall behind as well, and that is no fault of the clocks.
        flowing = self._reached_ns != self._reached_when_placed_ns
        self._reached_when_placed_ns = self._reached_ns
        if self._first_ns - self._last[0] > _APART_NS:
            gap = f"{(self._first_ns - self._last[0]) / 1e9:.1f} s ahead of"
        elif self._last[0] - self._reached_ns > _APART_NS:
            gap = f"{(self._last[0] - self._reached_ns) / 1e9:.1f} s behind"
            if not flowing:
                return self.problem
        else:
            return None
        return f"the clocks cannot be reconciled: events are {gap} the images; {self._ADVICE}"


class EstimatedClock(Clock):
    """Offset and drift from the packets' arrival stamps, refined by what both cameras see."""

    name = "estimated"
    _ADVICE = "both drivers must stamp their headers with the same host clock"

    def __init__(
        self, calibration: Calibration | None = None, *, refine: bool = True, causal: bool = False
    ) -> None:
        """With `causal`, no keyframe waits for or depends on later events."""
        super().__init__(calibration.time_offset_ns if calibration else 0)
        self._refine, self._causal = refine, causal
        self._stream, self._line = StreamTime(), DelayLine()
        self._refiner = Refiner(calibration)
        self._stamps_offset_ns = self._refined_offset_ns = self._time_offset_ns
        """Image time minus stream time, by the arrival stamps alone and after refinement."""
        self._weighed_ns: int | None = None
        self._corrected = False

    @property
    def offset_ns(self) -> int:
        return super().offset_ns + self._stream.shift_ns

    @property
    def _lookahead_ns(self) -> int:
        """How far past the next keyframe `place` wants the events to have come."""
        starting = self._placed < _LOOKAHEAD_KEYFRAMES and not self._refiner.locked
        return EVENTS_LATE_NS if starting and self._refine and not self._causal else 0

    def observe_packet(self, packet: Packet, decoded: Decoded) -> Events:
        if decoded.reached_ns is None:
            return replace(decoded.events, t_ns=decoded.events.t_ns + self._stream.shift_ns)
        stream, stamp_ns = self._stream, packet.stamp_ns
        # The stamp of a `mono` packet is its driver's own estimate for `time_base`.
        sensor_ns = packet.time_base_ns if packet.encoding == "mono" else decoded.reached_ns
        if packet.encoding == "mono" and not sensor_ns:
            stream.shift_ns = stamp_ns
        elif stream.update(sensor_ns, stamp_ns, restarted=decoded.restarted):
            self._line.add(sensor_ns + stream.shift_ns, stamp_ns, stream.anchors)
        events = replace(decoded.events, t_ns=decoded.events.t_ns + stream.shift_ns)
        self._take(events, decoded.reached_ns + stream.shift_ns)
        return events

    def observe_events(self, events: Events) -> Events:
        if len(events):
            self._take(events, int(events.t_ns[-1]))
        return events

    def _take(self, events: Events, reached_ns: int) -> None:
        self._reach(reached_ns)
        if self._refine:
            self._refiner.add_events(events, reached_ns)

    def _locate(self, keyframe: Keyframe, force: bool) -> bool:
        stamp_ns = keyframe.stamp_ns
        if stamp_ns != self._weighed_ns:
            until_ns = stamp_ns - self._refined_offset_ns
            if self._lookahead_ns:
                until_ns = stamp_ns - self._stamps_offset_ns + self._lookahead_ns + _CORRECTION_NS
            if not (force or self._has_reached(until_ns)):
                return False
            self._weigh(keyframe, until_ns)
        if not (force or self._can_pin(stamp_ns)):
            return False
        self._pin(stamp_ns)
        return True

    def _weigh(self, keyframe: Keyframe, until_ns: int) -> None:
        self._weighed_ns = keyframe.stamp_ns
        previous_ns = self._refined_offset_ns
        self._stamps_offset_ns = self._line.delay_ns(until_ns) + self._time_offset_ns
        if self._refine and self._reached_ns is not None:
            seen_ns = min(until_ns, self._reached_ns)
            self._refiner.add_keyframe(keyframe, self._stamps_offset_ns, seen_ns)
        self._refined_offset_ns = self._stamps_offset_ns - self._refiner.lag_ns
        self._corrected = abs(self._refined_offset_ns - previous_ns) > _CORRECTION_NS

    def _can_pin(self, stamp_ns: int) -> bool:
        return True

    def _moment_ns(self, stamp_ns: int) -> int:
        return stamp_ns - self._refined_offset_ns

    def _pin(self, stamp_ns: int) -> None:
        before = self._last
        follows = self._placed and 0 < stamp_ns - before[1] < _APART_NS
        if follows and self._corrected:
            before = self._moment_ns(before[1]), before[1]
        self._last = self._moment_ns(stamp_ns), stamp_ns
        self._before = before if follows and before[0] < self._last[0] else self._last

    def _diagnose(self) -> str | None:
        if apart := super()._diagnose():
            return apart
        if self._line.unsteady:
            return (
                "the clocks cannot be reconciled: the event camera's time keeps jumping against "
                "its packets' header stamps, or runs at another speed"
            )
        if self._refiner.disagrees:
            return (
                "the clocks cannot be reconciled: events match the frames at no offset from "
                f"-{EVENTS_LATE_NS // 10**6} to {IMAGES_LATE_NS // 10**6} ms; run `evsr calibrate`"
            )
        return None


class TriggerClock(EstimatedClock):
    """Each keyframe at the middle of its exposure pulse. The estimate only picks the pulse."""

    name = "trigger"

    def __init__(
        self, pulses: Pulses, calibration: Calibration | None = None, *, causal: bool = False
    ) -> None:
        super().__init__(calibration, causal=causal)
        self._pulses = pulses

    def observe_packet(self, packet: Packet, decoded: Decoded) -> Events:
        events = super().observe_packet(packet, decoded)
        if len(decoded.triggers):
            self._pulses.add(decoded.triggers, self._stream.shift_ns)
        return events

    def _can_pin(self, stamp_ns: int) -> bool:
        expected_ns = super()._moment_ns(stamp_ns)
        return self._reached_ns is not None and self._pulses.settled(expected_ns, self._reached_ns)

    def _moment_ns(self, stamp_ns: int) -> int:
        return self._pulses.match(super()._moment_ns(stamp_ns), trust_events=self._refiner.locked)

    def _pin(self, stamp_ns: int) -> None:
        before = self._last
        if self._corrected:
            self._pulses.forget_matches()
        super()._pin(stamp_ns)
        if self._placed and stamp_ns > before[1]:
            self._pulses.advance(self._last[0], stamp_ns - before[1])

    def _diagnose(self) -> str | None:
        if (problem := super()._diagnose()) or self._pulses.misses < _MISSED_PULSES:
            return problem
        return (
            f"no exposure pulse for the last {self._pulses.misses} images, so their times are "
            "estimated; check the wiring and `trigger_channel`"
        )


def clock_name(setting: str, encoding: str | None) -> str:
    """Resolve `auto`: only Prophesee's encodings keep a time of their own."""
    if setting != "auto":
        return setting
    return "estimated" if encoding in _OWN_CLOCK else "shared"


def make_clock(
    settings: Settings, encoding: str | None, calibration: Calibration | None = None
) -> Clock:
    """The clock for one unbroken run of image time. `encoding` is None for decoded events."""
    name, causal = clock_name(settings.clock, encoding), settings.mode == "predict"
    if name == "trigger":
        pulses = Pulses(settings.trigger_channel, settings.trigger_level)
        return TriggerClock(pulses, calibration, causal=causal)
    if name == "estimated":
        return EstimatedClock(calibration, causal=causal)
    return Clock(calibration.time_offset_ns if calibration else 0)


def warm_up() -> None:
    """Compile the kernels, or load them from the cache."""
    y, x = np.indices((8, 8), np.uint16).reshape(2, -1)
    t_ns = np.linspace(0, JUMP_NS, len(x)).astype(np.int64)
    clock = EstimatedClock()
    clock.observe_events(Events(8, 8, t_ns, x, y, np.ones(len(x), np.uint8)))
    for stamp_ns, grey in ((0, 0.2), (JUMP_NS // 2, 0.8)):
        clock.place(Keyframe(stamp_ns, np.full((8, 8, 1), grey, np.float32)))
    _stretch(t_ns, 0, 1, 0, 1)


def _carry(
    t_ns: int | NDArray[np.int64], before: tuple[int, ...], last: tuple[int, ...]
) -> int | NDArray[np.int64]:
    """Map times through two (from, to) points."""
    offsets_ns = before[1] - before[0], last[1] - last[0]
    if offsets_ns[0] == offsets_ns[1]:
        return t_ns + offsets_ns[1] if offsets_ns[1] else t_ns
    mapped = _stretch(np.atleast_1d(t_ns), before[0], last[0], *offsets_ns)
    return mapped if isinstance(t_ns, np.ndarray) else int(mapped[0])


@njit(cache=True, nogil=True)
def _stretch(
    t_ns: NDArray[np.int64], start_ns: int, end_ns: int, start_offset_ns: int, end_offset_ns: int
) -> NDArray[np.int64]:
    slope = (end_offset_ns - start_offset_ns) / (end_ns - start_ns)
    mapped = np.empty_like(t_ns)
    for i, t in enumerate(t_ns):
        mapped[i] = (
            t
            + start_offset_ns
            + np.int64(np.rint(slope * (min(max(t, start_ns), end_ns) - start_ns)))
        )
    return mapped
