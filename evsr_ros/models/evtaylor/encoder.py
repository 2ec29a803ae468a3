"""The encoder, which the paper takes from MoTIF: two frames to F0, F(0,1) and F1."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.models.evtaylor.options import EvTaylorOptions
from evsr_ros.models.hourglass import activated, both, doubled, each
from evsr_ros.models.layers import Residuals, conv, head
from evsr_ros.models.sampling import displaced, sample

_TAPS = 9


class FeatureExtractor(nn.Module):
    """A convolution and residual blocks."""

    def __init__(self, inputs: int, channels: int, blocks: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(activated(inputs, channels), Residuals(channels, 2 * blocks))

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.layers(torch.cat(inputs, dim=1).contiguous(memory_format=torch.channels_last))


class DeformableConvolution(nn.Module):
    """A modulated 3x3 convolution whose taps are moved, for each group of channels, by a guide."""

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.groups = groups
        self.offsets = head(channels, groups * 3 * _TAPS)
        self.kernel = conv(channels, channels)

    def forward(self, x: Tensor, guide: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        grouped = x.float().reshape(batch * self.groups, -1, height, width)
        dx, dy, mask = self.offsets(guide).reshape(-1, 3, _TAPS, height, width).unbind(1)
        tap = torch.arange(_TAPS, device=x.device)[:, None, None]
        # All taps at once take the fewest launches; one at a time takes a ninth of the memory.
        step = _TAPS if torch.is_grad_enabled() else 1
        total = None
        for first in range(0, _TAPS, step):
            taps = slice(first, first + step)
            at_x, at_y = displaced(dx[:, taps], dy[:, taps])
            at_x, at_y = at_x + (tap[taps] % 3 - 1), at_y + (tap[taps] // 3 - 1)
            values = sample(grouped, at_x.flatten(1, 2), at_y.flatten(1, 2), "zeros")
            values = values * mask[:, taps].sigmoid().flatten(1, 2)[:, None]
            part = functional.conv2d(
                values.reshape(batch, -1, height, width),
                self.kernel.weight.flatten(2)[:, :, taps].flatten(1)[:, :, None, None],
                self.kernel.bias if total is None else None,
            )
            total = part if total is None else total + part
        assert total is not None
        return total


class PyramidAlignment(nn.Module):
    """Aligns both frames' features to the middle, from coarse to fine, and merges them."""

    def __init__(self, channels: int, levels: int, groups: int) -> None:
        super().__init__()

        def each_level(inputs: int, count: int, stride: int = 1) -> nn.ModuleList:
            return nn.ModuleList(
                nn.Sequential(activated(inputs, channels, stride), activated(channels, channels))
                for _ in range(count)
            )

        self.shrink = each_level(channels, levels - 1, stride=2)
        self.compare = each_level(2 * channels, levels)
        self.align = nn.ModuleList(DeformableConvolution(channels, groups) for _ in range(levels))
        self.cascade_guide, self.cascade_features = (
            nn.ModuleList(activated(2 * channels, channels) for _ in range(levels - 1))
            for _ in range(2)
        )
        self.merge = conv(2 * channels, channels, 1)

    def forward(self, frames: Tensor) -> Tensor:
        """(2 B, C, H, W), `both` frames, to (B, C, H, W)."""
        pyramid = [frames]
        for shrink in self.shrink:
            pyramid.append(shrink(pyramid[-1]))
        guide = aligned = frames
        for level, own in reversed(list(enumerate(pyramid))):
            finer = self.compare[level](torch.cat([own, both(*reversed(each(own)))], dim=1))
            if own is pyramid[-1]:
                guide, aligned = finer, self.align[level](own, finer)
                continue
            guide = self.cascade_guide[level](torch.cat([finer, 2 * doubled(guide, own)], dim=1))
            moved = self.align[level](own, guide)
            aligned = self.cascade_features[level](torch.cat([moved, doubled(aligned, own)], dim=1))
        return self.merge(torch.cat(each(aligned), dim=1))


class BidirectionalConvLstm(nn.Module):
    """One ConvLSTM cell, run along a sequence in both directions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gates = conv(2 * channels, 4 * channels)
        self.merge = conv(2 * channels, channels, 1)

    def forward(self, sequence: list[Tensor]) -> list[Tensor]:
        steps = [both(*pair) for pair in zip(sequence, reversed(sequence), strict=True)]
        hidden = cell = torch.zeros_like(steps[0])
        states = []
        for step in steps:
            write, keep, show, news = self.gates(torch.cat([step, hidden], dim=1)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + write.sigmoid() * news.tanh()
            hidden = show.sigmoid() * cell.tanh()
            states.append(each(hidden))
        return [
            self.merge(torch.cat([forward, backward], dim=1))
            for (forward, _), (_, backward) in zip(states, reversed(states), strict=True)
        ]


class Encoder(nn.Module):
    """Residual blocks per frame, alignment into a middle feature, a ConvLSTM and a trunk."""

    def __init__(self, options: EvTaylorOptions) -> None:
        super().__init__()
        channels = options.channels
        self.frame = FeatureExtractor(3, channels, options.frame_blocks)
        self.alignment = PyramidAlignment(
            channels, options.alignment_levels, options.alignment_groups
        )
        self.lstm = BidirectionalConvLstm(channels)
        self.trunk = Residuals(channels, 2 * options.trunk_blocks)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """`both` (2 B, 3, H, W) keyframes to both their features, and to the (B, ...) F(0,1)."""
        frames = self.frame(images * 2 - 1)
        first, last = each(frames)
        sequence = self.lstm([first, self.alignment(frames), last])
        first, middle, last = self.trunk(torch.cat(sequence)).chunk(3)
        return both(first, last), middle
