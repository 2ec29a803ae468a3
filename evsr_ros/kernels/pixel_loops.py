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
from evsr_ros.kernels.vectors import loader, store

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

MARGIN = 5
"""How far a source's border is repeated, so that `warp` need not clamp each tap."""
RUN = 8
_0, _1, _2, _4, _HALF = f32(0), f32(1), f32(2), f32(4), f32(0.5)
_load = loader(RUN)


@serial
def _clamp(x: Any, low: Any, high: Any) -> Any:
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
            change[x] = _clamp(on0[x] * on - off0[x] * off, -limit, limit)
            busy0[x] = on0[x] + off0[x]
        for x in range(width):
            base[x] = _clamp((luma0[x] + dark) * _exp(change[x]) - dark, _0, _1)
        for x in range(width):
            undone = ((off01[x] - off0[x]) * off - (on01[x] - on0[x]) * on) * future
            from1 = (luma1[x] + dark) * _exp(_clamp(undone, -limit, limit)) - dark
            gap[x] = _clamp(from1, _0, _1) - base[x]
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
                (_clamp(int(top), -3, height) + MARGIN) * pitch
                + _clamp(int(left), -3, width)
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


@parallel
def widen(
    ycc: Floats, sharpness: f32, green: Floats, starts: Indices, weights: Floats, wide: Floats
) -> None:
    """Sharpen, turn into RGB levels from 0 to 255, and enlarge each row.

    `ycc` may be larger than the (C, H, W') `wide` needs; `starts[-1]` is the width in use.
    """
    channels, height, outputs = wide.shape
    width, last = starts[-1], height - 1
    for y in prange(height):
        above, below = u32(_clamp(np.int64(y) - 1, 0, last)), u32(_clamp(np.int64(y) + 1, 0, last))
        line = np.empty((3, width + 4), np.float32)
        for x in range(width):
            line[0, x + 2] = ycc[0, y, x]
        line[0, 1], line[0, width + 2] = line[0, 2], line[0, width + 1]
        for x in range(width):
            around = ycc[0, above, x] + ycc[0, below, x] + line[0, x + 1] + line[0, x + 3]
            line[1, x + 2] = line[0, x + 2] + sharpness * (_4 * line[0, x + 2] - around)
        for x in range(width):
            sharp, blue, red = line[1, x + 2], ycc[1, y, x], ycc[2, y, x]
            if channels == 1:
                blue = red = _0
            line[0, x + 2] = _clamp(sharp + red, _0, _1) * f32(255)
            line[1, x + 2] = _clamp(sharp + green[0] * blue + green[1] * red, _0, _1) * f32(255)
            line[2, x + 2] = _clamp(sharp + blue, _0, _1) * f32(255)
        for k in range(3):
            line[k, 0] = line[k, 1] = line[k, 2]
            line[k, width + 2] = line[k, width + 3] = line[k, width + 1]
        for x in range(outputs):
            at = starts[x]
            a, b, c, d = u32(at), u32(at + 1), u32(at + 2), u32(at + 3)
            wa, wb, wc, wd = weights[x, 0], weights[x, 1], weights[x, 2], weights[x, 3]
            wide[0, y, x] = wa * line[0, a] + wb * line[0, b] + wc * line[0, c] + wd * line[0, d]
            if channels == 3:
                wide[1, y, x] = (
                    wa * line[1, a] + wb * line[1, b] + wc * line[1, c] + wd * line[1, d]
                )
                wide[2, y, x] = (
                    wa * line[2, a] + wb * line[2, b] + wc * line[2, c] + wd * line[2, d]
                )


@serial
def _move_row(moved: Floats, detail: Floats, edges: Indices, moves: Indices, y: int) -> None:
    """Fill `moved`, which has `RUN` to spare, cell by cell. Cell c covers `edges[c:c + 2]`."""
    width = edges[-1]
    last = len(detail) // width - 1
    for cell in range(len(edges) - 1):
        start, stop = edges[cell], edges[u32(cell + 1)]
        row = _clamp(y + moves[1, cell], 0, last) * width
        at = start + moves[0, cell]
        if 0 <= at <= width - RUN and stop - start <= RUN:
            store(moved, start, _load(detail, row + at))
        else:
            for x in range(stop - start):
                moved[u32(start + x)] = detail[u32(row + _clamp(at + x, 0, width - 1))]


@serial
def _write_row(
    wide: Floats, start: int, weights: Floats, extra: Floats, out: NDArray[np.uint8]
) -> None:
    last = wide.shape[1] - 1
    taps = (
        u32(_clamp(start - 2, 0, last)),
        u32(_clamp(start - 1, 0, last)),
        u32(_clamp(start, 0, last)),
        u32(_clamp(start + 1, 0, last)),
    )
    wa, wb, wc, wd = weights[0], weights[1], weights[2], weights[3]
    channels, width = wide.shape[0], len(extra)
    levels = np.empty((channels, width), np.uint8)
    for c in range(channels):
        ra, rb, rc, rd = wide[c, taps[0]], wide[c, taps[1]], wide[c, taps[2]], wide[c, taps[3]]
        level = levels[c]
        for x in range(width):
            value = wa * ra[x] + wb * rb[x] + wc * rc[x] + wd * rd[x] + extra[x]
            level[x] = np.int32(_clamp(value, _0, f32(255)))
    red, green, blue = levels[0], levels[channels // 2], levels[channels - 1]
    if channels == 1:
        for x in range(width):
            out[x] = red[x]
    else:
        for x in range(width):
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = red[x], green[x], blue[x]


@parallel
def heighten(
    wide: Floats,
    starts: Indices,
    weights: Floats,
    bands: Indices,
    columns: Indices,
    detail0: Floats,
    detail1: Floats,
    detail2: Floats,
    details: int,
    flow: Floats,
    gates: Floats,
    zoom: Floats,
    out: NDArray[np.uint8],
) -> None:
    """Enlarge each column and add the moved details. `bands` and `columns` are cells' edges."""
    width, cells = columns[-1], len(columns) - 1
    for row in prange(len(bands) - 1):
        moves = np.empty((3, 2, cells), np.int32)
        gate = np.empty((3, width), np.float32)
        extra, moved = np.empty(width, np.float32), np.empty(width + RUN, np.float32)
        for n in range(details):
            for cell in range(cells):
                for axis in range(2):
                    moves[n, axis, cell] = np.rint(flow[row, cell, 2 * n + axis] * zoom[axis])
                for x in range(columns[cell], columns[cell + 1]):
                    gate[n, u32(x)] = gates[row, cell, n] * f32(255)
        for y in range(bands[row], bands[row + 1]):
            for x in range(width):
                extra[x] = _HALF
            for n in range(details):
                detail = detail0 if n == 0 else detail1 if n == 1 else detail2
                _move_row(moved, detail, columns, moves[n], y)
                for x in range(width):
                    extra[x] += gate[n, x] * moved[x]
            _write_row(wide, starts[y], weights[y], extra, out[y])
