"""The steps of `pixels`, compiled for one picture on the CPU. Tests hold the two together."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evsr_ros.kernels import pixel_loops as loops
from evsr_ros.kernels.enlarge_loops import heighten, widen
from evsr_ros.kernels.jit import channels_first, channels_last, share_threads
from evsr_ros.kernels.pixel_loops import Floats, Indices
from evsr_ros.models.brightness import DARK, LUMA
from evsr_ros.models.realtime import pixels
from evsr_ros.models.upscaler import sharpness

_CONSTANTS = np.array([DARK, pixels.MAX_LOG_CHANGE, pixels.CLOCK_EVENTS], np.float32)
_GREEN = np.array([-LUMA[2] / LUMA[1], -LUMA[0] / LUMA[1]], np.float32)


def count(planes: Tensor, index: Tensor, weight: Tensor) -> None:
    loops.count(planes.numpy(), index.numpy(), weight.numpy())


def spread(
    planes: Tensor, time: Tensor, index: Tensor, weight: Tensor, start: int, step: float
) -> None:
    loops.spread(
        planes.numpy(), time.numpy(), index.numpy(), weight.numpy(), start, np.float32(step)
    )


def source(ycc: Tensor) -> Tensor:
    return functional.pad(ycc, (loops.MARGIN,) * 4, mode="replicate").flatten()


def describe(
    ends: Tensor, seen: Tensor, contrast: Tensor, share: Tensor, causal: bool
) -> tuple[Tensor, Tensor]:
    share_threads()
    height, width = ends.shape[-2:]
    description = np.empty((height, width * pixels.DESCRIPTION_CHANNELS), np.float32)
    carried = np.empty((1, 2, height, width), np.float32)
    on, off = contrast.numpy()[0]
    known = ends.numpy()[0], seen.numpy()[0], on, off, share.numpy()[0], np.float32(not causal)
    loops.describe(*known, _CONSTANTS, description, carried[0])
    return channels_first(description.reshape(height, width // 2, -1)), torch.from_numpy(carried)


def warp(sources: list[Tensor], flow: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
    base, flows = carried.numpy()[0, 0], channels_last(flow)
    moved = np.empty((1, len(sources), 3, *base.shape), np.float32)
    misfit = np.empty((*flows.shape[:2], 4 * len(sources)), np.float32)
    for number, padded in enumerate(sources):
        loops.warp(padded.numpy(), flows, 2 * number, base, moved[0, number], misfit, 4 * number)
    return channels_first(misfit), torch.from_numpy(moved)


def blend(controls: Tensor, carried: Tensor, moved: Tensor, share: Tensor) -> Tensor:
    pictures = moved.numpy()[0]
    ycc = np.empty_like(pictures[:1])
    candidates = carried.numpy()[0], pictures[0], pictures[-1]
    gain = np.float32(pixels.RESIDUAL_GAIN)
    loops.blend(channels_last(controls), *candidates, share.numpy()[0], gain, ycc[0])
    return torch.from_numpy(ycc)


def finish(
    ycc: Tensor,
    details: list[Tensor],
    flow: Tensor,
    gates: Tensor,
    shape: tuple[int, int, int],
    size: tuple[int, int],
) -> Tensor:
    share_threads()
    height, width, channels = shape
    across, across_weights, columns = _plan(width, size[1])
    down, down_weights, bands = _plan(height, size[0])
    wide = np.empty((height, size[1] * channels), np.int16)
    strength = np.float32(sharpness(size[1] / width))
    widen(ycc.contiguous().numpy()[0], strength, _GREEN, across, across_weights, wide)
    flat = [*(detail.numpy().ravel() for detail in details), *[_GREEN] * (3 - len(details))]
    zoom = np.array([size[1] / width, size[0] / height], np.float32)
    moves = len(details), channels_last(flow), channels_last(gates), zoom
    image = np.empty((*size, channels), np.uint8)
    heighten(wide, down, down_weights, bands, columns, *flat, *moves, image.reshape(size[0], -1))
    return torch.from_numpy(image)


@lru_cache(maxsize=16)
def _plan(inputs: int, outputs: int) -> tuple[Indices, Floats, Indices]:
    """For each output along a side: its first tap plus 2 and its weights; and the cells' edges."""
    place = (np.arange(outputs) + 0.5) * inputs / outputs - 0.5
    starts = np.append(np.floor(place) + 1, inputs).astype(np.int32)
    weights = np.array([loops.cubic(t) for t in (place % 1).astype(np.float32)], np.float32)
    cells = pixels.cells(inputs, outputs, torch.device("cpu")).numpy().astype(np.int32)
    return starts, weights, cells.searchsorted(np.arange(cells[-1] + 2)).astype(np.int32)
