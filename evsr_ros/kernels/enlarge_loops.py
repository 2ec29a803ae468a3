"""The loops behind `pixels_cpu.finish`, which write every output pixel. They check no bounds.

They are limited by the caches, so the rows between them hold levels as 16-bit fixed point.
"""

from __future__ import annotations

import numpy as np
from numba import prange
from numpy import float32 as f32
from numpy import int16 as i16
from numpy import int32 as i32
from numpy import uint32 as u32
from numpy.typing import NDArray

from evsr_ros.kernels.jit import parallel, serial
from evsr_ros.kernels.pixel_loops import Floats, Indices, clamp
from evsr_ros.kernels.vectors import filler, loader, store

Shorts = NDArray[np.int16]

_RUN = 8
_WIDE_UNIT, _WEIGHT_UNIT, _SUM_UNIT = f32(64), f32(16384), f32(16)
"""The upper half of the first two's product is in the third."""
_ROUNDING = f32(0.5 + 2 / 16)
"""Half a level, and what the four products' truncations lose on average."""
_0, _1, _4, _WHITE = f32(0), f32(1), f32(4), f32(255)
_load, _fill, _load_pixel, _fill_pixel = loader(_RUN), filler(_RUN), loader(4), filler(4)


@parallel
def widen(
    ycc: Floats, sharpness: f32, green: Floats, starts: Indices, weights: Floats, wide: Shorts
) -> None:
    """Sharpen, turn into RGB levels from 0 to 255, and enlarge each row.

    `ycc` may be larger than the (H, W' * C) `wide` needs; `starts[-1]` is the width in use.
    """
    height, outputs = len(wide), len(weights)
    channels = wide.shape[1] // outputs
    width, last = starts[-1], height - 1
    for y in prange(height):
        above, below = u32(clamp(np.int64(y) - 1, 0, last)), u32(clamp(np.int64(y) + 1, 0, last))
        luma, line = np.empty(width + 2, np.float32), np.empty(4 * (width + 4), np.float32)
        for x in range(width):
            luma[x + 1] = ycc[0, y, x]
        luma[0], luma[width + 1] = luma[1], luma[width]
        colour = f32(channels == 3)
        for x in range(width):
            around = ycc[0, above, x] + ycc[0, below, x] + luma[x] + luma[x + 2]
            sharp = luma[x + 1] + sharpness * (_4 * luma[x + 1] - around)
            blue, red = ycc[1, y, x] * colour, ycc[2, y, x] * colour
            line[4 * x + 8] = clamp(sharp + red, _0, _1) * _WHITE
            line[4 * x + 9] = clamp(sharp + green[0] * blue + green[1] * red, _0, _1) * _WHITE
            line[4 * x + 10] = clamp(sharp + blue, _0, _1) * _WHITE
            line[4 * x + 11] = _0
        for x in range(2):
            store(line, 4 * x, _load_pixel(line, 8))
            store(line, 4 * (width + 2 + x), _load_pixel(line, 4 * width + 4))
        # A pixel is stored as four floats, which the next one overlaps.
        row = np.empty(channels * outputs + 3, np.float32)
        for x in range(outputs):
            at = 4 * starts[x]
            total = _load_pixel(line, at) * _fill_pixel(weights[x, 0])
            for tap in range(1, 4):
                total = total + _load_pixel(line, at + 4 * tap) * _fill_pixel(weights[x, tap])
            store(row, channels * x, total)
        for x in range(channels * outputs):
            wide[y, x] = i32(row[x] * _WIDE_UNIT)


@serial
def _add_moved(
    extra: Floats, detail: Floats, edges: Indices, moves: Indices, gates: Floats, y: int
) -> None:
    """Add one detail to row `y` of the output, cell by cell. Cell c covers `edges[c:c + 2]`.

    `extra` is (2, W' + _RUN): row 0 is read and row 1 written, so that runs may overlap.
    """
    width, pitch = edges[-1], extra.shape[1]
    last = len(detail) // width - 1
    for cell in range(len(edges) - 1):
        start, stop, gate = edges[cell], edges[u32(cell + 1)], gates[cell]
        row = clamp(y + moves[1, cell], 0, last) * width
        at = start + moves[0, cell]
        if 0 <= at <= width - _RUN and stop - start <= _RUN:
            store(extra, pitch + start, _load(extra, start) + _fill(gate) * _load(detail, row + at))
        else:
            for x in range(stop - start):
                found = detail[u32(row + clamp(at + x, 0, width - 1))]
                extra[1, u32(start + x)] = extra[0, u32(start + x)] + gate * found


@serial
def _product(level: i16, weight: i16) -> i16:
    return i16(i32(level) * i32(weight) >> 16)


@serial
def _write_row(
    wide: Shorts, start: int, weights: Floats, extra: Shorts, out: NDArray[np.uint8]
) -> None:
    last = len(wide) - 1
    a, b = wide[u32(clamp(start - 2, 0, last))], wide[u32(clamp(start - 1, 0, last))]
    c, d = wide[u32(clamp(start, 0, last))], wide[u32(clamp(start + 1, 0, last))]
    wa, wb = i16(weights[0] * _WEIGHT_UNIT), i16(weights[1] * _WEIGHT_UNIT)
    wc, wd = i16(weights[2] * _WEIGHT_UNIT), i16(weights[3] * _WEIGHT_UNIT)
    for x in range(len(out)):
        level = _product(a[x], wa) + _product(b[x], wb) + _product(c[x], wc) + _product(d[x], wd)
        out[x] = clamp(i16(i16(level + extra[x]) >> 4), i16(0), i16(255))


@parallel
def heighten(
    wide: Shorts,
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
        moves, gate = np.empty((3, 2, cells), np.int32), np.empty((3, cells), np.float32)
        sums = np.empty((4, width + _RUN), np.float32)
        once, thrice = np.empty(width, np.int16), np.empty(3 * width, np.int16)
        sums[0] = _ROUNDING
        for n in range(details):
            for cell in range(cells):
                for axis in range(2):
                    moves[n, axis, cell] = np.rint(flow[row, cell, 2 * n + axis] * zoom[axis])
                gate[n, cell] = gates[row, cell, n] * _WHITE
        for y in range(bands[row], bands[row + 1]):
            for n in range(details):
                detail = detail0 if n == 0 else detail1 if n == 1 else detail2
                _add_moved(sums[n : n + 2], detail, columns, moves[n], gate[n], y)
            extra, total = once, sums[details]
            for x in range(width):
                once[x] = i32(clamp(total[x], -_WHITE, _WHITE) * _SUM_UNIT)
            if out.shape[1] > width:
                for x in range(width):
                    thrice[3 * x] = thrice[3 * x + 1] = thrice[3 * x + 2] = once[x]
                extra = thrice
            _write_row(wide, starts[y], weights[y], extra, out[y])
