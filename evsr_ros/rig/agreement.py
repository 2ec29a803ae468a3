"""How well events explain the change between two frames, as a function of their time offset."""

from __future__ import annotations

import cv2
import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.models.interface import Contrast

_BLACK = 0.02
"""Added before the logarithm, as the sensor's dark current is."""
_SATURATED = 0.98
_HOT_FACTOR = 10


def log_brightness(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """(height, width) from a grey or RGB picture. NaN where it is saturated or NaN."""
    luma = grey(image)
    return np.log(np.where(luma < _SATURATED, luma + np.float32(_BLACK), np.float32(np.nan)))


def importance(
    log_before: NDArray[np.float32], log_after: NDArray[np.float32]
) -> NDArray[np.float32]:
    """How much a pixel's change of log brightness counts: the root of its brightness.

    Dark pixels would otherwise decide, and they are noisy in frames and slow in event sensors.
    """
    return np.exp(np.minimum(log_before, log_after) / 2)


def grey(image: NDArray[np.float32]) -> NDArray[np.float32]:
    if image.shape[2:] != (3,):
        return image.reshape(image.shape[:2])
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))


@njit(cache=True, nogil=True)
def crossings(cell: NDArray[np.int32], on: NDArray[np.uint8], cells: int) -> NDArray[np.float32]:
    """Signed weights for time-ordered events, whose running sum does not lag the brightness.

    A plain sum lags: after a turn, a pixel passes the level of its last event again in silence.
    Leaving out that last event too makes the crossings the same whichever way time runs. A
    pixel's final event may or may not be such a one, and counts half.
    """
    weight = np.empty(len(cell), np.float32)
    following = np.zeros(cells, np.float32)
    for i in range(len(cell) - 1, -1, -1):
        sign = np.float32(1.0 if on[i] else -1.0)
        weight[i] = (sign + following[cell[i]]) / 2
        following[cell[i]] = sign
    return weight


def threshold_evidence(
    change: NDArray[np.float32], crossed: NDArray[np.float32], count: NDArray[np.float32]
) -> NDArray[np.float64]:
    """(2, 3) sums for `thresholds`, from each pixel's change, crossings and number of events.

    Events are the noisy side, so both equations are projected on the frames. Least squares would
    be biased by that noise.
    """
    by_frames = np.stack([change - change.mean(), np.abs(change) - np.abs(change).mean()])
    terms = np.stack([(count + crossed) / 2, (crossed - count) / 2, change])
    return np.asarray(by_frames @ terms.T, np.float64)


def thresholds(evidence: NDArray[np.float64]) -> Contrast | None:
    """The ON and OFF thresholds for which events add up to the change, if they are plausible."""
    on, off = np.linalg.lstsq(evidence[:, :2], evidence[:, 2], rcond=None)[0].tolist()
    return (
        Contrast(on, off)
        if min(on, off) > 0.01 and max(on, off) < min(4 * min(on, off), 5)
        else None
    )


def skew(contrast: Contrast | None) -> float:
    """What to add to each weight of `crossings` where the two thresholds differ.

    Without it, one edge of a moving object outweighs the other, which looks like a time offset.
    """
    return (contrast.on - contrast.off) / (contrast.on + contrast.off) if contrast else 0.0


def hot_cells(counts: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Which pixels fired far more often than the others that fired at all."""
    return np.asarray(counts > _HOT_FACTOR * (1 + counts.sum() / max(np.count_nonzero(counts), 1)))


@njit(cache=True, nogil=True)
def explained(
    t_ns: NDArray[np.int64],
    cell: NDArray[np.int32],
    weight: NDArray[np.float32],
    change: NDArray[np.float32],
    start_ns: int,
    end_ns: int,
    lags_ns: NDArray[np.int64],
) -> NDArray[np.float64]:
    """For each rising lag: the share of the variance of `change` that events explain.

    The events are those from `start_ns + lag` to `end_ns + lag`, summed in each cell. Cells
    whose change is NaN do not count. The window slides, so each event is touched twice in all.
    """
    known, sum_c, sum_cc = 0, 0.0, 0.0
    for value in change:
        if not np.isnan(value):
            known, sum_c, sum_cc = known + 1, sum_c + value, sum_cc + value * value
    shares = np.zeros(len(lags_ns))
    if known == 0:
        return shares
    variance_c = sum_cc - sum_c * sum_c / known
    sums = np.zeros(len(change), np.float32)
    sum_e, sum_ee, sum_ec = 0.0, 0.0, 0.0
    cursors = np.full(2, np.searchsorted(t_ns, start_ns + lags_ns[0], side="right"))
    for step, lag_ns in enumerate(lags_ns):
        for side, (edge_ns, sign) in enumerate(((end_ns, 1.0), (start_ns, -1.0))):
            i = cursors[side]
            while i < len(t_ns) and t_ns[i] <= edge_ns + lag_ns:
                value, amount = change[cell[i]], sign * weight[i]
                if not np.isnan(value):
                    sum_e += amount
                    sum_ee += amount * (2 * sums[cell[i]] + amount)
                    sum_ec += amount * value
                    sums[cell[i]] += amount
                i += 1
            cursors[side] = i
        covariance = sum_ec - sum_e * sum_c / known
        spread = (sum_ee - sum_e * sum_e / known) * variance_c
        if covariance > 0 and spread > 1e-6:
            shares[step] = min(covariance * covariance / spread, 1.0)
    return shares


def peak(lags_ns: NDArray[np.int64], score: NDArray[np.float64], depth: float) -> int:
    """The centre of the highest hill of a score, down to `depth` below its top."""
    top = int(score.argmax())
    height = score - (score[top] - depth)
    valleys = np.flatnonzero(np.concatenate([[True], height <= 0, [True]])) - 1
    hill = slice(valleys[valleys < top][-1] + 1, valleys[valleys > top][0])
    return round(float(np.average(lags_ns[hill], weights=height[hill])))
