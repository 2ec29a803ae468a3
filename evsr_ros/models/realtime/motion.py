"""The once-per-interval half of the network: what moved between two keyframes."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.models.brightness import integrate, log_change
from evsr_ros.models.layers import Conv, Residuals, Rise, as_input, conv, head
from evsr_ros.models.realtime.pixels import MAX_LOG_CHANGE, fold, sample, squash

VOXEL_BINS = 6
CUE_CHANNELS = 12


class Motion(NamedTuple):
    fine: Tensor
    """Features at half size."""
    coarse: Tensor
    """Features at quarter size."""
    flows: list[Tensor]
    """Successive (B, 4, h, w) estimates, in input pixels, from the middle to both keyframes."""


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

    It includes a Lucas-Kanade step, whose products small convolutions are slow to learn.
    """
    step, energy = lucas_kanade(a, b)
    pictures = functional.pixel_unshuffle(torch.cat([(a + b - 1) * 2, (b - a) * 4], 1), 2)
    return torch.cat([pictures, step * 4, (energy + 1e-5).log() * 0.25 + 1.5], 1)


class Refinement(nn.Module):
    """Warps both keyframes to the middle, and corrects the flow from how they differ."""

    def __init__(self, channels: int, depth: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.cues = conv(CUE_CHANNELS + 4, channels)
        self.body = Residuals(channels, depth)
        self.flow = head(channels, 4)

    def forward(self, x: Tensor, flow: Tensor, lumas: Tensor) -> tuple[Tensor, Tensor]:
        """`lumas` (B, 2, 2h, 2w) is at twice the resolution of the features `x`."""
        batch, _, height, width = lumas.shape
        by = doubled(flow.detach(), lumas).reshape(2 * batch, 2, height, width) * (2 / self.stride)
        moved = sample(lumas.reshape(2 * batch, 1, height, width), by).view_as(lumas)
        cues = torch.cat([match_cues(moved[:, :1], moved[:, 1:]), flow * 0.125], 1)
        x = self.body(self.cues(as_input(cues, self.cues), x, relu=True))
        return x, flow + self.flow(x).float() * (self.stride / 4)


class MotionNet(nn.Module):
    """A U-Net over both keyframes and their voxel grid, refining the flow from coarse to fine."""

    def __init__(self, widths: tuple[int, int, int], depth: int, rounds: int) -> None:
        super().__init__()
        half, quarter, eighth = widths
        self.stem = folded_conv(6 + VOXEL_BINS, half)
        self.to_quarter = conv(half, quarter, stride=2)
        self.to_eighth = conv(quarter, eighth, stride=2)
        self.to_sixteenth = conv(eighth, eighth, stride=2)
        self.widest = Residuals(eighth, 2 * depth)
        self.up_eighth = Rise(eighth, eighth)
        self.guess = head(eighth, 4)
        self.coarse = Refinement(eighth, depth, 8)
        self.up_quarter = Rise(eighth, quarter)
        self.rounds = nn.ModuleList(Refinement(quarter, depth, 4) for _ in range(rounds))

    def forward(self, described: Tensor, lumas: Tensor, rounds: int) -> Motion:
        """`described` is from `describe_pair`, and `lumas` (B, 2, H, W) the two keyframes'."""
        x2 = self.stem(as_input(described, self.stem), relu=True)
        x4 = self.to_quarter(x2, relu=True)
        x8 = self.to_eighth(x4, relu=True)
        x8 = self.up_eighth(self.widest(self.to_sixteenth(x8, relu=True)), x8)
        lumas2 = functional.avg_pool2d(lumas, 2)
        odd = (0, x4.shape[-1] % 2, 0, x4.shape[-2] % 2)
        lumas4 = functional.pad(functional.avg_pool2d(lumas2, 2), odd, mode="replicate")
        guess = self.guess(x8).float() * 4
        x8, flow = self.coarse(x8, guess, lumas4)
        flows = [guess, flow]
        x4, flow = self.up_quarter(x8, x4), doubled(flow, x4)
        for refinement in self.rounds[:rounds]:
            x4, flow = refinement(x4, flow, lumas2)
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
