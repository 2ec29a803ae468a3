"""Voxel grids and event surfaces, built on the device that holds the events.

`shape` is (samples, height, width) throughout. Time 0 is the first keyframe and 1 the second, so
the bins follow the keyframes and not the first and last event.
"""

from __future__ import annotations

import torch
from torch import Tensor

from evsr_ros.kernels.scatter import Shape, scatter_surface, scatter_voxels
from evsr_ros.models.network import EventBatch


def voxel_grid(events: EventBatch, shape: Shape, bins: int) -> Tensor:
    """EvTaylor-Net's equation 6: (samples, 2 bins, H, W), the ON bins and then the OFF bins.

    An event adds its signed weight times max(0, 1 - |bin - (bins - 1) time|) to each bin.
    """
    return scatter_voxels(events, shape, bins).flatten(1, 2)


def event_volume(events: EventBatch, shape: Shape, bins: int) -> Tensor:
    """The voxel grid with both polarities in one: (samples, bins, H, W)."""
    return scatter_voxels(events, shape, bins).sum(1)


def event_surface(events: EventBatch, shape: Shape, bins: int) -> Tensor:
    """EvTaylor-Net's surface: (samples, 4 bins, H, W).

    Bin i, from 1, covers the times 0 to i / bins. Its four channels are the ON count, the OFF
    count, and the times of the last ON and the last OFF event (0 where there is none).
    """
    counts, latest = scatter_surface(events, shape, bins)
    for later in range(1, bins):
        counts[:, later] += counts[:, later - 1]
        latest[:, later] = torch.maximum(latest[:, later], latest[:, later - 1])
    return torch.cat([counts, latest], dim=2).flatten(1, 2)


def reverse(events: EventBatch) -> EventBatch:
    """The events of the same scene played backwards: time order and polarity are both turned."""
    return EventBatch(1 - events.time, events.index, -events.weight)


def reverse_volume(volume: Tensor) -> Tensor:
    """The `event_volume` of the reversed events, from that of the events."""
    return -volume.flip(1)


def between(events: EventBatch, shape: Shape, start: Tensor, end: Tensor) -> EventBatch:
    """Each sample's events after its `start` and up to its `end`, with that span as time 0 to 1.

    Spans that meet share no event, and the one that starts at 0 takes those at 0. The others get
    weight 0.
    """
    sample = _sample(events, shape)
    start, end = start.index_select(0, sample), end.index_select(0, sample)
    inside = ((events.time > start) | (start == 0)) & (events.time <= end) & (end > start)
    return _stretch(events, start, end, events.weight * inside)


def relative_time(events: EventBatch, shape: Shape) -> EventBatch:
    """The conventional timing: each sample's first event is at time 0 and its last at 1."""
    sample = _sample(events, shape).long()
    first = events.time.new_ones(shape[0]).scatter_reduce(0, sample, events.time, "amin")
    last = events.time.new_zeros(shape[0]).scatter_reduce(0, sample, events.time, "amax")
    return _stretch(events, first[sample], last[sample], events.weight)


def in_log_brightness(events: EventBatch, shape: Shape, contrast: Tensor) -> EventBatch:
    """Weigh each event by its sample's (ON, OFF) `contrast`, so that sums are log changes."""
    threshold = contrast.flatten().index_select(0, _sample(events, shape) * 2 + (events.weight < 0))
    return EventBatch(events.time, events.index, events.weight * threshold)


def _sample(events: EventBatch, shape: Shape) -> Tensor:
    return events.index // (shape[1] * shape[2])


def _stretch(events: EventBatch, start: Tensor, end: Tensor, weight: Tensor) -> EventBatch:
    time = (events.time - start) / (end - start).clamp(min=1e-9)
    return EventBatch(time.clamp(0, 1), events.index, weight)
