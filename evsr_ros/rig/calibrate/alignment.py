"""The homography and time offset at which events best correlate with the change between frames.

Both are fitted together by Gauss-Newton steps: while a scene moves steadily, a lag looks just like
a shift, and fitting them in turn would crawl.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.models.interface import Contrast
from evsr_ros.rig.agreement import skew, threshold_evidence, thresholds
from evsr_ros.rig.calibrate.pairs import Pair, Picture
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Points, Size, inside, pixel_centres, resizing, transform

Array = NDArray[np.float64]

_LAG_STEP = 0.05
"""Of the time between two frames: half the span over which the slope in time is measured."""
_BLUR = 0.8
_LEAST_PIXELS = 50
_SETTLED = 0.01
"""A step of fewer working pixels than this ends the fit."""
_LAG = 8
"""The unknowns are the eight of a homography, and then the lag in milliseconds."""


@dataclass(frozen=True)
class Alignment:
    rig: Calibration
    correlation: float
    """From 0 to 1, the mean over the pairs."""
    error_px: float
    """The standard error of the worst placed part of the shared view, in frame pixels."""
    error_ms: float


class _Terms(NamedTuple):
    """One pair's part in the fit."""

    correlation: float
    normal: Array
    slope: Array
    evidence: Array
    """Of the thresholds."""


_NOTHING = _Terms(0.0, np.zeros((_LAG + 1, _LAG + 1)), np.zeros(_LAG + 1), np.zeros((2, 3)))


class Grid:
    """The pairs at one working resolution, on the event sensor's view."""

    def __init__(self, pairs: Sequence[Pair], rig: Calibration, side: int) -> None:
        """`side` limits the longer side. The grid is no finer than either camera."""
        height, width = event_size = rig.event_camera.size
        frame_size, zoom = rig.frame_camera.size, magnification(rig)
        shrink = min(side / max(event_size), zoom, 1)
        self._pairs, self._size = pairs, _scaled(event_size, shrink)
        self._pixel = zoom / shrink
        """A working pixel, in frame pixels."""
        self._points = transform(resizing(self._size, event_size), pixel_centres(self._size))
        small = _scaled(frame_size, min(1.5 / self._pixel, 1))
        self._to_small = resizing(frame_size, small)
        self._changes = [_shrunk(pair.change(), small) for pair in pairs]

        half = max(event_size) / 2
        self._to_unit = np.array([[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, half]]) / half
        x, y = transform(self._to_unit, rig.event_camera.undistort(self._points)).T
        one, zero = np.ones_like(x), np.zeros_like(x)
        moves = [(x, y, one, zero, zero, zero, -x * x, -x * y)]
        moves += [(zero, zero, zero, x, y, one, -x * y, -y * y)]
        self._moves = np.array(moves, np.float32) * np.float32(half * shrink)
        """(2, 8, pixels): how far each unknown moves each working pixel, across and down."""

    def correlation(self, rig: Calibration) -> float:
        return float(np.mean([terms.correlation for terms in self._linearise(rig)]))

    def contrast(self, rig: Calibration) -> Contrast | None:
        """The sensor's thresholds. Those that `align` leaves have only their ratio right."""
        lag_ns, evidence = -rig.time_offset_ns, np.zeros((2, 3))
        for pair, change in self._changes_at(rig):
            layers = change, pair.levels(lag_ns), pair.count(lag_ns)
            evidence += threshold_evidence(*self._smoothed(np.isfinite(change), *layers))
        return thresholds(evidence)

    def align(self, rig: Calibration, steps: int, *, time_only: bool = False) -> Alignment:
        """Climb from `rig` to the nearest optimum. The errors come from leaving out each pair."""
        free = [_LAG] if time_only else list(range(_LAG + 1))
        for _ in range(steps):
            columns = zip(*self._linearise(rig), strict=True)
            correlations, normals, slopes, evidence = map(np.array, columns)
            normal, slope = normals.sum(0), slopes.sum(0)
            step = _solve(normal, slope, free)
            seen = inside(rig.to_frame(self._points), rig.frame_camera.size)
            moves = self._moves[..., seen][..., :: seen.sum() // 1000 + 1]
            moved = np.hypot(*(step[:_LAG] @ moves)).max(initial=0)
            # The slopes hold for a pixel or two, and for part of an interval.
            step /= max(moved / 3, abs(step[_LAG]) / 10, 1)
            old_skew = skew(rig.contrast)
            rig = self._advanced(rig, step, thresholds(evidence.sum(0)))
            if max(moved, abs(step[_LAG]) / 2, abs(skew(rig.contrast) - old_skew)) < _SETTLED:
                break
        others = zip(normal - normals, slope - slopes, strict=True)
        without = np.array([_solve(*terms, free) for terms in others])
        spread = (without - without.mean(0)) * np.sqrt((len(without) - 1) / len(without))
        error = np.sqrt(np.square(spread[:, :_LAG] @ moves).sum((0, 1)).max(initial=0))
        error_ms = float(np.linalg.norm(spread[:, _LAG]))
        return Alignment(rig, float(correlations.mean()), float(error * self._pixel), error_ms)

    def _advanced(self, rig: Calibration, step: Array, contrast: Contrast | None) -> Calibration:
        nudge = np.eye(3) + np.append(step[:_LAG], 0).reshape(3, 3)
        matrix = rig.matrix @ np.linalg.inv(self._to_unit) @ nudge @ self._to_unit
        update = {
            "homography": tuple(matrix.ravel().tolist()) if step[:_LAG].any() else rig.homography,
            "time_offset_ms": rig.time_offset_ms - float(step[_LAG]),
            "contrast_on": contrast and contrast.on,
            "contrast_off": contrast and contrast.off,
        }
        return rig.model_copy(update=update)

    def _changes_at(self, rig: Calibration) -> Iterator[tuple[Pair, Picture]]:
        places = transform(self._to_small, rig.to_frame(self._points))
        for pair, change in zip(self._pairs, self._changes, strict=True):
            yield pair, resample(change, places, self._size)

    def _smoothed(self, known: NDArray[np.bool_], *pictures: Picture) -> Iterator[Picture]:
        """Flat and at the grid's size. Without the mean, a change of exposure drops out."""
        for picture in pictures:
            small = _shrunk(picture, self._size)
            centred = np.where(known, small - small[known].sum() / max(int(known.sum()), 1), 0)
            yield np.asarray(cv2.GaussianBlur(centred, (5, 5), _BLUR)).ravel()

    def _linearise(self, rig: Calibration) -> list[_Terms]:
        lag_ns, bias = -rig.time_offset_ns, skew(rig.contrast)
        return [self._terms(pair, change, lag_ns, bias) for pair, change in self._changes_at(rig)]

    def _terms(self, pair: Pair, change: Picture, lag_ns: int, bias: float) -> _Terms:
        down, across = np.gradient(change)
        known = np.isfinite(change + down + across)
        if known.sum() < _LEAST_PIXELS:
            return _NOTHING
        step_ns = round(_LAG_STEP * (pair.end_ns - pair.start_ns))
        early, late = (pair.crossed(lag_ns + ns, bias) for ns in (-step_ns, step_ns))
        change, across, down, early, late, count = self._smoothed(
            known, change, across, down, early, late, pair.count(lag_ns)
        )
        norms = [float(np.linalg.norm(layer)) for layer in (change, early, late)]
        if min(norms) < 1e-3:
            return _NOTHING
        evidence = threshold_evidence(change, (early + late) / 2 - bias * count, count)
        change, early, late = change / norms[0], early / norms[1], late / norms[2]
        events = (early + late) / 2
        gain = max(float(change @ events), 0.0)
        by_place = (across * self._moves[0] + down * self._moves[1]) * (gain / norms[0])
        by_lag = (early - late) * (1e6 / (2 * step_ns))
        jacobian = np.vstack([by_place, by_lag])
        jacobian -= np.outer(jacobian @ change, change)
        weight = np.float64(gain**2 / (1.1 - gain**2))
        normal = (jacobian @ jacobian.T).astype(np.float64)
        slope = (jacobian @ (events - gain * change)).astype(np.float64)
        correlation = gain / float(np.linalg.norm(events))
        return _Terms(correlation, weight * normal, weight * slope, weight * evidence)


def magnification(rig: Calibration) -> float:
    """Frame pixels to one event pixel, at the middle of the sensor."""
    height, width = rig.event_camera.size
    depth = rig.matrix[2] @ (width / 2, height / 2, 1)
    return float(np.sqrt(abs(np.linalg.det(rig.matrix) / depth**3)))


def resample(picture: Picture, places: Points, size: Size) -> Picture:
    """A picture of `size` whose pixels come from these places; NaN from outside."""
    x, y = np.nan_to_num(places, nan=-9).clip(-9, 3e4).T.astype(np.float32, "C").reshape(2, *size)
    outside = cv2.BORDER_CONSTANT, (np.nan,)
    return np.asarray(cv2.remap(picture, x, y, cv2.INTER_LINEAR, None, *outside))


def _solve(normal: Array, slope: Array, free: list[int]) -> Array:
    step, normal = np.zeros(len(slope)), normal[np.ix_(free, free)]
    step[free] = np.linalg.solve(normal + np.diag(1e-7 * normal.diagonal() + 1e-12), slope[free])
    return step


def _scaled(size: Size, factor: float) -> Size:
    return max(round(size[0] * factor), 2), max(round(size[1] * factor), 2)


def _shrunk(picture: Picture, size: Size) -> Picture:
    return np.asarray(cv2.resize(picture, size[::-1], interpolation=cv2.INTER_AREA))
