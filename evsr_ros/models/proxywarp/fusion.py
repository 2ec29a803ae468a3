"""The networks that merge candidates: synthesis fusion, warp fusion and attention averaging."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evsr_ros.models.hourglass import (
    RESIDUAL_GAIN,
    Hourglass,
    blend,
    distance_from_keyframes,
    plane,
)
from evsr_ros.models.proxywarp.options import ProxyWarpOptions

_WARPING_PRIOR = 0.1  # with `residuals`, training starts from synthesis


class Fusion(nn.Module):
    """Fuses candidates that come from the first and the second keyframe in turn."""

    def __init__(self, options: ProxyWarpOptions, candidates: int, context_channels: int) -> None:
        super().__init__()
        self.options = options
        inputs = 3 * candidates + (context_channels + 1) * options.context
        outputs = 3 + candidates * options.residuals
        self.unet = Hourglass(inputs, outputs, options.fusion_widths, options.residuals)

    def forward(self, candidates: Sequence[Tensor], time: Tensor, *context: Tensor) -> Tensor:
        extra = (*context, plane(time * 2 - 1, candidates[0])) if self.options.context else ()
        fused = self.unet(_contrasted(candidates), *extra).float()
        if not self.options.residuals:
            return fused
        residual, logits = fused.tensor_split([3], dim=1)
        nearness = torch.stack([1 - time, time], dim=1).repeat(1, len(candidates) // 2)
        correction = RESIDUAL_GAIN * distance_from_keyframes(time) * residual
        return blend(candidates, nearness, logits) + correction


class AttentionAveraging(nn.Module):
    """Section III-E: blends the synthesised and the warped frame, pixel by pixel."""

    def __init__(self, options: ProxyWarpOptions, context_channels: int) -> None:
        super().__init__()
        self.options = options
        inputs = 6 + context_channels * options.context
        self.unet = Hourglass(inputs, 2, options.fusion_widths, options.residuals)

    def forward(self, synthesised: Tensor, warped: Tensor, *context: Tensor) -> Tensor:
        candidates = [synthesised, warped]
        logits = self.unet(_contrasted(candidates), *(context if self.options.context else ()))
        one = synthesised.new_ones(len(synthesised))
        prior = torch.stack([one, one * _WARPING_PRIOR if self.options.residuals else one], dim=1)
        return blend(candidates, prior, logits)


def _contrasted(candidates: Sequence[Tensor]) -> Tensor:
    """The first image and the others' differences from it, which half precision would lose."""
    first, *others = candidates
    return torch.cat([first - 0.5, *(other - first for other in others)], dim=1) * 4
