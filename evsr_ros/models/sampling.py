"""Bilinear sampling at pixel coordinates, and backward warping."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional


def displaced(dx: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    """The x and y at which each pixel ends, from (..., H, W) displacements."""
    height, width = dx.shape[-2:]
    return (
        dx.float() + torch.arange(width, device=dx.device),
        dy.float() + torch.arange(height, device=dy.device)[:, None],
    )


def sample(image: Tensor, x: Tensor, y: Tensor, padding: str = "border") -> Tensor:
    """(B, C, H, W) at (B, h, w) pixel coordinates, as (B, C, h, w) float32."""
    height, width = image.shape[-2:]
    grid = torch.stack([(x + 0.5) * (2 / width), (y + 0.5) * (2 / height)], dim=-1) - 1
    return functional.grid_sample(image.float(), grid, padding_mode=padding, align_corners=False)


def backward_warp(image: Tensor, flow: Tensor) -> Tensor:
    """Fetch each pixel from where its (B, 2, H, W) flow, in pixels, points in `image`."""
    return sample(image, *displaced(*flow.unbind(1)))
