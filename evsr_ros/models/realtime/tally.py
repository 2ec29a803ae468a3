"""Running counts of events on the padded pixel grid, for streams that integrate them."""

from __future__ import annotations

from types import ModuleType

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evsr_ros.events.types import PixelEvents
from evsr_ros.models.interface import Contrast
from evsr_ros.models.realtime import pixels, pixels_cpu
from evsr_ros.models.realtime.network import WINDOWS
from evsr_ros.models.timeline import Layout, Timeline

_MIN_SIDE = 16


class TallyStream(Timeline):
    """Keeps counts up to the last instant, so that the next one adds only the events between."""

    keyframes: list[Tensor]
    """(1, 3, H, W): those that instants are rendered from, which is the last alone in `predict`."""
    ends: Tensor
    """What `pixels.describe` takes."""

    def __init__(self, layout: Layout, contrast: Contrast | None) -> None:
        super().__init__(layout, contrast)
        self.steps: ModuleType = pixels_cpu if layout.device.type == "cpu" else pixels
        height, width, _ = layout.shape
        self.grid = max(height + -height % 4, _MIN_SIDE), max(width + -width % 4, _MIN_SIDE)
        self.keyframes = []
        self._seen = self.planes(4)
        self._seen_until_ns = 0

    def add_events(self, events: PixelEvents) -> None:
        width = self.layout.shape[1]
        if extra := self.grid[1] - width:
            pixel = events.pixel + events.pixel // np.int32(width) * np.int32(extra)
            events = PixelEvents(events.t_ns, pixel, events.weight)
        super().add_events(events)

    def planes(self, count: int) -> Tensor:
        return torch.zeros(1, count, *self.grid, device=self.layout.device)

    def padded(self, image: Tensor) -> Tensor:
        margins = 0, self.grid[1] - image.shape[-1], 0, self.grid[0] - image.shape[-2]
        return functional.pad(image, margins, mode="replicate") if any(margins) else image

    def take_keyframe(self, ycc: Tensor) -> tuple[Tensor, Tensor]:
        """Close an interval. Returns the keyframe that opened it, and its ON and OFF counts."""
        before = self.keyframes[-1] if self.keyframes else ycc
        counts = self.planes(2)
        self.steps.count(counts.view(2, -1), *self.events.between(self.start_ns, self.end_ns)[1:])
        self.fit_thresholds(before[:, :1], ycc[:, :1], counts)
        self.keyframes = [ycc] if self.layout.causal else [before, ycc]
        self.ends = torch.cat([self.keyframes[0][:, :1], ycc[:, :1], counts], 1)
        self._restart()
        return before, counts

    def seen(self, stamp_ns: int) -> Tensor:
        """(1, 4, H, W): the counts up to an instant, and the two windows near it."""
        if stamp_ns < self._seen_until_ns:
            self._restart()
        planes = self._seen.view(4, -1)
        self.steps.count(planes[:2], *self.events.between(self._seen_until_ns, stamp_ns)[1:])
        self._seen_until_ns = stamp_ns
        planes[2:].zero_()
        for number, reach in enumerate(WINDOWS[self.layout.causal], 2):
            reach_ns = round(reach * self.period_ns)
            after_ns, until_ns = sorted((stamp_ns, stamp_ns + reach_ns))
            limit_ns = stamp_ns if self.layout.causal else self.end_ns
            near = self.events.between(max(after_ns, self._origin_ns), min(until_ns, limit_ns))
            self.steps.spread(planes[number : number + 1], *near, stamp_ns, max(abs(reach_ns), 1))
        return self._seen

    @property
    def _origin_ns(self) -> int:
        return self.end_ns if self.layout.causal else self.start_ns

    def _restart(self) -> None:
        self._seen.zero_()
        self._seen_until_ns = self._origin_ns
