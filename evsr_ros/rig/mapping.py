"""Events from their sensor's pixels onto the frame's."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.types import Events, PixelEvents
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Size, inside, label, pixel_centres

_LEAST_SHARE = 0.02
"""A row or column that a footprint only grazes costs an output row and changes nothing."""
_WIDEST_FOOTPRINT = 32.0
"""Sensor pixels across one frame pixel. It bounds the work near a homography's horizon."""

_Table = tuple[NDArray[np.uint32], NDArray[np.int32]]
"""Where each sensor pixel's entries start, and the entries: a frame pixel and a float32 share.

The two lie side by side because the table is far larger than the cache.
"""


class EventMap:
    """Resamples events as one would resample a picture of their counts.

    Each frame pixel takes the mean of the sensor pixels under it: by area where the sensor is
    finer, and bilinear where it is coarser. Its weights sum to one, so there are no holes and a
    sum of weights still counts thresholds crossed.
    """

    def __init__(
        self, event_size: Size, frame_size: Size, calibration: Calibration | None = None
    ) -> None:
        _check_sizes(event_size, frame_size, calibration)
        self._event_size = event_size
        self._table: _Table | None = None
        self.coverage: NDArray[np.bool_] | None = None
        """(height, width): the frame pixels that the sensor sees. None if it sees them all."""
        if calibration is not None:
            self._table, self.coverage = _resampling(calibration)

    def apply(self, events: Events) -> PixelEvents:
        """Map events, keeping their times and order. Those outside the frame are left out."""
        if (events.height, events.width) != self._event_size:
            raise InputError(
                f"the event sensor changed from {label(self._event_size)} "
                f"to {events.width}x{events.height}"
            )
        columns = events.x, events.y, events.on, events.width
        if self._table is None:
            return PixelEvents(events.t_ns, *_index(*columns))
        return PixelEvents(*_spread(events.t_ns, *columns, *self._table))


def warm_up() -> None:
    """Compile the kernels, or load them from the cache."""
    zero = np.zeros(1, np.uint16)
    events = Events(2, 2, np.zeros(1, np.int64), zero, zero, np.zeros(1, np.uint8))
    EventMap((2, 2), (2, 2)).apply(events)
    EventMap((2, 2), (3, 3), Calibration.scaled((2, 2), (3, 3))).apply(events)


@lru_cache(maxsize=1)  # A restart or a change of mode must not wait for the table again.
def _resampling(rig: Calibration) -> tuple[_Table | None, NDArray[np.bool_] | None]:
    event_size, frame_size = rig.event_camera.size, rig.frame_camera.size
    centres = pixel_centres(frame_size)
    sources = rig.to_sensor(centres)
    if event_size == frame_size and np.abs(sources - centres).max() < _LEAST_SHARE:
        return None, None
    seen = inside(sources, event_size).reshape(frame_size)
    if not seen.any():
        raise InputError("the calibration puts no event inside the frame")
    starts, targets, shares = _tabulate(sources.reshape(*frame_size, 2), seen, *event_size)
    table = starts.astype(np.uint32), np.stack([targets, shares.view(np.int32)], 1)
    return table, None if seen.all() else seen


def _check_sizes(event_size: Size, frame_size: Size, calibration: Calibration | None) -> None:
    found = f"events are {label(event_size)} and images {label(frame_size)}"
    advice = "run `evsr calibrate RECORDING rig.yaml` and set `calibration` to that file"
    if calibration is None:
        if event_size != frame_size:
            raise InputError(f"{found}, with no calibration: {advice}")
        return
    expected = calibration.event_camera.size, calibration.frame_camera.size
    if expected != (event_size, frame_size):
        sizes = " and ".join(map(label, expected))
        raise InputError(f"{found}, but the calibration is for {sizes}: {advice}")


@njit(cache=True, nogil=True)
def _index(
    x: NDArray[np.uint16], y: NDArray[np.uint16], on: NDArray[np.uint8], width: int
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    pixel, weight = np.empty(len(x), np.int32), np.empty(len(x), np.float32)
    for i in range(len(x)):
        pixel[i] = y[i] * width + x[i]
        weight[i] = 1.0 if on[i] else -1.0
    return pixel, weight


@njit(cache=True, nogil=True)
def _spread(
    t_ns: NDArray[np.int64],
    x: NDArray[np.uint16],
    y: NDArray[np.uint16],
    on: NDArray[np.uint8],
    width: int,
    starts: NDArray[np.uint32],
    entries: NDArray[np.int32],
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    # Unsigned indices spare numba's test for negative ones.
    bounds, count = np.empty((len(x), 2), np.uint32), 0
    for i in range(len(x)):
        source = np.uint32(y[i] * width + x[i])
        bounds[i, 0], bounds[i, 1] = starts[source], starts[source + np.uint32(1)]
        count += bounds[i, 1] - bounds[i, 0]
    times = np.empty(count, np.int64)
    pixel, weight = np.empty(count, np.int32), np.empty(count, np.float32)
    shares, row, one = entries.view(np.float32), np.uint64(0), np.uint64(1)
    for i in range(len(x)):
        time, sign, entry = t_ns[i], np.float32(2 * np.int32(on[i]) - 1), np.uint64(bounds[i, 0])
        while entry < bounds[i, 1]:
            times[row], pixel[row], weight[row] = time, entries[entry, 0], sign * shares[entry, 1]
            row, entry = row + one, entry + one
    return times, pixel, weight


@njit(cache=True, nogil=True)
def _overlaps(
    sources: NDArray[np.float64], y: int, x: int, length: int, shares: NDArray[np.float64]
) -> tuple[int, int]:
    """Along one axis of the sensor, what frame pixel (x, y) covers: first pixel and count."""
    height, width = sources.shape
    centre = sources[y, x]
    extent = abs(sources[y, x - 1 if x else min(1, width - 1)] - centre)
    extent += abs(sources[y - 1 if y else min(1, height - 1), x] - centre)
    half = min(extent, _WIDEST_FOOTPRINT) / 2 if extent > 1 else 0.5
    low, high = max(centre - half, -0.5), min(centre + half, length - 0.5)
    first = int(low + 0.5 + _LEAST_SHARE)
    count = int(high + 0.5 - _LEAST_SHARE) - first + 1
    for i in range(count):
        shares[i] = min(high, first + i + 0.5) - max(low, first + i - 0.5)
    shares[:count] /= shares[:count].sum()
    return first, count


@njit(cache=True, nogil=True)
def _tabulate(
    sources: NDArray[np.float64], seen: NDArray[np.bool_], height: int, width: int
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    """The resampling matrix in compressed rows, one row for each sensor pixel."""
    across, down = np.empty(int(_WIDEST_FOOTPRINT) + 2), np.empty(int(_WIDEST_FOOTPRINT) + 2)
    starts = np.zeros(height * width + 1, np.int64)
    targets, shares = np.empty(0, np.int32), np.empty(0, np.float32)
    # The first pass counts each row. The second fills it from its end back to its start.
    for filling in (False, True):
        for target in np.flatnonzero(seen):
            y, x = divmod(target, seen.shape[1])
            left, columns = _overlaps(sources[..., 0], y, x, width, across)
            top, rows = _overlaps(sources[..., 1], y, x, height, down)
            for j in range(rows):
                for i in range(columns):
                    source = (top + j) * width + left + i
                    starts[source] += -1 if filling else 1
                    if filling:
                        targets[starts[source]] = target
                        shares[starts[source]] = down[j] * across[i]
        if not filling:
            starts = np.cumsum(starts)
            targets, shares = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    return starts, targets, shares
