"""The event-guided recurrent warping module (section III-D, figure 4)."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from evsr_ros.models.brightness import integrate
from evsr_ros.models.hourglass import Hourglass, both, each
from evsr_ros.models.proxywarp.flow import initial_flows
from evsr_ros.models.proxywarp.fusion import Fusion
from evsr_ros.models.proxywarp.options import ProxyWarpOptions
from evsr_ros.models.sampling import backward_warp

_FLOW_UNIT_PX = 4.0  # so that the layers' inputs and outputs are of order 1


class Warped(NamedTuple):
    frame: Tensor
    """(B, 3, H, W), after warp fusion."""
    candidates: tuple[Tensor, Tensor]
    """The two keyframes, each warped to the instant."""
    flows: Tensor
    """(2 B, 2, H, W): `both` refined flows, from the instant to the keyframes, in pixels."""


class EventGuidedWarping(nn.Module):
    """Initial flow, event update, refinement, backward warping and warp fusion."""

    def __init__(self, options: ProxyWarpOptions) -> None:
        super().__init__()
        self.options = options
        self.uses_events = options.event_update
        # With `context`, the flow networks see each keyframe as the flow so far warps it, and how
        # that differs from the keyframe as the events carry it.
        hints = 3 * options.context * (1 + self.uses_events * options.event_integration)

        def flow_network(inputs: int, outputs: int) -> Hourglass:
            return Hourglass(inputs, outputs, options.flow_widths, options.residuals)

        by_images = options.guidance == "images"
        self.event_flow = flow_network(options.bins, 2) if by_images else None
        self.image_update = flow_network(2 + 6, 2) if by_images else None
        self.event_update = (
            flow_network(2 + options.bins + hints, 2)
            if self.uses_events and not by_images
            else None
        )
        self.refinement = flow_network(2 * (2 + 3 + hints), 4)
        self.fusion = Fusion(options, 2, context_channels=2 * (2 + hints))

    def forward(self, images: Tensor, image_flows: Tensor, volumes: Tensor, time: Tensor) -> Warped:
        """Warp `both` keyframes, given both flows between them and both volumes from `time`."""
        unit: Tensor | float = _FLOW_UNIT_PX
        if self.options.residuals:  # a flow over no time is zero
            unit = _FLOW_UNIT_PX * both(time, 1 - time)[:, None, None, None]
        centred, events = images * 4 - 2, volumes.asinh()

        if self.event_flow is not None and self.image_update is not None:
            flows = unit * self.event_flow(events).float()
            other = both(*reversed(each(centred)))
            flows = flows + unit * self.image_update(flows / _FLOW_UNIT_PX, centred, other)
        else:
            flows = both(*initial_flows(*each(image_flows), time))
        if self.event_update is not None:  # g1, equations 6 and 7
            flows = flows + unit * self.event_update(self._state(flows, images, volumes), events)
        state = torch.cat([self._state(flows, images, volumes), centred], dim=1)
        flows = flows + unit * both(*self.refinement(*each(state)).chunk(2, dim=1))  # g2, 8 and 9

        candidates = each(backward_warp(images, flows))
        frame = self.fusion(candidates, time, *each(self._state(flows, images, volumes)))
        return Warped(frame, candidates, flows)

    def _state(self, flows: Tensor, images: Tensor, volumes: Tensor) -> Tensor:
        """The flows as a network's input, with the hints of `context`."""
        parts = [flows / _FLOW_UNIT_PX]
        if self.options.context:
            warped = backward_warp(images, flows.detach())
            parts.append(warped * 4 - 2)
            if self.uses_events and self.options.event_integration:
                carried = integrate(images, -volumes.sum(1, keepdim=True).clamp(-5, 5))
                parts.append((carried.clamp(0, 1) - warped) * 4)
        return torch.cat(parts, dim=1)
