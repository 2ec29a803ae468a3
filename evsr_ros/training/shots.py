"""What a source of training pictures delivers, and the chance that all sources draw on."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

STEPS = 16
"""Pictures in an interval of a shot's film."""


@dataclass(frozen=True)
class Shots:
    """Two intervals of a flawless view: from time -1 through 0 to 1."""

    film: Tensor
    """(B, 2 * STEPS + 1, H, W): evenly spaced luma at the input's size."""
    times: Tensor
    """(B, T) instants of the second interval."""
    frames: Tensor
    """(B, 3 + T, 3, H', W'): large pictures at -1, 0, 1 and `times`."""
    motion: Tensor
    """(B, 1 + T, 6, H, W): `Clips.motion` at 0.5 and at `times`."""

    @staticmethod
    def join(parts: list[Shots]) -> Shots:
        return Shots(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(Shots)))


class Dice:
    """Seeded random tensors on a device, and random numbers on the host."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device).manual_seed(seed)
        self._host = torch.Generator().manual_seed(seed)

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device) * (high - low) + low

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def chance(self, probability: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < probability

    def integers(self, stop: int, *shape: int) -> Tensor:
        return torch.randint(stop, shape, generator=self.generator, device=self.device)

    def direction(self, *shape: int) -> Tensor:
        """Complex numbers of length one."""
        return (1j * self.uniform(0, 2 * math.pi, *shape)).exp()

    def number(self, low: float = 0.0, high: float = 1.0) -> float:
        return low + (high - low) * torch.rand((), generator=self._host).item()

    def below(self, stop: int) -> int:
        return int(torch.randint(stop, (), generator=self._host))


def recolouring(batch: int, dice: Dice) -> Callable[[Tensor], Tensor]:
    """Gives each sample of (B, N, 3, H, W) its own tone curve, balance and order of colours."""
    each = batch, 1, 1, 1, 1
    order = (torch.arange(3, device=dice.device) + dice.integers(3, batch, 1)) % 3
    mixing = torch.eye(3, device=dice.device)[order][:, None]
    gain = dice.uniform(0.55, 1.15, *each) * dice.uniform(0.9, 1.1, batch, 1, 3, 1, 1)
    gamma, inverted = dice.log_uniform(0.7, 1.5, *each), dice.chance(0.1, *each).float()

    def recolour(images: Tensor) -> Tensor:
        images = (mixing @ images.flatten(3)).view(images.shape)
        images = images.clamp_min_(1e-6).log_().mul_(gamma).exp_().mul_(gain).clamp_max_(1)
        return images.sub_(inverted).abs_()

    return recolour
