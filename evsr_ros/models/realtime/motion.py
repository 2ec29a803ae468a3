"""The once-per-interval half of the network: what moved between two keyframes."""

from __future__ import annotations

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.models.brightness import integrate, log_change
from evsr_ros.models.dis import dis_field
from evsr_ros.models.layers import Conv, Detour, Residuals, as_input, conv, head
from evsr_ros.models.realtime.pixels import MAX_LOG_CHANGE, fold, sample, squash

VOXEL_BINS = 6
CUE_CHANNELS = 12


class Motion(NamedTuple):
    fine: Tensor
    """Features at half size."""
    coarse: Tensor
    """Features at quarter size."""
    flows: list[Tensor]
    """Successive (B, 4, H/4, W/4) estimates, in input pixels, from the middle to both keyframes."""


def folded_conv(inputs: int, outputs: int) -> Conv:
    """On a folded picture: a 4x6 convolution with stride 2, in a shape that runs fast."""
    return Conv(2 * inputs, outputs, (4, 3), (2, 1), (1, 1))


def doubled(flow: Tensor, like: Tensor) -> Tensor:
    """A smooth field at twice its resolution, cropped to the size of `like`."""
    flow = functional.interpolate(flow.contiguous(), scale_factor=2.0, mode="bilinear")
    return flow[..., : like.shape[-2], : like.shape[-1]]


def _window_mean(x: Tensor) -> Tensor:
    """`avg_pool2d(x, 6, 2, 2)` for even sides, ten times as fast on a CPU."""
    x = x[..., ::2, :] + x[..., 1::2, :]
    x = functional.pad((x[..., ::2] + x[..., 1::2]) / 36, (1, 1, 1, 1))
    x = x[..., :-2, :] + x[..., 1:-1, :] + x[..., 2:, :]
    return x[..., :-2] + x[..., 1:-1] + x[..., 2:]


def lucas_kanade(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """One damped step of flow from `a` to `b`, which are (B, 1, h, w).

    Returns two (B, 2, h/2, w/2): the flow in its own pixels, and the energy of the texture and of
    the change.
    """
    mean, change = (a + b) * 0.5, b - a
    around = functional.pad(mean, (1, 1, 1, 1), mode="replicate")
    gx = around[..., 1:-1, 2:] - around[..., 1:-1, :-2]
    gy = around[..., 2:, 1:-1] - around[..., :-2, 1:-1]
    products = torch.cat([gx * gx, gy * gy, gx * gy, gx * change, gy * change, change * change], 1)
    xx, yy, xy, xt, yt, tt = _window_mean(products).split(1, 1)
    damping = 2e-4 + 0.05 * (xx + yy) + 0.2 * tt
    xx, yy = xx + damping, yy + damping
    step = torch.cat([xy * yt - yy * xt, xy * xt - xx * yt], 1) / (xx * yy - xy * xy)
    return step, torch.cat([xx + yy, tt], 1)


def match_cues(a: Tensor, b: Tensor) -> Tensor:
    """How two (B, 1, h, w) pictures differ, as (B, 12, h/2, w/2).

    The first two channels are four times a Lucas-Kanade step, whose products small convolutions
    are slow to learn.
    """
    step, energy = lucas_kanade(a, b)
    pictures = functional.pixel_unshuffle(torch.cat([(a + b - 1) * 2, (b - a) * 4], 1), 2)
    return torch.cat([step * 4, pictures, (energy + 1e-5).log() * 0.25 + 1.5], 1)


def search_flow(luma0: Tensor, luma1: Tensor, causal: bool) -> Tensor:
    """(B, 4, H/4, W/4): a first guess of `Motion.flows`, by dense inverse search on the host.

    `predict` goes on from the second keyframe, so it needs only the flow from there.
    """
    greys = (torch.cat([luma0, luma1], 1) * 255 + 0.5).clamp(0, 255).byte().cpu().numpy()
    size = luma0.shape[-1] // 4, luma0.shape[-2] // 4

    def halfway(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[Any]:
        field = dis_field(first, second, quick=True)
        return cv2.resize(field, size, interpolation=cv2.INTER_AREA) / 2

    guesses = []
    for first, second in greys:
        back = halfway(second, first)
        guesses.append(np.dstack([back, -back if causal else halfway(first, second)]))
    return torch.from_numpy(np.stack(guesses)).to(luma0.device).permute(0, 3, 1, 2).contiguous()


class Refinement(nn.Module):
    """Warps both keyframes to the middle, and corrects the flow from how they differ."""

    def __init__(self, channels: int, depth: int, widest: int = 0) -> None:
        """With `widest` channels, it also looks further around, at half its resolution."""
        super().__init__()
        self.cues = conv(CUE_CHANNELS + 4, channels)
        self.wide = Detour(channels, widest, depth) if widest else nn.Identity()
        self.body = Residuals(channels, depth)
        self.flow = head(channels, 7)

    def forward(self, x: Tensor, flow: Tensor, lumas: Tensor) -> tuple[Tensor, Tensor]:
        """`lumas` (B, 2, H/2, W/2) is at twice the resolution of the features `x`."""
        batch, _, height, width = lumas.shape
        by = doubled(flow.detach(), lumas).reshape(2 * batch, 2, height, width) / 2
        moved = sample(lumas.reshape(2 * batch, 1, height, width), by).view_as(lumas)
        cues = match_cues(moved[:, :1], moved[:, 1:])
        seen = torch.cat([cues, flow.detach().asinh() * 0.5], 1)
        x = self.body(self.wide(self.cues(as_input(seen, self.cues), x, relu=True)))
        nudge, stride, straighten, stop = self.flow(x).float().split([4, 1, 1, 1], 1)
        # Besides a free nudge, it can take the step, make both flows agree, or call it still.
        step, bend = cues[:, :2] * (0.25 + stride), (flow[:, :2] + flow[:, 2:]) * straighten
        return x, flow * (1 - stop) + nudge - torch.cat([bend + step, bend - step], 1)


class MotionNet(nn.Module):
    """Refines a first guess of the flow, from both keyframes and their voxel grid."""

    def __init__(self, widths: tuple[int, int, int], depth: int, rounds: int) -> None:
        super().__init__()
        half, quarter, eighth = widths
        self.stem = folded_conv(6 + VOXEL_BINS, half)
        self.to_quarter = conv(half, quarter, stride=2)
        self.rounds = nn.ModuleList(
            Refinement(quarter, depth, 0 if number else eighth) for number in range(rounds)
        )

    def forward(self, described: Tensor, lumas: Tensor, guess: Tensor, rounds: int) -> Motion:
        """`described` is from `describe_pair`, `guess` from `search_flow`."""
        x2 = self.stem(as_input(described, self.stem), relu=True)
        x4, flows = self.to_quarter(x2, relu=True), [guess]
        lumas = functional.avg_pool2d(lumas, 2)
        for refinement in self.rounds[:rounds]:
            x4, flow = refinement(x4, flows[-1], lumas)
            flows.append(flow)
        return Motion(x2, x4, flows)


def describe_pair(
    ycc0: Tensor, ycc1: Tensor, counts: Tensor, voxels: Tensor, contrast: Tensor
) -> Tensor:
    """The folded input of `MotionNet`, from (B, 2, H, W) counts and the (B, 6, H, W) voxel grid."""
    change = log_change(counts, contrast).clamp(-MAX_LOG_CHANGE, MAX_LOG_CHANGE)
    luma0, luma1 = ycc0[:, :1], ycc1[:, :1]
    threshold = contrast.mean(1)[:, None, None, None]
    description = [
        luma0 * 4 - 2,
        luma1 * 4 - 2,
        (luma1 - luma0) * 4,
        (integrate(luma0, change).clamp(0, 1) - luma1) * 4,
        (ycc1[:, 1:] - ycc0[:, 1:]).abs().sum(1, keepdim=True) * 4,
        squash(counts.sum(1, keepdim=True) * threshold * 2),
        squash(voxels * threshold) * 4,
    ]
    return fold(torch.cat(description, 1))
