"""Convolutional building blocks of the real-time network and the upscaler."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.kernels.convolution import Compiled

_LEAK = 0.125
"""Without it, most units of a network this narrow die early in training and never return."""


def rectify(x: Tensor) -> Tensor:
    """In place."""
    return functional.leaky_relu_(x, _LEAK)


class Conv(nn.Conv2d):
    """A convolution that can add a tensor to its result and rectify it, faster once packed."""

    _packed: Callable[[Tensor, Tensor | None, float], Tensor] | None = None

    def pack(self) -> None:
        """Lay the weights out for one picture at a time on a CPU. They cannot learn afterwards."""
        if self.weight.dtype == torch.bfloat16:
            self._packed = _OneDnn(self)
        elif Compiled.suits(self):
            self._packed = Compiled(self)

    def forward(self, x: Tensor, plus: Tensor | None = None, relu: bool = False) -> Tensor:
        if self._packed:
            return self._packed(x, plus, _LEAK if relu else 1)
        x = super().forward(x)
        x = x if plus is None else x.add_(plus)
        return rectify(x) if relu else x


class _OneDnn:
    """A layer's weights laid out as torch's compiler would."""

    def __init__(self, layer: nn.Conv2d) -> None:
        self._weight, self._bias = layer.weight, layer.bias
        self._geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        self._packed: tuple[torch.Size, Tensor] | None = None

    def __call__(self, x: Tensor, plus: Tensor | None, leak: float) -> Tensor:
        fused = torch.ops.mkldnn._convolution_pointwise
        # The best layout depends on the input's size.
        if (packed := self._packed) is None or packed[0] != x.shape:
            reorder = torch.ops.mkldnn._reorder_convolution_weight
            packed = self._packed = x.shape, reorder(self._weight, *self._geometry, x.shape)
        kernel = packed[1], self._bias, *self._geometry
        if plus is None:
            return fused.default(x, *kernel, "none" if leak == 1 else "leaky_relu", [leak], "")
        x = fused.binary(x, plus, *kernel, "add", 1.0, None, [], "")
        return x if leak == 1 else functional.leaky_relu_(x, leak)


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> Conv:
    return Conv(inputs, outputs, kernel, stride, kernel // 2)


def head(inputs: int, outputs: int, kernel: int = 3) -> Conv:
    """A convolution that starts at zero, so that training starts from the unlearned answer."""
    layer = conv(inputs, outputs, kernel)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Residuals(nn.Module):
    """`depth` convolutions, with a skip around each two and around a first odd one.

    Each two start as the identity, so that a deeper network can start where a shallower one ended.
    """

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.odd = conv(channels, channels) if depth % 2 else None
        self.inner = nn.ModuleList(conv(channels, channels) for _ in range(depth // 2))
        self.outer = nn.ModuleList(head(channels, channels) for _ in range(depth // 2))

    def forward(self, x: Tensor) -> Tensor:
        if self.odd is not None:
            x = self.odd(x, x, relu=True)
        for inner, outer in zip(self.inner, self.outer, strict=True):
            x = outer(inner(x, relu=True), x)
        return x


class Rise(nn.Module):
    """Doubles the resolution, and crops to that of a skip connection, which it adds."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.project = head(inputs, outputs, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        x = self.project(x)
        # Autocast would enlarge in float32, for nothing.
        with torch.autocast(x.device.type, enabled=False):
            x = functional.interpolate(x, scale_factor=2.0, mode="nearest")
        return x[..., : skip.shape[-2], : skip.shape[-1]] + skip


class Detour(nn.Module):
    """Adds what `depth` convolutions find at half the resolution, where they see twice as far."""

    def __init__(self, channels: int, inner: int, depth: int) -> None:
        super().__init__()
        self.down = conv(channels, inner, stride=2)
        self.body = Residuals(inner, depth)
        self.up = Rise(inner, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(self.body(self.down(x, relu=True)), x)


def as_input(x: Tensor, layer: nn.Conv2d) -> Tensor:
    """`x` in the precision of a layer and in the layout that convolutions are fastest in."""
    return x.to(layer.weight.dtype, memory_format=torch.channels_last)
