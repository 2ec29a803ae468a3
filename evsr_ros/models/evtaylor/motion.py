"""The Taylor network (figure 3, equations 10 and 11) and the occlusion estimation network.

Both directions share weights and go through as one batch. Each counts time from its own
keyframe: `elapsed` is t for the forward one and 1 - t for the backward one.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import factorial

import torch
from torch import Tensor, nn

from evsr_ros.models.evtaylor.encoder import FeatureExtractor
from evsr_ros.models.evtaylor.options import EvTaylorOptions
from evsr_ros.models.hourglass import Hourglass, activated, plane
from evsr_ros.models.layers import conv


def taylor_sum(derivatives: Sequence[Tensor], elapsed: Tensor) -> Tensor:
    """The sum of F^(k) t^k / k! over the (B, C, H, W) derivatives of order 1, 2, ..."""
    t = elapsed[:, None, None, None]
    terms = [each * (t**order / factorial(order)) for order, each in enumerate(derivatives, 1)]
    return sum(terms[1:], terms[0])


class FusionNetwork(nn.Module):
    """Figure 7: a 1x1 convolution for the frame's features, one for the events', and a 3x3."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.frame, self.events = conv(channels, channels, 1), conv(channels, channels, 1)
        self.merge = activated(2 * channels, channels)

    def forward(self, frame: Tensor, events: Tensor) -> Tensor:
        return self.merge(torch.cat([self.frame(frame), self.events(events)], dim=1))


class TaylorNetwork(nn.Module):
    """From a frame's features and a voxel grid to the flow features of any instant."""

    def __init__(self, options: EvTaylorOptions) -> None:
        super().__init__()
        channels = options.channels
        self.order = options.order
        self.voxel_features = FeatureExtractor(2 * options.bins, channels, options.event_blocks)
        self.fusion = FusionNetwork(channels)
        self.derivative = Hourglass(channels, channels, options.derivative_widths)

    def forward(self, features: Tensor, voxels: Tensor) -> list[Tensor]:
        """The derivatives of order 1 to n: G applied again and again to the 0th-order feature."""
        orders = [self.fusion(features, self.voxel_features(voxels))]
        for _ in range(self.order):
            orders.append(self.derivative(orders[-1]))
        return orders[1:]

    def flow_features(self, derivatives: list[Tensor], elapsed: Tensor) -> Tensor:
        return taylor_sum(derivatives, elapsed)


class PlainFlowNetwork(nn.Module):
    """The ablation without the Taylor network: a U-Net, given the time, runs at each instant."""

    def __init__(self, options: EvTaylorOptions) -> None:
        super().__init__()
        channels = options.channels
        self.voxel_features = FeatureExtractor(2 * options.bins, channels, options.event_blocks)
        self.unet = Hourglass(2 * channels + 1, channels, options.derivative_widths)

    def forward(self, features: Tensor, voxels: Tensor) -> list[Tensor]:
        return [features, self.voxel_features(voxels)]

    def flow_features(self, inputs: list[Tensor], elapsed: Tensor) -> Tensor:
        return self.unet(*inputs, plane(elapsed, inputs[0]))


class OcclusionNetwork(nn.Module):
    """From a frame's features and an event surface to the features of the splatting mask."""

    def __init__(self, options: EvTaylorOptions) -> None:
        super().__init__()
        channels = options.channels
        self.surface_features = FeatureExtractor(4 * options.bins, channels, options.event_blocks)
        self.unet = Hourglass(2 * channels, channels, options.occlusion_widths)

    def forward(self, features: Tensor, surface: Tensor) -> Tensor:
        return self.unet(features, self.surface_features(surface))
