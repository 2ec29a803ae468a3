"""Scatter events into time bins: the torch definitions, and the CUDA kernels that match them.

`shape` is (samples, height, width). Events outside the times 0 to 1, or of weight 0, are left out.
"""

from __future__ import annotations

from torch import Tensor

from evsr_ros.kernels import cuda
from evsr_ros.models.network import EventBatch

Shape = tuple[int, int, int]

_VOXELS = cuda.Kernel("scatter.cu", "scatter_voxels")
_SURFACE = cuda.Kernel("scatter.cu", "scatter_surface")


def scatter_voxels(events: EventBatch, shape: Shape, bins: int) -> Tensor:
    """(samples, 2, bins, height, width), ON then OFF: signed weights, shared between two bins."""
    samples, height, width = shape
    pixels = height * width
    grid = events.weight.new_zeros(samples, 2, bins, height, width)
    if cuda.accelerates(grid):
        _VOXELS(len(events.time), *_columns(events), bins, pixels, grid)
        return grid
    time, sample, pixel, weight = _inside(events, pixels)
    position = time * (bins - 1)
    earlier = position.long()
    later = position - earlier
    cell = (sample * 2 + (weight < 0)) * (bins * pixels) + pixel
    grid.view(-1).scatter_add_(0, cell + earlier * pixels, weight * (1 - later))
    grid.view(-1).scatter_add_(0, cell + (earlier + 1).clamp(max=bins - 1) * pixels, weight * later)
    return grid


def scatter_surface(events: EventBatch, shape: Shape, bins: int) -> tuple[Tensor, Tensor]:
    """Each bin's count and latest time, both (samples, bins, 2, height, width), ON then OFF.

    Bin i holds the times in (i / bins, (i + 1) / bins], and the first holds time 0 too.
    """
    samples, height, width = shape
    pixels = height * width
    counts, latest = events.weight.new_zeros(2, samples, bins, 2, height, width)
    if cuda.accelerates(counts):
        _SURFACE(len(events.time), *_columns(events), bins, pixels, counts, latest)
        return counts, latest
    time, sample, pixel, weight = _inside(events, pixels)
    bin_number = ((time * bins).ceil().long() - 1).clamp(min=0)
    cell = ((sample * bins + bin_number) * 2 + (weight < 0)) * pixels + pixel
    counts.view(-1).scatter_add_(0, cell, weight.abs())
    latest.view(-1).scatter_reduce_(0, cell, time, "amax")
    return counts, latest


def _columns(events: EventBatch) -> tuple[Tensor, Tensor, Tensor]:
    return events.time.contiguous(), events.index.int().contiguous(), events.weight.contiguous()


def _inside(events: EventBatch, pixels: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Time, sample, pixel and weight. Those left out are zeroed: selecting would wait for a GPU."""
    inside = (events.time >= 0) & (events.time <= 1) & (events.weight != 0)
    sample = events.index // pixels
    return (
        events.time.where(inside, 0),
        sample.long(),
        (events.index - sample * pixels).long(),
        events.weight.where(inside, 0),
    )
