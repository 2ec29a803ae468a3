"""The `event_integration` departure: a frame at input size, which the decoder then corrects."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.models.brightness import integrate
from evsr_ros.models.evtaylor.options import EvTaylorOptions
from evsr_ros.models.hourglass import (
    RESIDUAL_GAIN,
    Hourglass,
    blend,
    both,
    distance_from_keyframes,
    each,
    plane,
)

_WARPED_PRIOR = 0.02  # the flow means nothing until it is trained
_CANDIDATES = 4


def change_until(surface: Tensor, times: Tensor) -> Tensor:
    """(B, K, H, W) ON minus OFF from time 0 to (B, K) `times`, linear within a surface's bin."""
    on, off = surface[:, 0::4], surface[:, 1::4]
    bins = on.shape[1]
    ends = torch.arange(1, bins + 1, device=times.device)
    shares = functional.relu(1 - (times.clamp(0, 1)[:, :, None] * bins - ends).abs())
    return ((on - off)[:, None] * shares[:, :, :, None, None]).sum(dim=2)


def integrated(images: Tensor, surface: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """Each of `both` keyframes, carried to (B,) `time` by a surface in log brightness."""
    now, whole = change_until(surface, torch.stack([time, torch.ones_like(time)], 1)).split(1, 1)
    return each(integrate(images, both(now, now - whole).clamp(-5, 5)).clamp(0, 1))


class IntegrationNetwork(nn.Module):
    """Blends the keyframes as the events carry them to an instant, and as the flow does."""

    def __init__(self, options: EvTaylorOptions) -> None:
        super().__init__()
        self.bin_length = 1 / options.bins
        self.parts = (_CANDIDATES, 3, options.channels)
        inputs = 3 * (_CANDIDATES + 1) + 5 + options.channels
        self.unet = Hourglass(inputs, sum(self.parts), options.integration_widths, True)

    def forward(
        self, images: Tensor, warped: Tensor, surface: Tensor, middle: Tensor, time: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The (B, 3, H, W) frame and features for the decoder. `surface` is in log brightness."""
        times = [time - self.bin_length, time, time + self.bin_length, torch.ones_like(time)]
        earlier, now, later, whole = change_until(surface, torch.stack(times, 1)).split(1, dim=1)
        candidates = [*integrated(images, surface, time), *each(warped)]
        nearness = torch.stack([1 - time, time], dim=1)
        mean = torch.lerp(candidates[0], candidates[1], time[:, None, None, None])
        logits, residual, features = self.unet(
            mean * 4 - 2,
            (torch.cat(candidates, dim=1) - mean.repeat(1, _CANDIDATES, 1, 1)) * 4,
            torch.cat([now, whole - now, 4 * (now - earlier), 4 * (later - now)], dim=1).asinh(),
            plane(time * 2 - 1, mean),
            middle,
        ).split(self.parts, dim=1)
        frame = blend(candidates, torch.cat([nearness, _WARPED_PRIOR * nearness], dim=1), logits)
        return frame + RESIDUAL_GAIN * distance_from_keyframes(time) * residual, features
