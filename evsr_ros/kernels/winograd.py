"""3x3 convolution on a CPU by Winograd's F(4x4, 3x3), as Lavin and Gray (2016) describe it.

It takes a quarter of the multiplications. torch's direct convolution already keeps a processor's
float32 multipliers full, so doing fewer is the only way to be faster.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numba import prange
from numpy import uint64 as u64
from numpy.typing import NDArray
from torch import Tensor, nn

from evsr_ros.kernels.jit import parallel, serial, share_threads
from evsr_ros.kernels.vectors import filler, larger, loader, store

Floats = NDArray[np.float32]

_RUN, _WIDE = 8, 16
"""Channels in a vector of the transforms, and of the products."""
_GROUP, _BLOCK = 6, 12
"""Tiles whose sums fit in registers, and tiles that share a pass over the weights."""
_KERNEL_TRANSFORM = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_load, _fill, _load_wide, _fill_wide = loader(_RUN), filler(_RUN), loader(_WIDE), filler(_WIDE)


class Winograd:
    """A layer's weights, transformed once, for one channels-last float32 picture at a time."""

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        """A 4x3 kernel that skips rows does too: it is 3x3 on pairs of rows."""
        shape = layer.kernel_size, layer.stride, layer.padding
        fits = layer.in_channels % _RUN == 0 and layer.out_channels % _WIDE == 0
        return fits and shape in (((3, 3), (1, 1), (1, 1)), ((4, 3), (2, 1), (1, 1)))

    def __init__(self, layer: nn.Conv2d) -> None:
        assert layer.bias is not None
        self._rows, self._bias = layer.stride[0], layer.bias.detach().numpy()
        weight = layer.weight.detach().double()
        if self._rows == 2:
            weight = nn.functional.pad(weight, (0, 0, 1, 1))
            weight = torch.cat([weight[:, :, ::2], weight[:, :, 1::2]], 1)
        transform = weight.new_tensor(_KERNEL_TRANSFORM) / 24
        weight = (transform @ weight @ transform.T).flatten(2).unflatten(0, (-1, _WIDE))
        self._weights = weight.permute(3, 0, 2, 1).float().contiguous().numpy()

    def __call__(self, x: Tensor, plus: Tensor | None, leak: float) -> Tensor:
        """Adds `plus`, then scales what is negative by `leak`."""
        share_threads()
        picture = np.ascontiguousarray(x.numpy()[0].transpose(1, 2, 0))
        result = torch.empty(1, len(picture) // self._rows, picture.shape[1], len(self._bias))
        out = added = result.numpy()[0]
        if plus is not None:
            added = np.ascontiguousarray(plus.numpy()[0].transpose(1, 2, 0)).reshape(out.shape)
        if picture.shape[2] * self._rows != self._weights.shape[2] or len(picture) % self._rows:
            raise ValueError(f"a picture of shape {picture.shape} does not fit this convolution")
        layer = self._weights, self._bias, plus is not None, np.float32(leak)
        _convolve(picture, added, *layer, torch.get_num_threads(), out)
        return result.permute(0, 3, 1, 2)


@serial
def _into(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple[Any, ...]:
    two, four, five = _fill(2), _fill(4), _fill(5)
    p, q, r, s = e - four * c, d - four * b, e - c, d - b
    first, last = four * a + (e - five * c), four * b + (f - five * d)
    return first, p + q, p - q, r + two * s, r - two * s, last


@serial
def _out_of(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> tuple[Any, ...]:
    p, q, r, s = b + c, b - c, d + e, d - e
    return a + p + r, q + _fill(2) * s, p + _fill(4) * r, q + _fill(8) * s + f


@serial
def _six(array: Floats, at: int, step: int) -> tuple[Any, ...]:
    first = _load(array, at), _load(array, at + step), _load(array, at + 2 * step)
    at += 3 * step
    return (*first, _load(array, at), _load(array, at + step), _load(array, at + 2 * step))


@serial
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


@serial
def _multiply(tiles: Floats, weights: Floats, sums: Floats) -> None:
    _, runs, inputs, _ = weights.shape
    outputs = runs * _WIDE
    for place in range(36):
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


@serial
def _scatter(
    sums: Floats, at: int, work: Floats, finish: tuple[Any, ...], top: int, left: int, out: Floats
) -> None:
    """Transform a tile of `sums` back into the 4x4 pixels from (`top`, `left`)."""
    (height, width, channels), plane = out.shape, sums.shape[1]
    bias, added, adds, leak = finish
    for channel in range(0, channels, _RUN):
        for x in range(6):
            for y, value in enumerate(_out_of(*_six(sums, x * plane + at + channel, 6 * plane))):
                store(work, (6 * y + x) * _RUN, value)
        for y in range(min(4, height - top)):
            for x, value in enumerate(_out_of(*_six(work, 6 * y * _RUN, _RUN))):
                if left + x < width:
                    to = ((top + y) * width + left + x) * channels + channel
                    total = value + _load(bias, channel)
                    if adds:
                        total = total + _load(added, to)
                    store(out, to, larger(total, total * _fill(leak)))


@parallel
def _convolve(
    picture: Floats,
    added: Floats,
    weights: Floats,
    bias: Floats,
    adds: bool,
    leak: np.float32,
    threads: int,
    out: Floats,
) -> None:
    height, width, outputs = out.shape
    across, inputs, rows = (width + 3) // 4, weights.shape[2], len(picture) // height
    count = across * ((height + 3) // 4)
    blocks = (count + _BLOCK - 1) // _BLOCK
    for part in prange(threads):
        # The spare run keeps the planes from falling on the same lines of the cache.
        tiles = np.zeros((36, _BLOCK * inputs + _WIDE), np.float32)
        sums = np.empty((36, _BLOCK * outputs + _WIDE), np.float32)
        work = np.empty(36 * _RUN, np.float32)
        for block in range(blocks * part // threads, blocks * (part + 1) // threads):
            first = block * _BLOCK
            used = min(_BLOCK, count - first)
            for tile in range(used):
                y, x = divmod(first + tile, across)
                _gather(picture, rows, 4 * y - 1, 4 * x - 1, work, tiles, tile * inputs)
            _multiply(tiles, weights, sums)
            for tile in range(used):
                y, x = divmod(first + tile, across)
                _scatter(sums, tile * outputs, work, (bias, added, adds, leak), 4 * y, 4 * x, out)
