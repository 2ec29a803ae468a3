"""From pairs of frames and their events to a calibration that can be trusted, or a refusal."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.models.interface import Contrast
from evsr_ros.rig.calibrate.alignment import Alignment, Grid, magnification
from evsr_ros.rig.calibrate.features import guesses
from evsr_ros.rig.calibrate.pairs import Pair
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import Camera, inside, label, pixel_centres, resizing

STAGES = 4
_LAG_STEP_NS = 20_000_000
_GUESSES = 3
_COARSE_SIDE, _FINER_SIDES = 80, (200, 640)
_MAGNIFICATIONS = 0.1, 10
_LEAST_CORRELATION = 0.3
_LEAST_SUPPORT = 0.5
"""A homography that rests on less of the view is a guess for the rest."""
_WORST_ERROR = 1.5
"""In pixels of the coarser camera. A calibration that is less certain would do harm."""
_ADVICE = "turn and tilt the rig in front of a distant scene with texture all over the view"


def find_rig(
    pairs: Sequence[Pair],
    max_offset_ns: int,
    event_camera: Camera | None = None,
    frame_camera: Camera | None = None,
    advance: Callable[[], None] = lambda: None,
) -> Alignment:
    """Geometry, time offset and thresholds. `advance` is called after each of the `STAGES`."""
    event_camera = _checked(event_camera, Camera.of_size(pairs[0].event_size), "event")
    frame_camera = _checked(frame_camera, Camera.of_size(pairs[0].frame_size), "frame")
    same_view = Calibration(
        event_camera=event_camera,
        frame_camera=frame_camera,
        homography=tuple(resizing(event_camera.size, frame_camera.size).flat),
    )
    starts = _starts(pairs, same_view, max_offset_ns)
    advance()
    tries = (Grid(pairs, rig, _COARSE_SIDE).align(rig, 20) for rig in starts)
    fit = max(filter(_is_sane, tries), key=lambda each: each.correlation, default=None)
    advance()
    for side in _FINER_SIDES:
        if fit is not None and _is_sane(fit):
            fit = Grid(pairs, fit.rig, side).align(fit.rig, 12)
        advance()
    if event_camera == frame_camera:
        fit = _one_sensor(pairs, starts[0], fit) or fit
    fit = _trusted(fit, max_offset_ns)
    grid = Grid(pairs, fit.rig, _FINER_SIDES[-1])
    timed = grid.align(fit.rig, 8, time_only=True)
    # The two ways of counting events differ where contrast is low, and then both are in doubt.
    error_ms = math.hypot(timed.error_ms, (timed.rig.time_offset_ms - fit.rig.time_offset_ms) / 2)
    advance()
    return replace(fit, rig=_rounded(timed.rig, grid.contrast(timed.rig)), error_ms=error_ms)


def lags_within(max_offset_ns: int, step_ns: int = _LAG_STEP_NS) -> list[int]:
    steps = round(max_offset_ns / step_ns)
    return [step * step_ns for step in range(-steps, steps + 1)]


def at_lag(rig: Calibration, lag_ns: int) -> Calibration:
    return rig.model_copy(update={"time_offset_ms": -lag_ns / 1e6})


def _rounded(rig: Calibration, contrast: Contrast | None) -> Calibration:
    """For people to read."""
    matrix = rig.matrix / np.abs(rig.matrix[2]).max()
    numbers = {
        "homography": [float(f"{value:.7g}") for value in matrix.flat],
        "time_offset_ms": round(rig.time_offset_ms, 2),
        "contrast_on": contrast and round(contrast.on, 3),
        "contrast_off": contrast and round(contrast.off, 3),
    }
    return Calibration.model_validate(rig.model_dump() | numbers)


def _checked(given: Camera | None, found: Camera, which: str) -> Camera:
    if given is not None and given.size != found.size:
        raise InputError(
            f"the {which} camera's lens file is for {label(given.size)}, "
            f"but the recording has {label(found.size)}"
        )
    return given or found


def _starts(pairs: Sequence[Pair], same_view: Calibration, max_offset_ns: int) -> list[Calibration]:
    """The same view at its best lag, which needs no features, and then the best guesses."""
    lags_ns = lags_within(max_offset_ns)
    grid = Grid(pairs, same_view, _COARSE_SIDE)
    starts = [max((at_lag(same_view, lag_ns) for lag_ns in lags_ns), key=grid.correlation)]
    for guess in guesses(pairs, lags_ns, same_view.event_camera, same_view.frame_camera):
        rig = same_view.model_copy(update={"homography": tuple(guess.homography.flat)})
        if len(starts) <= _GUESSES and _MAGNIFICATIONS[0] < magnification(rig) < _MAGNIFICATIONS[1]:
            starts.append(at_lag(rig, guess.lag_ns))
    return starts


def _is_sane(fit: Alignment) -> bool:
    return _MAGNIFICATIONS[0] < magnification(fit.rig) < _MAGNIFICATIONS[1]


def _one_sensor(
    pairs: Sequence[Pair], same_view: Calibration, free: Alignment | None
) -> Alignment | None:
    """Events and frames from the same pixels, as on a DAVIS, unless the recording rules that out.

    That needs no resampling, and is exact even where nothing moved.
    """
    grid = Grid(pairs, same_view, _FINER_SIDES[-1])
    fixed = grid.align(same_view, 20, time_only=True)
    fixed = replace(fixed, correlation=grid.correlation(fixed.rig), support=1.0)
    if free is None or free.correlation <= fixed.correlation:
        return fixed
    centres = pixel_centres(same_view.event_camera.size)
    places = free.rig.to_frame(centres)
    apart_px = np.hypot(*(places - centres)[inside(places, same_view.frame_camera.size)].T)
    differs = free.support >= _LEAST_SUPPORT and apart_px.max(initial=0) > 0.3 + 3 * free.error_px
    return None if differs or free.correlation > 1.05 * fixed.correlation else fixed


def _trusted(fit: Alignment | None, max_offset_ns: int) -> Alignment:
    if fit is None or not _is_sane(fit) or fit.correlation < _LEAST_CORRELATION:
        raise InputError(
            f"events and frames match in no alignment within {max_offset_ns / 1e6:g} ms of their "
            f"stamps: check the topics and --max-offset-ms, and {_ADVICE}"
        )
    if fit.support < _LEAST_SUPPORT:
        raise InputError(
            f"events and frames match in only {fit.support:.0%} of the view: {_ADVICE}"
        )
    if fit.error_px > _WORST_ERROR * max(magnification(fit.rig), 1):
        raise InputError(
            f"this recording leaves the alignment uncertain by {fit.error_px:.1f} px: {_ADVICE}"
        )
    return fit
