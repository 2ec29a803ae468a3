"""Super-resolution of one picture, at any scale."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.models.brightness import luma
from evsr_ros.models.layers import Residuals, as_input, conv, head

_SHARPNESS = 0.09
"""Of the 4-neighbour Laplacian: undoes the blur of a pixel's area before bicubic enlarging."""


def resize(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Bicubic resampling of (B, C, H, W): as OpenCV's to enlarge and as Pillow's to shrink."""
    if image.shape[-2:] == size:
        return image
    if image.requires_grad:
        # The gradient of `interpolate` is slow, so apply its two matrices instead.
        rows, columns = (
            resize(torch.eye(old, device=image.device)[None, None], (old, new))[0, 0]
            for old, new in zip(image.shape[-2:], size, strict=True)
        )
        with torch.autocast(image.device.type, enabled=False):
            return rows.T @ (image.float() @ columns)
    shrinks = size[1] < image.shape[-1]
    return functional.interpolate(image, size, mode="bicubic", antialias=shrinks)


def sharpness(scale: float) -> float:
    """How much to sharpen before enlarging by `scale`; nothing at 1."""
    return _SHARPNESS * (1 - scale**-2)


def sharpening(y: Tensor, scale: float) -> Tensor:
    """What to add to (B, 1, H, W) luma before enlarging it by `scale`."""
    around = functional.pad(y, (1, 1, 1, 1), mode="replicate")
    rows = around[..., :-2, 1:-1] + around[..., 2:, 1:-1]
    columns = around[..., 1:-1, :-2] + around[..., 1:-1, 2:]
    return (4 * y - rows - columns) * sharpness(scale)


def enlarge(image: Tensor, size: tuple[int, int]) -> Tensor:
    """The unlearned enlargement of (B, 1 or 3, H, W), to which learned detail is added."""
    y = luma(image) if image.shape[1] == 3 else image
    return resize((image + sharpening(y, size[1] / image.shape[-1])).clamp(0, 1), size)


def _shuffle(x: Tensor, factor: int) -> Tensor:
    """A pixel shuffle to one channel. With no gradient it moves eight bytes at a time."""
    if x.requires_grad:
        return functional.pixel_shuffle(x, factor)
    rows = x.permute(0, 2, 3, 1).contiguous().view(torch.int64).unflatten(3, (factor, -1))
    return rows.transpose(2, 3).flatten(3).flatten(1, 2).contiguous().view(x.dtype)[:, None]


class Upscaler(nn.Module):
    """Predicts the luma detail that `enlarge` misses, at twice or four times the size."""

    def __init__(self, channels: int = 32, blocks: int = 3) -> None:
        super().__init__()
        self.stem = conv(4, channels)
        self.body = Residuals(channels, 2 * blocks)
        self.twice = head(channels, 16)
        self.fourfold = head(channels, 64)

    def features(self, y: Tensor, context: Tensor | None = None) -> Tensor:
        """(B, 1, H, W) luma to features at half its size, to which `context` is added."""
        even = functional.pad(y, (0, y.shape[-1] % 2, 0, y.shape[-2] % 2), mode="replicate")
        x = self.stem(as_input(functional.pixel_unshuffle(even * 4 - 2, 2), self.stem))
        if context is not None:
            x = x + context[..., : x.shape[-2], : x.shape[-1]]
        return self.body(x)

    def detail(self, y: Tensor, features: Tensor, size: tuple[int, int]) -> Tensor:
        """(B, 1, *size): what to add to `enlarge(y, size)`."""
        height, width = y.shape[-2:]
        scale, layer = (2, self.twice) if size[1] <= 2 * width else (4, self.fourfold)
        native = height * scale, width * scale
        detail = _shuffle(layer(features), 2 * scale)[..., : native[0], : native[1]].float() * 0.1
        if size == native:
            return detail
        return resize(enlarge(y, native) + detail, size) - enlarge(y, size)

    def forward(self, image: Tensor, size: tuple[int, int]) -> Tensor:
        """(B, 3, H, W) to (B, 3, *size)."""
        if image.shape[-2:] == torch.Size(size):
            return image
        y = luma(image)
        return enlarge(image, size) + self.detail(y, self.features(y), size)
