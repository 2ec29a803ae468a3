"""The time offset that stamps cannot show, measured online from a sample of the pixels."""

from __future__ import annotations

from collections import deque

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.rig.agreement import crossings, explained, hot_cells, log_brightness, peak
from evsr_ros.rig.arrival import JUMP_NS
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Size, pixel_centres

EVENTS_LATE_NS = 25_000_000
IMAGES_LATE_NS = 100_000_000

_LAGS_NS = np.arange(-IMAGES_LATE_NS, EVENTS_LATE_NS + 1, 500_000)
_PRIOR = -np.abs(_LAGS_NS) / 20e6
"""Log probability. Of equally good lags, as a vibration gives, it picks the smallest."""
_MAX_CELLS = 16_384
_MAX_TRAIL = 1 << 22
_MAX_PAIR_EVENTS = 1 << 18
_CELLS_PER_WITNESS = 20
"""Neighbouring pixels err together, so they count as fewer independent ones."""
_LEAST_EVIDENCE = 8.0
_MEMORY = 0.9
_EAGER_PAIRS = 12
_SETTLED_STRIDE = 4
_DISAGREEMENTS = 8


class Refiner:
    """Pools, over the recent pairs of keyframes, the evidence for each lag of the events."""

    def __init__(self, calibration: Calibration | None) -> None:
        self._calibration = calibration
        self._trail: _Trail | None = None
        self._view: tuple[Size, Size] | None = None
        self._places: NDArray[np.float32] | None = None
        self._frames: deque[tuple[int, NDArray[np.float32]]] = deque(maxlen=32)
        self._evidence = np.zeros(len(_LAGS_NS))
        self._pairs = self._useful_pairs = self._disagreements = 0
        self.lag_ns = 0
        """How much later than the stamps say the events that match the frames lie."""

    @property
    def locked(self) -> bool:
        return self._useful_pairs > 0

    @property
    def disagrees(self) -> bool:
        """Whether frames and events both keep changing, but alike at no lag."""
        return self._disagreements >= _DISAGREEMENTS

    def add_events(self, events: Events, stamp_ns: int) -> None:
        if self._trail is None or self._trail.size != (events.height, events.width):
            self._trail = _Trail((events.height, events.width))
        self._trail.add(events, stamp_ns + JUMP_NS)

    def add_keyframe(self, keyframe: Keyframe, offset_ns: int, until_ns: int) -> None:
        """Weigh the pairs that events up to `until_ns` cover. Stamps are events' times + offset."""
        trail = self._trail
        if trail is None or (places := self._places_in(trail, keyframe)) is None:
            return
        sample = cv2.remap(keyframe.image, places, None, cv2.INTER_LINEAR, None, *_OUTSIDE)
        frames = self._frames
        if frames and keyframe.stamp_ns <= frames[-1][0]:
            frames.clear()
        frames.append((keyframe.stamp_ns, log_brightness(np.asarray(sample)).ravel()))
        while len(frames) > 1 and frames[1][0] - offset_ns + EVENTS_LATE_NS <= until_ns:
            (start_ns, before), (end_ns, after) = frames.popleft(), frames[0]
            self._pairs += 1
            eager = self._useful_pairs < _EAGER_PAIRS and self._pairs < 4 * _EAGER_PAIRS
            if eager or self._pairs % _SETTLED_STRIDE == 0:
                span_ns = start_ns - offset_ns, end_ns - offset_ns
                self._weigh(
                    trail.between(span_ns[0] - IMAGES_LATE_NS, until_ns), after - before, *span_ns
                )
        trail.drop_until(frames[0][0] - offset_ns - IMAGES_LATE_NS - JUMP_NS)

    def _places_in(self, trail: _Trail, keyframe: Keyframe) -> NDArray[np.float32] | None:
        """Where the sampled pixels lie in the frame; None if that is not known."""
        view = trail.size, (keyframe.image.shape[0], keyframe.image.shape[1])
        if view != self._view:
            self._view, self._places = view, None
            self._frames.clear()
            rig = self._calibration or Calibration.scaled(trail.size, trail.size)
            if (rig.event_camera.size, rig.frame_camera.size) == view:
                places = rig.to_frame(pixel_centres(trail.grid) * 2**trail.bits)
                places = np.nan_to_num(places, nan=-9).round(3)
                self._places = places.astype(np.float32).reshape(*trail.grid, 2)
        return self._places

    def _weigh(
        self, events: _Sample, change: NDArray[np.float32], start_ns: int, end_ns: int
    ) -> None:
        t_ns, cell, on = events
        if not 0 < len(cell) <= _MAX_PAIR_EVENTS:
            return
        counts = np.bincount(cell, minlength=len(change))
        change[hot_cells(counts)] = np.nan
        witnesses = np.count_nonzero((counts > 0) & (np.abs(change) > 0.1)) / _CELLS_PER_WITNESS
        if witnesses < 1:
            return
        weight = crossings(cell, on, len(change))
        shares = explained(t_ns, cell, weight, change, start_ns, end_ns, _LAGS_NS)
        evidence = -0.5 * min(witnesses, 100) * np.log1p(-0.99 * shares)
        if shares.max() < 0.1:
            self._disagreements += int(witnesses > 10)
            return
        self._disagreements = 0
        self._evidence = _MEMORY * self._evidence + evidence
        if self._evidence.max() > _LEAST_EVIDENCE:
            self._useful_pairs += 1
            self.lag_ns = peak(_LAGS_NS, self._evidence + _PRIOR, 2 + self._evidence.max() / 50)


_OUTSIDE = cv2.BORDER_CONSTANT, (1.0, 1.0, 1.0)
"""Beyond the frame counts as saturated, which is to say unknown."""
_Sample = tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.uint8]]


class _Trail:
    """The recent events of every `2 ** bits`th pixel of every such row."""

    def __init__(self, size: Size) -> None:
        self.size, self.grid, self.bits = size, size, 0
        while self.grid[0] * self.grid[1] > _MAX_CELLS:
            self.grid, self.bits = ((self.grid[0] + 1) // 2, (self.grid[1] + 1) // 2), self.bits + 1
        self._columns: _Sample = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.uint8)
        self._start = self._end = 0

    def add(self, events: Events, latest_ns: int) -> None:
        if self._end and self._columns[0][self._end - 1] > latest_ns + JUMP_NS:
            self._start = self._end = 0
        if self._end + len(events) > len(self._columns[0]):
            kept = slice(max(self._start, self._end - _MAX_TRAIL), self._end)
            self._start, self._end = 0, kept.stop - kept.start
            room = 2 * (self._end + len(events)) + 4096
            t_ns, cell, on = self._columns
            spare = 0, room - self._end
            self._columns = (
                np.pad(t_ns[kept], spare),
                np.pad(cell[kept], spare),
                np.pad(on[kept], spare),
            )
        self._end = _keep_sampled(
            (events.t_ns, events.x, events.y, events.on),
            self.bits,
            self.grid[1],
            latest_ns,
            self._columns,
            self._end,
        )

    def between(self, start_ns: int, end_ns: int) -> _Sample:
        t_ns, cell, on = self._columns
        rows = slice(self._row_at(start_ns), self._row_at(end_ns))
        return t_ns[rows], cell[rows], on[rows]

    def drop_until(self, t_ns: int) -> None:
        self._start = self._row_at(t_ns)

    def _row_at(self, t_ns: int) -> int:
        return self._start + int(self._columns[0][self._start : self._end].searchsorted(t_ns))


@njit(cache=True, nogil=True)
def _keep_sampled(
    events: tuple[NDArray[np.int64], NDArray[np.uint16], NDArray[np.uint16], NDArray[np.uint8]],
    bits: int,
    columns: int,
    latest_ns: int,
    trail: _Sample,
    end: int,
) -> int:
    t_ns, x, y, on = events
    times_ns, cells, ons = trail
    last_ns = times_ns[end - 1] if end else np.iinfo(np.int64).min
    for i in range(len(x)):
        if (x[i] | y[i]) & ((1 << bits) - 1) == 0 and t_ns[i] <= latest_ns:
            last_ns = max(last_ns, t_ns[i])
            times_ns[end], ons[end] = last_ns, on[i]
            cells[end] = (y[i] >> bits) * columns + (x[i] >> bits)
            end += 1
    return end
