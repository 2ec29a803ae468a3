"""`physics`: event integration with fitted thresholds and bicubic enlargement, untrained."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from evsr_ros.models.brightness import DARK, to_ycc
from evsr_ros.models.realtime.motion import lucas_kanade
from evsr_ros.models.realtime.tally import TallyStream
from evsr_ros.models.timeline import Outputs

_FLOW_SPAN = 1 / 8
"""Velocity is read from how the picture changes over this part of an interval."""


class PhysicsStream(TallyStream):
    def _advance(self, image: Tensor) -> None:
        self.take_keyframe(to_ycc(self.padded(image)))

    def _job(self, stamp_ns: int, extras: bool) -> Callable[[], Outputs]:
        return partial(self._render, stamp_ns, extras)

    def _render(self, stamp_ns: int, extras: bool) -> Outputs:
        seen = self.seen(stamp_ns)
        share = seen.new_full((1,), 0.0 if self.layout.causal else self.phase(stamp_ns))
        _, carried = self.steps.describe(
            self.ends, seen, self.thresholds, share, self.layout.causal
        )
        y, gap = carried.split(1, 1)
        faded = torch.lerp(self.keyframes[0], self.keyframes[-1], share)
        # Events scale all colours alike.
        ycc = torch.cat([y, faded[:, 1:] * ((y + DARK) / (faded[:, :1] + DARK)).clamp_max(2)], 1)
        image = self.steps.finish(ycc, [], y, y, self.layout.shape, self.layout.size)
        if not extras:
            return image, None, None
        step = self.thresholds.mean() * (y + DARK)
        # The window before the instant weighs its events by a half, on average.
        earlier = y - 2 * seen[:, 2:3] * step
        velocity = lucas_kanade(*(functional.avg_pool2d(x, 2) for x in (earlier, y)))[0]
        busy = functional.avg_pool2d(seen[:, :2].sum(1, keepdim=True), 5, 1, 2).clamp_max(1)
        error = functional.avg_pool2d(0.25 * (gap.abs() + step * busy), 3, 1, 1)
        return image, velocity * (4 / _FLOW_SPAN), error
