"""The per-pixel steps between the network's convolutions: their definition in torch.

`pixels_cpu` has the same steps compiled for one picture. Pictures are luma and two colour
differences (`to_ycc`). H and W are multiples of 4, and a cell is 2x2 pixels. There are S sources:
both keyframes in `interpolate`, the last one in `predict`.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from evsr_ros.models.brightness import integrate, log_change, to_rgb
from evsr_ros.models.upscaler import enlarge

DESCRIPTION_CHANNELS = 8
CONTROL_CHANNELS = 24
"""Four controls for each pixel of a cell, then those of the whole cell, at these places:"""
COLOUR, GATES, ERROR = 16, 19, 21
MAX_LOG_CHANGE = 4.0
CLOCK_EVENTS = 0.25
"""Elapsed time counts as this many events in the share of a pixel's change that has happened."""
RESIDUAL_GAIN = 0.1


def squash(x: Tensor) -> Tensor:
    """A cheap curve from -1 to 1 with unit slope at zero."""
    return x * (x * x + 1).rsqrt()


def fold(x: Tensor) -> Tensor:
    """(B, C, H, W) to (B, 2C, H, W/2). With channels last, that moves no memory."""
    batch, channels, height, width = x.shape
    return (
        x.permute(0, 2, 3, 1).reshape(batch, height, width // 2, 2 * channels).permute(0, 3, 1, 2)
    )


def sample(image: Tensor, flow: Tensor, mode: str = "bilinear") -> Tensor:
    """Read (B, C, H, W) at each pixel's place plus (B, 2, H, W) `flow`; the borders repeat."""
    height, width = image.shape[-2:]
    x = flow[:, 0] + torch.arange(width, device=flow.device)
    y = flow[:, 1] + torch.arange(height, device=flow.device)[:, None]
    grid = torch.stack([(x + 0.5) * (2 / width) - 1, (y + 0.5) * (2 / height) - 1], -1)
    return functional.grid_sample(image, grid, mode, "border", align_corners=False)


def count(planes: Tensor, index: Tensor, weight: Tensor) -> None:
    """Add events to (2, N) ON and OFF counts."""
    planes[0].index_add_(0, index, weight.clamp_min(0))
    planes[1].index_add_(0, index, weight.clamp_max(0), alpha=-1)


def spread(
    planes: Tensor, time: Tensor, index: Tensor, weight: Tensor, start: float, step: float
) -> None:
    """Add events to (bins, N) planes at times `start + bin * step`, with triangular weights."""
    position = (time - start) / step - torch.arange(len(planes), device=time.device)[:, None]
    planes.index_add_(1, index, (1 - position.abs()).clamp_min(0) * weight)


def source(ycc: Tensor) -> Tensor:
    """A (B, 3, H, W) keyframe in the form that `warp` reads fastest."""
    return ycc


def describe(
    ends: Tensor, seen: Tensor, contrast: Tensor, share: Tensor, causal: bool
) -> tuple[Tensor, Tensor]:
    """Carry the keyframes' luma to an instant by integrating events, and describe the result.

    `ends` (B, 4, H, W) holds both lumas and the interval's ON and OFF counts; `seen` the counts
    up to the instant and the two windows near it. `share` (B,) is the second keyframe's weight in
    a cross-fade. Returns the folded description, and (B, 2, H, W): the carried luma and how far
    the two keyframes' versions of it differ.
    """
    luma0, luma1, share = ends[:, :1], ends[:, 1:2], share[:, None, None, None]
    before = seen[:, :2]
    after = torch.zeros_like(before) if causal else ends[:, 2:] - before
    change0, change1 = (
        log_change(counts, contrast).clamp(-MAX_LOG_CHANGE, MAX_LOG_CHANGE)
        for counts in (before, after)
    )
    from0 = integrate(luma0, change0).clamp(0, 1)
    gap = integrate(luma1, -change1).clamp(0, 1) - from0
    busy0, busy1 = before.sum(1, keepdim=True), after.sum(1, keepdim=True)
    done = share if causal else (busy0 + CLOCK_EVENTS * share) / (busy0 + busy1 + CLOCK_EVENTS)
    base = from0 + done * gap
    threshold = contrast.mean(1)[:, None, None, None]
    description = [
        base * 4 - 2,
        gap * 4,
        (torch.lerp(luma0, luma1, share) - base) * 4,
        squash(change0),
        squash(busy0 * threshold * 2),
        squash(busy1 * threshold * 2),
        squash(seen[:, 2:] * threshold * (base + 0.1) * 2) * 4,
    ]
    return fold(torch.cat(description, 1)), torch.cat([base, gap], 1)


def warp(sources: list[Tensor], flow: Tensor, carried: Tensor) -> tuple[Tensor, Tensor]:
    """Move each source by its (B, 2S, H/2, W/2) flow: luma bicubically, colour bilinearly.

    Returns (B, 4S, H/2, W/2), how each differs from the carried luma at each pixel of a
    cell, and the (B, S, 3, H, W) pictures.
    """
    flows = functional.interpolate(flow, scale_factor=2.0, mode="nearest").split(2, 1)
    moved = [
        torch.cat([sample(ycc[:, :1], by, "bicubic"), sample(ycc[:, 1:], by)], 1)
        for ycc, by in zip(sources, flows, strict=True)
    ]
    misfit = (torch.cat([ycc[:, :1] for ycc in moved], 1) - carried[:, :1]) * 4
    return functional.pixel_unshuffle(misfit, 2), torch.stack(moved, 1)


def blend(controls: Tensor, carried: Tensor, moved: Tensor, share: Tensor) -> Tensor:
    """The (B, 3, H, W) picture that the network's controls make of the candidates."""
    share = share[:, None, None, None]
    lean, side, trust, residual = functional.pixel_shuffle(controls[:, :COLOUR], 2).split(1, 1)
    first, last = moved[:, 0], moved[:, -1]
    integrated = carried[:, :1] + lean * carried[:, 1:]
    warped = torch.lerp(first[:, :1], last[:, :1], share + side)
    y = torch.lerp(integrated, warped, 0.5 + 0.5 * squash(trust * 2)) + RESIDUAL_GAIN * residual
    colour = functional.interpolate(controls[:, COLOUR:GATES], scale_factor=2.0, mode="nearest")
    chroma = torch.lerp(first[:, 1:], last[:, 1:], share + colour[:, :1])
    return torch.cat([y, chroma + RESIDUAL_GAIN * colour[:, 1:]], 1)


def cells(pixels: int, outputs: int, device: torch.device) -> Tensor:
    """The cell under each of `outputs` places along a side of `pixels` input pixels."""
    return (2 * torch.arange(outputs, device=device) + 1) * pixels // (4 * outputs)


def carry_detail(
    details: list[Tensor], flow: Tensor, gates: Tensor, shape: tuple[int, int]
) -> Tensor:
    """Sum (B, 1, H', W') details, each moved by whole output pixels and weighted by its gate.

    `shape` is the input's height and width before padding.
    """
    (height, width), device = details[0].shape[-2:], flow.device
    rows, columns = cells(shape[0], height, device), cells(shape[1], width, device)
    ys, xs = (torch.arange(n, device=device, dtype=torch.int32) for n in (height, width))

    def enlarged(x: Tensor) -> Tensor:
        return x.index_select(-1, columns).index_select(-2, rows)

    def moved(number: int) -> Tensor:
        x = enlarged((flow[:, 2 * number] * (width / shape[1])).round().int()) + xs
        y = enlarged((flow[:, 2 * number + 1] * (height / shape[0])).round().int()) + ys[:, None]
        place = y.clamp_(0, height - 1).mul_(width).add_(x.clamp_(0, width - 1))
        found = details[number].flatten(1).gather(1, place.flatten(1).long()).view_as(place)
        return (found * enlarged(gates[:, number]))[:, None]

    return sum(map(moved, range(1, len(details))), moved(0))


def finish(
    ycc: Tensor,
    details: list[Tensor],
    flow: Tensor,
    gates: Tensor,
    shape: tuple[int, int, int],
    size: tuple[int, int],
) -> Tensor:
    """One picture cropped to `shape`, enlarged and given its details, as (H', W', C) bytes."""
    ycc = ycc[:, : shape[2], : shape[0], : shape[1]]
    image = enlarge(to_rgb(ycc) if ycc.shape[1] == 3 else ycc, size)
    if details:
        image = image + carry_detail(details, flow, gates, shape[:2])
    return to_bytes(image)


def to_bytes(image: Tensor) -> Tensor:
    """(1, C, H, W) from 0 to 1, as (H, W, C) bytes."""
    levels = (image[0] * 255 + 0.5).clamp_(0, 255).permute(1, 2, 0)
    return levels.to(torch.uint8, memory_format=torch.contiguous_format)
