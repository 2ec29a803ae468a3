"""The hot-pixel filter."""

from __future__ import annotations

import numpy as np
from numba import njit
from numpy.typing import NDArray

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


class HotPixelFilter:
    """Drops the events of pixels that keep firing while their eight neighbours do not.

    An event's fate depends only on earlier events, not on how the stream is cut. A pixel that
    calms down is let through again.
    """

    def __init__(self, height: int, width: int) -> None:
        self.size = height, width
        # A border of one pixel spares the review its bounds checks.
        self._counts = np.zeros((height + 2, width + 2, 2), np.float32)
        self._hot = np.zeros((height + 2, width + 2), np.uint8)
        self._review_ns = np.iinfo(np.int64).min
        self.hot_pixels = 0

    def apply(self, events: Events) -> Events:
        """Filter the next events, which are in time order."""
        t_ns, x, y, on, self._review_ns, hot_pixels = _filter(
            events.t_ns, events.x, events.y, events.on, self._counts, self._hot, self._review_ns
        )
        if hot_pixels >= 0:
            self.hot_pixels = hot_pixels
        return Events(events.width, events.height, t_ns, x, y, on)


@njit(cache=True, nogil=True)
def _review(counts: NDArray[np.float32], hot: NDArray[np.uint8]) -> int:
    """Judge every pixel by its net and total counts, let those decay, and count the hot."""
    hot_pixels = 0
    hot[:] = 0
    for y in range(1, hot.shape[0] - 1):
        for x in range(1, hot.shape[1] - 1):
            if counts[y, x, 1] <= _NET_MARGIN:
                continue
            net = total = 0.0
            for j in range(y - 1, y + 2):
                for i in range(x - 1, x + 2):
                    if i != x or j != y:
                        net, total = max(net, abs(counts[j, i, 0])), max(total, counts[j, i, 1])
            if (
                abs(counts[y, x, 0]) > _NET_RATIO * net + _NET_MARGIN
                or counts[y, x, 1] > _TOTAL_RATIO * total + _TOTAL_MARGIN
            ):
                hot[y, x] = 1
                hot_pixels += 1
    flat = counts.reshape(-1)
    for i in range(len(flat)):
        flat[i] *= np.float32(_DECAY) if abs(flat[i]) > np.float32(_FORGOTTEN) else np.float32(0)
    return hot_pixels


@njit(cache=True, nogil=True)
def _filter(
    t_ns: NDArray[np.int64],
    x: NDArray[np.uint16],
    y: NDArray[np.uint16],
    on: NDArray[np.uint8],
    counts: NDArray[np.float32],
    hot: NDArray[np.uint8],
    review_ns: int,
) -> tuple[NDArray[np.int64], NDArray[np.uint16], NDArray[np.uint16], NDArray[np.uint8], int, int]:
    """The events kept, the time of the next review, and the hot pixels (-1 with no review)."""
    kept_t, kept_x = np.empty_like(t_ns), np.empty_like(x)
    kept_y, kept_on = np.empty_like(y), np.empty_like(on)
    kept, hot_pixels = 0, -1
    for i in range(len(t_ns)):
        time, column, row, polarity = t_ns[i], x[i], y[i], on[i]
        if time >= review_ns or time + _REVIEW_NS < review_ns:  # The latter: time started again.
            hot_pixels = _review(counts, hot)
            review_ns = time + _REVIEW_NS
        j, k = np.uint32(row + 1), np.uint32(column + 1)
        counts[j, k, 0] += np.float32(2 * np.int32(polarity) - 1)
        counts[j, k, 1] += np.float32(1)
        slot = np.uint64(kept)
        kept_t[slot], kept_x[slot], kept_y[slot], kept_on[slot] = time, column, row, polarity
        kept += 1 - np.int64(hot[j, k])
    return kept_t[:kept], kept_x[:kept], kept_y[:kept], kept_on[:kept], review_ns, hot_pixels
