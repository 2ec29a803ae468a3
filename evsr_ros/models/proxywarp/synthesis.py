"""The proxy-guided synthesis module (section III-C, figure 2)."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evsr_ros.models.brightness import integrate
from evsr_ros.models.hourglass import RESIDUAL_GAIN, Hourglass, both, each
from evsr_ros.models.proxywarp.fusion import Fusion
from evsr_ros.models.proxywarp.options import ProxyWarpOptions


class SynthesisBranch(nn.Module):
    """Carries a frame through T slices of events, one proxy at a time.

    With one slice it is direct synthesis (f1, equation 1), and with more it is transitional
    synthesis (f2, equation 2).
    """

    def __init__(self, options: ProxyWarpOptions) -> None:
        super().__init__()
        self.integrates = options.event_integration
        inputs = 3 + options.bins + 3 * self.integrates
        self.unet = Hourglass(inputs, 3, options.synthesis_widths, self.integrates)

    def forward(self, image: Tensor, slices: Tensor, elapsed: Tensor) -> Tensor:
        """A (N, 3, H, W) keyframe through (N, T, bins, H, W) volumes that span (N,) `elapsed`."""
        for volume in slices.unbind(1):
            inputs = image * 4 - 2, volume.asinh()
            if self.integrates:
                carried = integrate(image, volume.sum(1, keepdim=True).clamp(-5, 5)).clamp(0, 1)
                gain = RESIDUAL_GAIN * elapsed.sqrt()[:, None, None, None]
                image = carried + gain * self.unet(*inputs, carried * 4 - 2)
            else:
                image = self.unet(*inputs).float()
        return image


class ProxyGuidedSynthesis(nn.Module):
    """Each branch from both keyframes, and the synthesis fusion of their candidates."""

    def __init__(self, options: ProxyWarpOptions) -> None:
        super().__init__()
        self.proxies = list(options.proxies)
        self.branches = nn.ModuleList(SynthesisBranch(options) for _ in self.proxies)
        self.fusion = Fusion(options, 2 * len(self.proxies), context_channels=2 * options.bins + 6)

    def forward(
        self, images: Tensor, slices: Tensor, volumes: Tensor, time: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """The synthesised (B, 3, H, W) frame and its candidates.

        `images`, every branch's `slices` in a row, and the `volumes` from the instant to the
        keyframes each hold `both` directions.
        """
        elapsed = both(time, 1 - time)
        candidates = [
            candidate
            for branch, own in zip(self.branches, slices.split(self.proxies, dim=1), strict=True)
            for candidate in each(branch(images, own, elapsed))
        ]
        context = each(torch.cat([images * 4 - 2, volumes.asinh()], dim=1))
        return self.fusion(candidates, time, *context), candidates
