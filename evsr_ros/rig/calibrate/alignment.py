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
from evsr_ros.rig.agreement import importance, log_brightness, skew, threshold_evidence, thresholds
from evsr_ros.rig.calibrate.pairs import Pair, Picture
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Points, Size, inside, pixel_centres, resizing, transform

Array = NDArray[np.float64]

_LAG_STEP = 0.05
"""Of the time between two frames: half the span over which the slope in time is measured."""
_BLUR = 0.8
_TILES = 4
_TILE_CORRELATION = 0.3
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
    support: float
    """The share of the common view in which events follow the frames."""
    error_px: float
    """The standard error of the worst placed part of the shared view, in frame pixels."""
    error_ms: float


class _Terms(NamedTuple):
    """One pair's part in the fit."""

    correlation: float
    equations: Array
    """The normal equations of each tile."""
    products: Array
    """For each tile, the 2x2 products of change and events."""
    evidence: Array
    """Of the thresholds."""


_NOTHING = _Terms(
    0.0, np.zeros((_TILES**2, _LAG + 1, _LAG + 2)), np.zeros((_TILES**2, 2, 2)), np.zeros((2, 3))
)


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
        tile_of = (pixel_centres(self._size) * _TILES // self._size[::-1]) @ (1, _TILES)
        self._tiles = [np.flatnonzero(tile_of == tile) for tile in range(_TILES**2)]
        small = _scaled(frame_size, min(1.5 / self._pixel, 1))
        self._to_small = resizing(frame_size, small)
        self._changes = [_change(pair, zoom, small) for pair in pairs]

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
        for pair, change, weight in self._changes_at(rig):
            layers = change, pair.levels(lag_ns), pair.count(lag_ns)
            evidence += threshold_evidence(*self._smoothed(np.nan_to_num(weight), *layers))
        return thresholds(evidence)

    def align(self, rig: Calibration, steps: int, *, time_only: bool = False) -> Alignment:
        """Climb from `rig` to the nearest optimum."""
        free = [_LAG] if time_only else list(range(_LAG + 1))
        for _ in range(steps):
            columns = zip(*self._linearise(rig, sure=time_only), strict=True)
            correlations, equations, products, evidence = map(np.array, columns)
            step = _solve(equations.sum((0, 1)), free)
            seen = inside(rig.to_frame(self._points), rig.frame_camera.size)
            moves = self._moves[..., seen][..., :: seen.sum() // 1000 + 1]
            moved = np.hypot(*(step[:_LAG] @ moves)).max(initial=0)
            # The slopes hold for a pixel or two, and for part of an interval.
            step /= max(moved / 3, abs(step[_LAG]) / 10, 1)
            old_skew = skew(rig.contrast)
            rig = self._advanced(rig, step, thresholds(evidence.sum(0)))
            if max(moved, abs(step[_LAG]) / 2, abs(skew(rig.contrast) - old_skew)) < _SETTLED:
                break
        # Noise differs from pair to pair. Parallax and distortion differ from tile to tile.
        spreads = [_jackknife(equations.sum(axis), free) for axis in (0, 1)]
        error = max(np.square(s[:, :_LAG] @ moves).sum((0, 1)).max(initial=0) for s in spreads)
        error_ms = max(float(np.linalg.norm(spread[:, _LAG])) for spread in spreads)
        (frames, both), (_, events) = products.sum(0).transpose(1, 2, 0)
        areas = np.array([seen[pixels].sum() for pixels in self._tiles])
        support = areas[both > _TILE_CORRELATION * np.sqrt(frames * events)].sum() / max(
            seen.sum(), 1
        )
        error_px = float(error**0.5 * self._pixel)
        return Alignment(rig, float(correlations.mean()), float(support), error_px, error_ms)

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

    def _changes_at(self, rig: Calibration) -> Iterator[tuple[Pair, Picture, Picture]]:
        """Each pair with the change and the importance of the grid's pixels."""
        places = transform(self._to_small, rig.to_frame(self._points))
        for pair, both in zip(self._pairs, self._changes, strict=True):
            change, weight = resample(both, places, self._size).transpose(2, 0, 1).copy()
            yield pair, change, weight

    def _smoothed(self, weight: Picture, *pictures: Picture) -> Iterator[Picture]:
        """Weighted, flat and at the grid's size. Without the mean, exposure changes drop out."""
        known, total = weight > 0, max(float(weight.sum()), 1e-6)
        for picture in pictures:
            weighted = np.where(known, _shrunk(picture, self._size) * weight, np.float32(0))
            centred = weighted - weight * (float(weighted.sum()) / total)
            yield np.asarray(cv2.GaussianBlur(centred, (5, 5), _BLUR)).ravel()

    def _linearise(self, rig: Calibration, *, sure: bool = False) -> list[_Terms]:
        return [self._terms(*each, rig, sure) for each in self._changes_at(rig)]

    def _terms(
        self, pair: Pair, change: Picture, weight: Picture, rig: Calibration, sure: bool
    ) -> _Terms:
        down, across = map(np.asarray, np.gradient(change))
        known = np.isfinite(change + down + across)
        if known.sum() < _LEAST_PIXELS:
            return _NOTHING
        lag_ns, bias = -rig.time_offset_ns, skew(rig.contrast)
        step_ns = round(_LAG_STEP * (pair.end_ns - pair.start_ns))
        early, late = (pair.crossed(lag_ns + ns, bias, sure=sure) for ns in (-step_ns, step_ns))
        change, across, down, early, late, count = self._smoothed(
            np.where(known, weight, np.float32(0)),
            change,
            across,
            down,
            early,
            late,
            pair.count(lag_ns),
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
        rows = np.vstack([by_place, by_lag, events])
        rows -= np.outer(rows @ change, change)  # The gain is fitted too.
        tiles = (rows.take(pixels, 1) for pixels in self._tiles)
        equations = np.array([tile[:-1] @ tile.T for tile in tiles], np.float64)
        both = np.stack([change, events])
        products = np.array([(tile := both.take(pixels, 1)) @ tile.T for pixels in self._tiles])
        trust = gain**2 / (1.1 - gain**2)
        correlation = gain / float(np.linalg.norm(events))
        return _Terms(correlation, trust * equations, products, trust * evidence)


def magnification(rig: Calibration) -> float:
    """Frame pixels to one event pixel, at the middle of the sensor."""
    height, width = rig.event_camera.size
    depth = rig.matrix[2] @ (width / 2, height / 2, 1)
    return float(np.sqrt(abs(np.linalg.det(rig.matrix) / depth**3)))


def resample(picture: Picture, places: Points, size: Size) -> Picture:
    """A picture of `size` whose pixels come from these places; NaN from outside."""
    x, y = np.nan_to_num(places, nan=-9).clip(-9, 3e4).T.astype(np.float32, "C").reshape(2, *size)
    outside = cv2.BORDER_CONSTANT, (np.nan, np.nan)
    return np.asarray(cv2.remap(picture, x, y, cv2.INTER_LINEAR, None, *outside))


def _change(pair: Pair, zoom: float, size: Size) -> Picture:
    """(*size, 2): the change of log brightness, and its importance."""
    frames = [pair.before, pair.after]
    if zoom > 1.1:  # An event pixel takes the logarithm after it has gathered its light.
        sigma = np.sqrt((zoom**2 - 1) / 12)
        frames = [np.asarray(cv2.GaussianBlur(frame, (0, 0), sigma)) for frame in frames]
    before, after = map(log_brightness, frames)
    return _shrunk(np.dstack([after - before, importance(before, after)]), size)


def _solve(equations: Array, free: list[int]) -> Array:
    """The step, from normal equations whose last column is their right-hand side."""
    step, normal = np.zeros(len(equations)), equations[np.ix_(free, free)]
    damping = np.diag(1e-7 * normal.diagonal() + 1e-12)
    step[free] = np.linalg.solve(normal + damping, equations[free, -1])
    return step


def _jackknife(parts: Array, free: list[int]) -> Array:
    """How the step changes without each part, scaled so that the squares sum to its variance."""
    steps = np.array([_solve(rest, free) for rest in parts.sum(0) - parts])
    return np.asarray((steps - steps.mean(0)) * np.sqrt(1 - 1 / len(parts)))


def _scaled(size: Size, factor: float) -> Size:
    return max(round(size[0] * factor), 2), max(round(size[1] * factor), 2)


def _shrunk(picture: Picture, size: Size) -> Picture:
    return np.asarray(cv2.resize(picture, size[::-1], interpolation=cv2.INTER_AREA))
