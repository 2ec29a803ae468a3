"""Convolutional building blocks of the real-time network and the upscaler."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)


def head(inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
    """A convolution that starts at zero, so that training starts from the unlearned answer."""
    layer = conv(inputs, outputs, kernel)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Residuals(nn.Module):
    """`depth` convolutions, with a skip around each two and around a last odd one."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(conv(channels, channels) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        skip = x
        for number, layer in enumerate(self.layers, 1):
            x = layer(x)
            if number % 2 == 0:
                x = skip = x.add_(skip)
            elif number == len(self.layers):
                x = x.add_(skip).relu_()
            else:
                x = x.relu_()
        return x


class Rise(nn.Module):
    """Doubles the resolution, and crops to that of a skip connection, which it adds."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.project = conv(inputs, outputs, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.project(x)
        # Autocast would enlarge in float32, for nothing.
        with torch.autocast(x.device.type, enabled=False):
            x = functional.interpolate(x, scale_factor=2.0, mode="nearest")
        return x[..., : skip.shape[-2], : skip.shape[-1]] + skip


def as_input(x: Tensor, layer: nn.Conv2d) -> Tensor:
    """`x` in the precision of a layer and in the layout that convolutions are fastest in."""
    return x.to(layer.weight.dtype, memory_format=torch.channels_last)
