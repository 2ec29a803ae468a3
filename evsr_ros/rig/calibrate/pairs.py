"""The pairs of frames that a calibration is fitted to, each with the events around it."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.buffer import joined
from evsr_ros.events.decoder import Decoder
from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.types import Keyframe
from evsr_ros.rig.agreement import crossings, grey, hot_cells, log_brightness
from evsr_ros.rig.clocks import Clock, EstimatedClock, clock_name
from evsr_ros.rig.lens import Size

Picture = NDArray[np.float32]

_SHORTEST_NS, _LONGEST_NS = 25_000_000, 1_100_000_000
"""Between the frames of a pair. Frames of a faster camera are skipped."""
_SKEW_NS = 3_000_000_000
"""How far one topic may run ahead of the other in the recording."""
_SPARE_NS = 40_000_000, 160_000_000
"""An event's weight depends on the ones before and after it."""
_MAX_PAIRS, _MIN_PAIRS = 32, 6
_MAX_BYTES = 1 << 30
_CHANGED = 0.1
_LEAST_ACTIVITY = 0.001


@dataclass(frozen=True)
class Pair:
    """Two grey frames, and their moments in the events' time as far as stamps can tell."""

    before: Picture
    after: Picture
    start_ns: int
    end_ns: int
    events: Events

    @property
    def frame_size(self) -> Size:
        return self.before.shape[0], self.before.shape[1]

    @property
    def event_size(self) -> Size:
        return self.events.height, self.events.width

    def change(self) -> Picture:
        """Of log brightness, by the frames. NaN where either is saturated."""
        return log_brightness(self.after) - log_brightness(self.before)

    def _rows(self, lag_ns: int) -> slice:
        """The events between the frames, if events are that much later than the stamps say."""
        edges_ns = self.start_ns + lag_ns, self.end_ns + lag_ns
        return slice(*self.events.t_ns.searchsorted(edges_ns, side="right"))

    def crossed(self, lag_ns: int, skew: float = 0.0, *, sure: bool = False) -> Picture:
        """The thresholds crossed between the frames, by each pixel of the sensor.

        `sure` leaves out each pixel's final event, which may be a turn. In a scene of low contrast
        that loses much of the signal, but what remains does not lag.
        """
        rows = self._rows(lag_ns)
        weights = np.trunc(self._weights[rows]) if sure else self._weights[rows]
        return self._sum(rows, weights + np.float32(skew))

    def levels(self, lag_ns: int) -> Picture:
        """As `crossed`, but with the silent crossing after each turn: late, and of full size."""
        rows, events = self._rows(lag_ns), self.events
        backwards = crossings(_cells(events)[::-1].copy(), events.on[::-1].copy(), self._pixels)
        return self._sum(rows, events.on[rows] * np.float32(4) - 2 - backwards[::-1][rows])

    def count(self, lag_ns: int) -> Picture:
        return self._sum(self._rows(lag_ns), None)

    def _sum(self, rows: slice, weights: Picture | None) -> Picture:
        sums = np.bincount(_cells(self.events[rows]), weights, self._pixels)
        return sums.astype(np.float32).reshape(self.event_size)

    @property
    def _pixels(self) -> int:
        return self.events.height * self.events.width

    @cached_property
    def _weights(self) -> Picture:
        return crossings(_cells(self.events), self.events.on, self._pixels)


@dataclass(frozen=True)
class _Candidate:
    """A pair whose events have not been copied together yet."""

    before: Keyframe
    after: Keyframe
    start_ns: int
    end_ns: int
    parts: list[Events]

    @cached_property
    def activity(self) -> float:
        """The share of the frame that changed, other than with its exposure."""
        stride = max(self.before.image.shape) // 256 + 1
        before, after = (
            np.nan_to_num(log_brightness(frame.image[::stride, ::stride]))
            for frame in (self.before, self.after)
        )
        change = after - before
        return float(np.mean(np.abs(change - np.median(change)) > _CHANGED))

    @cached_property
    def nbytes(self) -> int:
        return 2 * self.before.image.nbytes + 17 * sum(map(len, self.parts))

    def pair(self) -> Pair:
        events = joined(self.parts)
        cells = _cells(events)
        events = events[~hot_cells(np.bincount(cells))[cells]]
        frames = grey(self.before.image), grey(self.after.image)
        return Pair(*frames, self.start_ns, self.end_ns, events)


def sample_pairs(
    items: Iterable[object], clock: str, max_offset_ns: int, decoder: Decoder
) -> list[Pair]:
    """The liveliest pair of each stretch of a recording, in a bounded amount of memory.

    Each comes with the events that could belong to it if the stamps are off by `max_offset_ns`.
    """
    reader = _Reader(clock, max_offset_ns, decoder)
    best: dict[int, _Candidate] = {}
    stretch = 1
    lively = (each for each in reader.read(items) if each.activity > _LEAST_ACTIVITY)
    for number, candidate in enumerate(lively):
        offers = [*best.items(), (number // stretch, candidate)]
        best = _liveliest(offers)
        too_large = sum(each.nbytes for each in best.values()) > _MAX_BYTES
        if len(best) > (_MIN_PAIRS if too_large else _MAX_PAIRS):
            stretch *= 2
            best = _liveliest((slot // 2, each) for slot, each in best.items())
    if len(best) < 3:
        raise InputError(
            reader.problem
            or "too little moves in this recording: turn and tilt the rig in front of a "
            "distant, textured scene for a few seconds"
        )
    pairs = [best.pop(slot).pair() for slot in sorted(best)]
    if len({(pair.event_size, pair.frame_size) for pair in pairs}) > 1:
        raise InputError("a camera changes its size during the recording")
    return pairs


def _liveliest(offers: Iterable[tuple[int, _Candidate]]) -> dict[int, _Candidate]:
    return dict(sorted(offers, key=lambda offer: offer[1].activity))


def _cells(events: Events) -> NDArray[np.int32]:
    return events.y.astype(np.int32) * events.width + events.x


class _Reader:
    """Relates the two topics by their stamps alone, as the pipeline does before it refines."""

    def __init__(self, clock: str, max_offset_ns: int, decoder: Decoder) -> None:
        self._setting, self._decoder = clock, decoder
        self._before_ns, self._after_ns = (max_offset_ns + ns for ns in _SPARE_NS)
        self._clock: Clock | None = None
        self._parts: deque[Events] = deque()
        self._waiting: deque[Keyframe] = deque()
        self._previous: tuple[Keyframe, int] | None = None

    @property
    def problem(self) -> str | None:
        return self._clock.problem if self._clock else "the recording has no usable events"

    def read(self, items: Iterable[object]) -> Iterator[_Candidate]:
        for item in items:
            if isinstance(item, Packet):
                self._take_packet(item)
            elif isinstance(item, Keyframe):
                since_ns = item.stamp_ns - self._waiting[-1].stamp_ns if self._waiting else -1
                if not 0 <= since_ns < _SHORTEST_NS:
                    self._waiting.append(item)
            while self._waiting and self._is_due(self._waiting[0]):
                yield from self._close(self._waiting.popleft())
        while self._waiting:
            yield from self._close(self._waiting.popleft())

    def _take_packet(self, packet: Packet) -> None:
        if packet.encoding == "trigger":
            return
        try:
            decoded = self._decoder.decode(packet)
        except InputError:  # The decoder counts it.
            return
        if self._clock is None:
            # `trigger` picks each pulse by the estimate, so that is what needs the offset.
            shared = clock_name(self._setting, packet.encoding) == "shared"
            self._clock = Clock() if shared else EstimatedClock(refine=False)
        events, parts = self._clock.observe_packet(packet, decoded), self._parts
        if decoded.restarted:
            parts.clear()
        if len(events):
            parts.append(events)
        kept_ns = _SKEW_NS + _LONGEST_NS + self._before_ns + self._after_ns
        # Two packets must agree, or one wild time would empty the queue.
        while len(parts) > 2 and all(
            abs(int(parts[i].t_ns[0]) - int(parts[0].t_ns[-1])) > kept_ns for i in (-1, -2)
        ):
            parts.popleft()

    def _is_due(self, keyframe: Keyframe) -> bool:
        reached_ns = self._clock.reached_ns if self._clock else None
        if reached_ns is not None and reached_ns > keyframe.stamp_ns + self._after_ns:
            return True
        return len(self._waiting) * _SHORTEST_NS > _SKEW_NS + self._after_ns

    def _close(self, keyframe: Keyframe) -> Iterator[_Candidate]:
        if self._clock is None:
            return
        self._clock.place(keyframe, force=True)
        end_ns = self._clock.to_stream_time(keyframe.stamp_ns)
        previous, self._previous = self._previous, (keyframe, end_ns)
        if previous is None or previous[0].image.shape != keyframe.image.shape:
            return
        before, start_ns = previous
        if not 0 < end_ns - start_ns <= _LONGEST_NS:
            return
        first_ns, last_ns = start_ns - self._before_ns, end_ns + self._after_ns
        while self._parts and first_ns - _SKEW_NS < self._parts[0].t_ns[-1] < first_ns:
            self._parts.popleft()
        parts = [
            part for part in self._parts if part.t_ns[-1] >= first_ns and part.t_ns[0] <= last_ns
        ]
        if len({(part.width, part.height) for part in parts}) == 1:
            yield _Candidate(before, keyframe, start_ns, end_ns, parts)
