"""The loops behind `models.realtime.pixels_cpu`. They check no bounds: call them through it.

Every constant is float32 and every index unsigned, or the loops would not vectorise.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import prange
from numpy import float32 as f32
from numpy import uint32 as u32
from numpy.typing import NDArray

from evsr_ros.kernels.jit import parallel, serial

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

MARGIN = 5
"""How far a source's border is repeated, so that `warp` need not clamp each tap."""
_0, _1, _2, _4, _HALF = f32(0), f32(1), f32(2), f32(4), f32(0.5)


@serial
def clamp(x: Any, low: Any, high: Any) -> Any:
    return min(max(x, low), high)


@serial
def _squash(x: f32) -> f32:
    return x / np.sqrt(x * x + _1)


@serial
def _exp(x: f32) -> f32:
    """Within 1e-5 from -4 to 4. The library's does not vectorise."""
    x = x * f32(1 / 16)
    y = _1 + x * (_1 + x * (_HALF + x * (f32(1 / 6) + x * (f32(1 / 24) + x * f32(1 / 120)))))
    y = (y * y) * (y * y)
    return (y * y) * (y * y)


@serial
def cubic(t: f32) -> tuple[f32, f32, f32, f32]:
    """The weights of the pixels at -1, 0, 1 and 2 for a place `t` from 0 to 1, as torch's."""
    a, s = f32(-0.75), _1 - t
    near = ((a + _2) * t - (a + f32(3))) * t * t + _1
    far = ((a + _2) * s - (a + f32(3))) * s * s + _1
    return a * t * s * s, near, far, a * s * t * t


@serial
def count(planes: Floats, index: Indices, weight: Floats) -> None:
    signs = weight.view(np.uint32)  # A comparison would compile to a branch, mostly mispredicted.
    for i in range(len(index)):
        planes[signs[i] >> 31, u32(index[i])] += abs(weight[i])


@serial
def spread(
    planes: Floats, time: NDArray[np.int64], index: Indices, weight: Floats, start: int, step: f32
) -> None:
    """The events are in time order, so each plane has a run of its own."""
    rate = _1 / step
    for number in range(len(planes)):
        plane, centre = planes[number], start + round(number * np.float64(step))
        first, stop = np.searchsorted(time, np.array([centre - int(step), centre + int(step) + 1]))
        for i in range(u32(first), u32(stop)):
            plane[u32(index[i])] += weight[i] * (_1 - abs(f32(time[i] - centre)) * rate)


@parallel
def describe(
    ends: Floats,
    seen: Floats,
    on: f32,
    off: f32,
    share: f32,
    future: f32,
    constants: Floats,
    description: Floats,
    carried: Floats,
) -> None:
    """`future` is 0 where events after the instant must not count, else 1."""
    dark, limit, clock = constants[0], constants[1], constants[2]
    double = on + off
    width = ends.shape[2]
    for y in prange(ends.shape[1]):
        # Each loop writes few rows: with more, the compiler gives up on vectorising it.
        rows = np.empty((8, width), np.float32)
        luma0, luma1, on0, off0 = ends[0, y], ends[1, y], seen[0, y], seen[1, y]
        on01, off01, base, gap = ends[2, y], ends[3, y], carried[0, y], carried[1, y]
        change, busy0, busy1 = rows[3], rows[4], rows[5]
        for x in range(width):
            change[x] = clamp(on0[x] * on - off0[x] * off, -limit, limit)
            busy0[x] = on0[x] + off0[x]
        for x in range(width):
            base[x] = clamp((luma0[x] + dark) * _exp(change[x]) - dark, _0, _1)
        for x in range(width):
            undone = ((off01[x] - off0[x]) * off - (on01[x] - on0[x]) * on) * future
            from1 = (luma1[x] + dark) * _exp(clamp(undone, -limit, limit)) - dark
            gap[x] = clamp(from1, _0, _1) - base[x]
        for x in range(width):
            busy1[x] = (on01[x] + off01[x] - busy0[x]) * future
        for x in range(width):
            base[x] += future * gap[x] * (busy0[x] + clock * share) / (busy0[x] + busy1[x] + clock)
        for x in range(width):
            rows[2, x] = (luma0[x] + share * (luma1[x] - luma0[x]) - base[x]) * _4
        for x in range(width):
            rows[0, x], rows[1, x] = base[x] * _4 - _2, gap[x] * _4
        for k in range(3, 6):
            row, gain = rows[k], _1 if k == 3 else double
            for x in range(width):
                row[x] = _squash(row[x] * gain)
        for k in range(2):
            row, window = rows[6 + k], seen[2 + k, y]
            for x in range(width):
                row[x] = _squash(window[x] * double * (base[x] + f32(0.1))) * _4
        out = description[y]
        for x in range(width):
            for k in range(8):
                out[u32(8 * x + k)] = rows[k, x]


@serial
def _cubic_pair(plane: Floats, at: Any, w: tuple[f32, f32, f32, f32]) -> tuple[f32, f32]:
    """Two neighbouring results of a row, whose taps start at `at`."""
    a, b, c = plane[u32(at)], plane[u32(at + 1)], plane[u32(at + 2)]
    d, e = plane[u32(at + 3)], plane[u32(at + 4)]
    return w[0] * a + w[1] * b + w[2] * c + w[3] * d, w[0] * b + w[1] * c + w[2] * d + w[3] * e


@serial
def _linear_pair(plane: Floats, at: Any, t: f32) -> tuple[f32, f32]:
    a, b, c = plane[u32(at)], plane[u32(at + 1)], plane[u32(at + 2)]
    return a + t * (b - a), b + t * (c - b)


@parallel
def warp(
    source: Floats, flow: Floats, first: int, base: Floats, moved: Floats, misfit: Floats, slot: int
) -> None:
    """Move a flat, padded source by channels `first` and `first + 1` of (H/2, W/2, 2S) `flow`."""
    height, width = base.shape
    pitch = width + 2 * MARGIN
    area = pitch * (height + 2 * MARGIN)
    for row in prange(height // 2):
        y = 2 * row
        for column in range(width // 2):
            x = 2 * column
            u = f32(x) + flow[row, column, u32(first)]
            v = f32(y) + flow[row, column, u32(first + 1)]
            left, top = np.floor(u), np.floor(v)
            u, v = u - left, v - top
            # Clamped as integers, so that not even a NaN can leave the source.
            at = (
                (clamp(int(top), -3, height) + MARGIN) * pitch
                + clamp(int(left), -3, width)
                + MARGIN
            )
            across, w = cubic(u), cubic(v)
            r0 = _cubic_pair(source, at - pitch - 1, across)
            r1 = _cubic_pair(source, at - 1, across)
            r2 = _cubic_pair(source, at + pitch - 1, across)
            r3 = _cubic_pair(source, at + 2 * pitch - 1, across)
            r4 = _cubic_pair(source, at + 3 * pitch - 1, across)
            for side in range(2):
                upper = w[0] * r0[side] + w[1] * r1[side] + w[2] * r2[side] + w[3] * r3[side]
                lower = w[0] * r1[side] + w[1] * r2[side] + w[2] * r3[side] + w[3] * r4[side]
                moved[0, y, x + side], moved[0, y + 1, x + side] = upper, lower
                misfit[row, column, u32(slot + side)] = (upper - base[y, x + side]) * _4
                misfit[row, column, u32(slot + 2 + side)] = (lower - base[y + 1, x + side]) * _4
            for channel in range(1, 3):
                r0 = _linear_pair(source, at + channel * area, u)
                r1 = _linear_pair(source, at + channel * area + pitch, u)
                r2 = _linear_pair(source, at + channel * area + 2 * pitch, u)
                for side in range(2):
                    moved[channel, y, x + side] = r0[side] + v * (r1[side] - r0[side])
                    moved[channel, y + 1, x + side] = r1[side] + v * (r2[side] - r1[side])


@parallel
def blend(
    controls: Floats,
    carried: Floats,
    first: Floats,
    last: Floats,
    share: f32,
    gain: f32,
    ycc: Floats,
) -> None:
    for row in prange(controls.shape[0]):
        for column in range(controls.shape[1]):
            mix = share + controls[row, column, 16]
            blue, red = gain * controls[row, column, 17], gain * controls[row, column, 18]
            for k in range(4):
                y, x = u32(2 * row + k // 2), u32(2 * column + k % 2)
                integrated = carried[0, y, x] + controls[row, column, k] * carried[1, y, x]
                side = share + controls[row, column, 4 + k]
                warped = first[0, y, x] + side * (last[0, y, x] - first[0, y, x])
                trust = _HALF + _HALF * _squash(controls[row, column, 8 + k] * _2)
                residual = gain * controls[row, column, 12 + k]
                ycc[0, y, x] = integrated + trust * (warped - integrated) + residual
                ycc[1, y, x] = first[1, y, x] + mix * (last[1, y, x] - first[1, y, x]) + blue
                ycc[2, y, x] = first[2, y, x] + mix * (last[2, y, x] - first[2, y, x]) + red
