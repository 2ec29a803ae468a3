"""Convolution in float32 on a CPU, with the addition and the rectifier that follow it.

torch's own already keeps the multipliers full. So 3x3 kernels go by Winograd's F(4x4, 3x3), as
Lavin and Gray (2016) describe it, which takes a quarter of the multiplications.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import uint64 as u64
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.kernels.jit import channels_first, channels_last, inlined, parallel, share_threads
from evsr_ros.kernels.pixel_loops import Floats
from evsr_ros.kernels.vectors import filler, lane, larger, loader, store

_RUN, _WIDE = 8, 16
"""Channels in a vector of the transforms, and of the products."""
_GROUP, _BLOCK = 6, 12
"""Tiles whose sums fit in registers, and tiles that share a pass over the weights."""
_KERNEL_TRANSFORM = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_load, _fill, _load_wide, _fill_wide = loader(_RUN), filler(_RUN), loader(_WIDE), filler(_WIDE)


class Compiled:
    """A layer's weights, laid out once, for one picture at a time. `_RUN` divides its channels."""

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        return layer.in_channels % _RUN == 0 and layer.padding in ((0, 0), (1, 1))

    def __init__(self, layer: nn.Conv2d) -> None:
        assert layer.bias is not None
        self._inputs, self._outputs = layer.in_channels, layer.out_channels
        self._geometry = (*layer.kernel_size, *layer.stride, int(layer.padding[0]))
        spare = -self._outputs % _WIDE
        self._bias = functional.pad(layer.bias.detach(), (0, spare)).numpy()
        weight = functional.pad(layer.weight.detach().double(), (0,) * 7 + (spare,))
        if self._geometry == (4, 3, 2, 1, 1):  # That is 3x3 on pairs of rows.
            weight = functional.pad(weight, (0, 0, 1, 1))
            weight = torch.cat([weight[:, :, ::2], weight[:, :, 1::2]], 1)
        if self._geometry in ((3, 3, 1, 1, 1), (4, 3, 2, 1, 1)):
            transform = weight.new_tensor(_KERNEL_TRANSFORM) / 24
            weight = (transform @ weight @ transform.T).flatten(2)
        else:
            weight = weight.permute(0, 2, 3, 1).flatten(1)[..., None]
        weight = weight.unflatten(0, (-1, _WIDE)).permute(3, 0, 2, 1)
        self._weights = weight.float().contiguous().numpy()

    def __call__(self, x: Tensor, plus: Tensor | None, leak: float) -> Tensor:
        """Adds `plus`, then scales what is negative by `leak`."""
        threads, picture = share_threads(), channels_last(x)
        (height, width, inputs), (rows, columns, down, across, edge) = picture.shape, self._geometry
        if inputs != self._inputs or (rows == 4 and height % 2):
            raise ValueError(f"a picture of shape {picture.shape} does not fit this convolution")
        size = (height + 2 * edge - rows) // down + 1, (width + 2 * edge - columns) // across + 1
        out = np.empty((*size, self._outputs), np.float32)
        added = out if plus is None else channels_last(plus).reshape(out.shape)
        finish = self._bias, added, plus is not None, np.float32(leak)
        _convolve(picture, self._geometry, self._weights, *finish, threads, out)
        return channels_first(out)


@inlined
def _into(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple[Any, ...]:
    two, four, five = _fill(2), _fill(4), _fill(5)
    p, q, r, s = e - four * c, d - four * b, e - c, d - b
    first, last = four * a + (e - five * c), four * b + (f - five * d)
    return first, p + q, p - q, r + two * s, r - two * s, last


@inlined
def _out_of(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple[Any, ...]:
    p, q, r, s = b + c, b - c, d + e, d - e
    return a + p + r, q + _fill(2) * s, p + _fill(4) * r, q + _fill(8) * s + f


@inlined
def _six(array: Floats, at: int, step: int) -> tuple[Any, ...]:
    first = _load(array, at), _load(array, at + step), _load(array, at + 2 * step)
    at += 3 * step
    return (*first, _load(array, at), _load(array, at + step), _load(array, at + 2 * step))


@inlined
def _gather(
    picture: Floats, rows: int, top: int, left: int, work: Floats, tiles: Floats, at: int
) -> None:
    """Transform the 6x6 pixels from (`top`, `left`) into each plane of `tiles`, at `at`."""
    height, width, channels = picture.shape
    pitch, plane = rows * width * channels, tiles.shape[1]
    inside = 0 <= top <= height // rows - 6 and 0 <= left <= width - 6
    for row in range(rows):
        for channel in range(0, channels, _RUN):
            corner = top * pitch + (row * width + left) * channels + channel
            for x in range(6):
                if inside:
                    column = _six(picture, corner + x * channels, pitch)
                else:
                    for y in range(6):
                        value = _fill(0)
                        if 0 <= (top + y) * rows < height and 0 <= left + x < width:
                            value = _load(picture, corner + y * pitch + x * channels)
                        store(work, (6 * y + x) * _RUN, value)
                    column = _six(work, x * _RUN, 6 * _RUN)
                for y, value in enumerate(_into(*column)):
                    store(work, (6 * y + x) * _RUN, value)
            for y in range(6):
                for x, value in enumerate(_into(*_six(work, 6 * y * _RUN, _RUN))):
                    store(tiles, (6 * y + x) * plane + at + row * channels + channel, value)


@inlined
def _multiply(tiles: Floats, weights: Floats, sums: Floats) -> None:
    places, runs, inputs, _ = weights.shape
    outputs = runs * _WIDE
    for place in range(places):
        for first in range(0, _BLOCK, _GROUP):
            for run in range(runs):
                a = b = c = d = e = f = _fill_wide(0)
                for k in range(inputs):
                    w = _load_wide(weights, ((place * runs + run) * inputs + k) * _WIDE)
                    at = first * inputs + k
                    a = a + w * _fill_wide(tiles[place, u64(at)])
                    b = b + w * _fill_wide(tiles[place, u64(at + inputs)])
                    c = c + w * _fill_wide(tiles[place, u64(at + 2 * inputs)])
                    d = d + w * _fill_wide(tiles[place, u64(at + 3 * inputs)])
                    e = e + w * _fill_wide(tiles[place, u64(at + 4 * inputs)])
                    f = f + w * _fill_wide(tiles[place, u64(at + 5 * inputs)])
                to = place * sums.shape[1] + first * outputs + run * _WIDE
                for tile, value in enumerate((a, b, c, d, e, f)):
                    store(sums, to + tile * outputs, value)


@inlined
def _gather_patch(
    picture: Floats, geometry: tuple[int, ...], y: int, x: int, tiles: Floats, at: int
) -> None:
    """Copy what the output at (`y`, `x`) sees into `tiles`, at `at`."""
    (height, width, channels), (rows, columns, down, across, edge) = picture.shape, geometry
    for row in range(y * down - edge, y * down - edge + rows):
        for column in range(x * across - edge, x * across - edge + columns):
            inside, start = 0 <= row < height and 0 <= column < width, row * width + column
            for channel in range(0, channels, _RUN):
                value = _load(picture, start * channels + channel) if inside else _fill(0)
                store(tiles, at + channel, value)
            at += channels


@inlined
def _finish(value: Any, finish: tuple[Any, ...], pixel: int, channel: int, out: Floats) -> None:
    bias, added, adds, leak = finish
    total, to, left = (
        value + _load(bias, channel),
        pixel * out.shape[2] + channel,
        out.shape[2] - channel,
    )
    if left >= _RUN:
        if adds:
            total = total + _load(added, to)
        store(out, to, larger(total, total * _fill(leak)))
    else:
        for number in range(left):
            one = lane(total, number) + (added.flat[to + number] if adds else np.float32(0))
            out.flat[to + number] = max(one, one * leak)


@inlined
def _scatter(
    sums: Floats, at: int, work: Floats, finish: tuple[Any, ...], top: int, left: int, out: Floats
) -> None:
    """Transform a tile of `sums` back into the 4x4 pixels from (`top`, `left`)."""
    (height, width, channels), plane = out.shape, sums.shape[1]
    for channel in range(0, channels, _RUN):
        for x in range(6):
            for y, value in enumerate(_out_of(*_six(sums, x * plane + at + channel, 6 * plane))):
                store(work, (6 * y + x) * _RUN, value)
        for y in range(min(4, height - top)):
            for x, value in enumerate(_out_of(*_six(work, 6 * y * _RUN, _RUN))):
                if left + x < width:
                    _finish(value, finish, (top + y) * width + left + x, channel, out)


@inlined
def _block(
    picture: Floats,
    geometry: tuple[int, ...],
    weights: Floats,
    finish: tuple[Any, ...],
    first: int,
    used: int,
    scratch: tuple[Floats, Floats, Floats],
    out: Floats,
) -> None:
    """Make `used` tiles from number `first`. With one place in `weights`, a tile is a pixel."""
    (places, runs, inputs, _), (tiles, sums, work) = weights.shape, scratch
    across = out.shape[1] if places == 1 else (out.shape[1] + 3) // 4
    y, x = divmod(first, across)
    for tile in range(used):
        if places == 1:
            _gather_patch(picture, geometry, y, x, tiles, tile * inputs)
        else:
            _gather(picture, geometry[2], 4 * y - 1, 4 * x - 1, work, tiles, tile * inputs)
        y, x = (y, x + 1) if x + 1 < across else (y + 1, 0)
    _multiply(tiles, weights, sums)
    for tile in range(used):
        at = tile * runs * _WIDE
        if places == 1:
            for channel in range(0, out.shape[2], _RUN):
                _finish(_load(sums, at + channel), finish, first + tile, channel, out)
        else:
            y, x = divmod(first + tile, across)
            _scatter(sums, at, work, finish, 4 * y, 4 * x, out)


@parallel
def _convolve(
    picture: Floats,
    geometry: tuple[int, ...],
    weights: Floats,
    bias: Floats,
    added: Floats,
    adds: bool,
    leak: np.float32,
    threads: int,
    out: Floats,
) -> None:
    (height, width, _), (places, runs, inputs, _) = out.shape, weights.shape
    count = height * width if places == 1 else ((height + 3) // 4) * ((width + 3) // 4)
    blocks = (count + _BLOCK - 1) // _BLOCK
    for part in prange(threads):
        # The spare run keeps the planes from falling on the same lines of the cache.
        tiles = np.zeros((places, _BLOCK * inputs + _WIDE), np.float32)
        sums = np.empty((places, (_BLOCK * runs + 1) * _WIDE), np.float32)
        scratch = tiles, sums, np.empty(36 * _RUN, np.float32)
        for block in range(blocks * part // threads, blocks * (part + 1) // threads):
            first, finish = block * _BLOCK, (bias, added, adds, leak)
            _block(
                picture, geometry, weights, finish, first, min(_BLOCK, count - first), scratch, out
            )
