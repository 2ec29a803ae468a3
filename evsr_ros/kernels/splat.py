"""Softmax splatting (Niklaus and Liu, 2020): the torch definition and its CUDA kernels.

Channels come last. Each sample has S sources of one size, which are splatted onto one result.
"""

from __future__ import annotations

from itertools import product
from typing import Any

import torch
from torch import Tensor

from evsr_ros.kernels import cuda

_SPLAT = cuda.Kernel("splat.cu", "splat")
_GRADIENT = cuda.Kernel("splat.cu", "splat_gradient")

_LARGEST_IMPORTANCE = 20.0  # keeps exp() and its sums far from overflow
_CHUNK_VALUES = 1 << 20  # on a CPU, the definition's temporaries then stay in the cache


def softmax_splat(
    values: Tensor, flow: Tensor, importance: Tensor, epsilon: float = 1e-7
) -> tuple[Tensor, Tensor]:
    """Move each pixel along its flow; where pixels collide, weigh them by exp(importance).

    `values` is (B, S, H, W, C), `flow` (B, S, H, W, 2) in pixels, x then y, and `importance`
    (B, S, H, W, 1). Returns the (B, H, W, C) weighted mean, which fades to 0 in holes, where the
    weight is below `epsilon`, and the (B, H, W, 1) summed weight. Both are float32.
    """
    weight = importance.float().clamp(max=_LARGEST_IMPORTANCE).exp()
    sums = sum_splat(torch.cat([values * weight, weight], dim=-1), flow)
    weighted, total = sums.split([values.shape[-1], 1], dim=-1)
    return weighted / (total + epsilon), total


def sum_splat(values: Tensor, flow: Tensor) -> Tensor:
    """Add each pixel, bilinearly, to the four around where it lands. Shapes as `softmax_splat`.

    What lands outside, or has a flow that is not finite, is dropped.
    """
    values, flow = values.float().contiguous(), flow.float().contiguous()
    if cuda.accelerates(values):
        return _KernelSplat.apply(values, flow)
    return _definition(values, flow)


def _definition(values: Tensor, flow: Tensor) -> Tensor:
    samples, _, height, width, channels = values.shape
    x = flow[..., 0] + torch.arange(width, device=flow.device)
    y = flow[..., 1] + torch.arange(height, device=flow.device)[:, None]
    # A border of one pixel takes what lands outside, so no corner needs a test of its own.
    seen = (x > -1) & (x < width) & (y > -1) & (y < height)
    x, y = x.where(seen, -1), y.where(seen, -1)
    left, top = x.detach().floor(), y.detach().floor()
    sample = torch.arange(samples, device=flow.device)[:, None, None, None]
    corner = (sample * (height + 2) + top.long() + 1) * (width + 2) + left.long() + 1

    result = values.new_zeros(samples * (height + 2) * (width + 2), channels)
    columns = (
        values.reshape(-1, channels),
        corner.reshape(-1),
        (x - left).reshape(-1, 1),
        (y - top).reshape(-1, 1),
    )
    whole = values.is_cuda or values.requires_grad
    rows = corner.numel() if whole else _CHUNK_VALUES // channels
    for value, first, right, lower in zip(*(each.split(rows) for each in columns), strict=True):
        for (dx, along_x), (dy, along_y) in product(
            enumerate((1 - right, right)), enumerate((1 - lower, lower))
        ):
            target = (first + (dy * (width + 2) + dx))[:, None].expand(-1, channels)
            result.scatter_add_(0, target, value * (along_x * along_y))
    return result.view(samples, height + 2, width + 2, channels)[:, 1:-1, 1:-1]


class _KernelSplat(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, flow: Tensor) -> Tensor:
        context.save_for_backward(values, flow)
        result = values.new_zeros(values.shape[0], *values.shape[2:])
        _SPLAT(values.numel(), values, flow, *values.shape[1:], result)
        return result

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        values, flow = context.saved_tensors
        by_result = gradients[0].contiguous()
        by_values, by_flow = torch.zeros_like(values), torch.zeros_like(flow)
        _GRADIENT(values.numel(), values, flow, by_result, *values.shape[1:], by_values, by_flow)
        return by_values, by_flow
