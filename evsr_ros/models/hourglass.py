"""The skip-connected hourglass (U-Net) of both papers, and a blend of images that it steers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.models.layers import conv, head

Width = Annotated[int, Field(ge=1, le=1024)]
Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)]

RESIDUAL_GAIN = 0.1
"""Corrections to an image are small, so a layer's natural range is scaled down to them."""
_SLOPE = 0.1


def activated(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """A 3x3 convolution and a leaky ReLU, initialised to keep the signal's size."""
    layer = conv(inputs, outputs, stride=stride)
    nn.init.kaiming_normal_(layer.weight, _SLOPE)
    return nn.Sequential(layer, nn.LeakyReLU(_SLOPE, inplace=True))


def doubled(x: Tensor, like: Tensor) -> Tensor:
    """Enlarge by two, and crop to the size of `like`, which may be odd."""
    with torch.autocast(x.device.type, enabled=False):
        x = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
    return x[..., : like.shape[-2], : like.shape[-1]]


def plane(numbers: Tensor, like: Tensor) -> Tensor:
    """(B,) numbers as a (B, 1, H, W) channel of the size of `like`."""
    return numbers[:, None, None, None].expand(-1, 1, *like.shape[-2:])


def both(first: Tensor, second: Tensor) -> Tensor:
    """Two (B, ...) directions as one (2 B, ...) batch, in which each sample's two are adjacent."""
    return torch.stack([first, second], dim=1).flatten(0, 1)


def each(directions: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `both`."""
    first, second = directions.unflatten(0, (-1, 2)).unbind(1)
    return first, second


class Hourglass(nn.Module):
    """A U-Net with two convolutions a level, each level half the size of the one above."""

    def __init__(
        self, inputs: int, outputs: int, widths: Sequence[int], start_at_zero: bool = False
    ) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(activated(above, width), activated(width, width))
            for above, width in pairwise((inputs, *widths))
        )
        rising = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(activated(below, width) for below, width in rising)
        self.join = nn.ModuleList(activated(2 * width, width) for _, width in rising)
        self.last = (head if start_at_zero else conv)(widths[0], outputs)

    def forward(self, *inputs: Tensor) -> Tensor:
        """(B, *, H, W) inputs of any size, whose channels are joined, to (B, outputs, H, W)."""
        x = torch.cat(inputs, dim=1).contiguous(memory_format=torch.channels_last)
        skips: list[Tensor] = []
        for level in self.down:
            x = level(functional.avg_pool2d(x, 2, ceil_mode=True) if skips else x)
            skips.append(x)
        skips.pop()
        for narrow, join in zip(self.narrow, self.join, strict=True):
            skip = skips.pop()
            x = join(torch.cat([doubled(narrow(x), skip), skip], dim=1))
        return self.last(x)


def blend(candidates: Sequence[Tensor], prior: Tensor, logits: Tensor) -> Tensor:
    """Mix K (B, 3, H, W) images by (B, K) `prior` weights that (B, K, H, W) `logits` adjust."""
    weights = (logits.float() + prior.clamp(min=1e-6).log()[:, :, None, None]).softmax(dim=1)
    return (torch.stack(list(candidates), dim=1) * weights[:, :, None]).sum(dim=1)


def distance_from_keyframes(time: Tensor) -> Tensor:
    """(B, 1, 1, 1): how the spread of a random walk pinned at both keyframes grows, 1 midway."""
    return 2 * (time * (1 - time)).clamp(min=0).sqrt()[:, None, None, None]
