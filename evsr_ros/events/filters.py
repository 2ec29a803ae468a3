"""The hot-pixel filter."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.events.columns import Columns, allocate, first_rows, store
from evsr_ros.events.types import Events

_REVIEW_NS = 40_000_000
_DECAY = 0.92
"""Per review, so the counts remember about half a second."""
_NET_RATIO, _NET_MARGIN = 2.0, 16.0
"""A real change of brightness is bounded, and the lens shares it with a neighbour."""
_TOTAL_RATIO, _TOTAL_MARGIN = 4.0, 48.0
"""Looser, since a pixel that fires both ways leaves noise and no growing mark."""
_FORGOTTEN = 0.01
"""Counts below this become zero. Left to decay, they would turn into slow denormal numbers."""
_MOST_COUNTED = 1 << 17
"""Counting misses the CPU's cache, so of a flood only this many events after each review are
counted. The counts then decay as much more slowly, and so settle at the same values."""


class HotPixelFilter:
    """Drops the events of pixels that keep firing while their eight neighbours do not.

    An event's fate depends only on earlier events, not on how the stream is cut. A pixel that
    calms down is let through again.
    """

    def __init__(self, height: int, width: int) -> None:
        self.size = height, width
        # A border of one pixel spares the review its bounds checks.
        self._counts = np.zeros((height + 2, width + 2, 2), np.float32)
        self._hot = np.zeros((height, width // 8 + 1), np.uint8)
        """One bit for each pixel."""
        self._review_ns = int(np.iinfo(np.int64).min)
        self._seen = 0
        self.hot_pixels = 0

    def apply(self, events: Events) -> Iterator[Events]:
        """Filter the next events, which are in time order. They come back in parts."""
        while len(events):
            first_ns = int(events.t_ns[0])
            # Far before the review, time has started again. A little before, a packet is late.
            if not self._review_ns - 4 * _REVIEW_NS <= first_ns < self._review_ns:
                decay = _DECAY ** (_MOST_COUNTED / max(self._seen, _MOST_COUNTED))
                self.hot_pixels = _review(self._counts, self._hot, np.float32(decay))
                self._review_ns, self._seen = first_ns + _REVIEW_NS, 0
            count = int(events.t_ns.searchsorted(self._review_ns))
            part, events = events[:count], events[count:]
            _count(part.x, part.y, part.on, _MOST_COUNTED - self._seen, self._counts)
            self._seen += count
            if self.hot_pixels:
                columns = _without_hot(part.t_ns, part.x, part.y, part.on, self._hot)
                part = Events(part.width, part.height, *columns)
            yield part


def warm_up() -> None:
    """Compile the kernel that only runs once there is a hot pixel, or load it from the cache."""
    _without_hot(*first_rows(allocate(0), 0), np.zeros((1, 1), np.uint8))


@njit(cache=True, nogil=True)
def _count(
    x: NDArray[np.uint16],
    y: NDArray[np.uint16],
    on: NDArray[np.uint8],
    most: int,
    counts: NDArray[np.float32],
) -> None:
    for i in range(min(len(x), most)):
        row, column = np.uint32(y[i] + 1), np.uint32(x[i] + 1)
        counts[row, column, 0] += np.float32(2 * np.int32(on[i]) - 1)
        counts[row, column, 1] += np.float32(1)


@njit(cache=True, nogil=True)
def _review(counts: NDArray[np.float32], hot: NDArray[np.uint8], decay: np.float32) -> int:
    """Judge every pixel by its net and total counts, let those decay, and count the hot."""
    hot_pixels = 0
    hot[:] = 0
    for y in range(1, counts.shape[0] - 1):
        for x in range(1, counts.shape[1] - 1):
            own_net, own_total = abs(counts[y, x, 0]), counts[y, x, 1]
            if own_net <= _NET_MARGIN and own_total <= _TOTAL_MARGIN:
                continue
            net = total = 0.0
            for j in range(y - 1, y + 2):
                for i in range(x - 1, x + 2):
                    if i != x or j != y:
                        net, total = max(net, abs(counts[j, i, 0])), max(total, counts[j, i, 1])
            if (
                own_net > _NET_RATIO * net + _NET_MARGIN
                or own_total > _TOTAL_RATIO * total + _TOTAL_MARGIN
            ):
                hot[y - 1, (x - 1) >> 3] |= 1 << ((x - 1) & 7)
                hot_pixels += 1
    flat = counts.reshape(-1)
    for i in range(len(flat)):
        flat[i] *= decay if abs(flat[i]) > np.float32(_FORGOTTEN) else np.float32(0)
    return hot_pixels


@njit(cache=True, nogil=True)
def _without_hot(
    t_ns: NDArray[np.int64],
    x: NDArray[np.uint16],
    y: NDArray[np.uint16],
    on: NDArray[np.uint8],
    hot: NDArray[np.uint8],
) -> Columns:
    columns, kept = allocate(len(x)), 0
    for i in range(len(x)):
        store(columns, kept, t_ns[i], x[i], y[i], on[i])
        kept += int((hot[y[i], np.uint16(x[i] >> 3)] >> (x[i] & 7)) & 1 == 0)
    return first_rows(columns, kept)
