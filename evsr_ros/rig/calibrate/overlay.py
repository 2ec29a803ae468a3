"""A picture by which a person can check a calibration."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evsr_ros.models.interface import Contrast
from evsr_ros.rig.calibrate.alignment import Grid, resample
from evsr_ros.rig.calibrate.pairs import Pair
from evsr_ros.rig.calibrate.search import at_lag, lags_within
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.lens import inside, pixel_centres

_CURVE_SIDE = 120
_CURVE_STEPS = 30
_FULL = 2.5
"""Thresholds crossed, at full brightness."""
_LEGEND = "frames magenta, events green, both white"


def draw_overlay(pairs: Sequence[Pair], rig: Calibration, max_offset_ns: int, path: Path) -> None:
    """The liveliest pair before and after alignment, and the agreement against the offset."""
    pair = max(pairs, key=lambda pair: float(np.nanstd(pair.change())))
    height, width = pair.frame_size
    figure = Figure((13, 1 + 13 * min(height / width, 1)), layout="constrained")
    (view, curve), (before, after) = figure.subplots(2, 2)
    _draw_view(view, pair, rig)
    _draw_curve(curve, pairs, rig, max_offset_ns)
    unaligned = Calibration.scaled(pair.event_size, pair.frame_size)
    change, contrast = pair.change(), rig.contrast or Contrast()
    frames = (change - np.nanmedian(change)) * 2 / (contrast.on + contrast.off)
    for axes, each, title in ((before, unaligned, "Before"), (after, rig, "After")):
        places = each.to_sensor(pixel_centres(pair.frame_size))
        events = resample(pair.levels(-each.time_offset_ns), places, pair.frame_size)
        axes.imshow((np.abs(np.nan_to_num(np.dstack([frames, events, frames]))) / _FULL).clip(0, 1))
        axes.set_title(f"{title}: what changed ({_LEGEND})")
    figure.savefig(path, dpi=110)


def _draw_view(axes: Axes, pair: Pair, rig: Calibration) -> None:
    size = pair.frame_size
    seen = inside(rig.to_sensor(pixel_centres(size)), pair.event_size).reshape(size)
    axes.imshow(pair.after * np.where(seen, 1, 0.35), cmap="gray", vmin=0, vmax=1)
    axes.set_title(f"The event camera sees {seen.mean():.0%} of the frame (the rest is dimmed)")


def _draw_curve(axes: Axes, pairs: Sequence[Pair], rig: Calibration, max_offset_ns: int) -> None:
    grid = Grid(pairs, rig, _CURVE_SIDE)
    lags_ns = sorted(
        [*lags_within(max_offset_ns, max_offset_ns // _CURVE_STEPS), -rig.time_offset_ns]
    )
    axes.plot(np.divide(lags_ns, -1e6), [grid.correlation(at_lag(rig, lag)) for lag in lags_ns])
    axes.axvline(rig.time_offset_ms, color="black", linestyle=":")
    axes.set(xlabel="time_offset_ms", ylabel="correlation of events and frames", ylim=(0, 1))
    axes.set_title(f"There should be one clear peak, at {rig.time_offset_ms:g} ms")
