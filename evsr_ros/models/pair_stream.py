"""Any `Network` on a stream: `prepare` at each keyframe, `instant` at each frame."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from evsr_ros.models.brightness import luma
from evsr_ros.models.interface import Contrast
from evsr_ros.models.network import EventBatch, Network, Pair
from evsr_ros.models.realtime import pixels
from evsr_ros.models.timeline import Layout, Outputs, Timeline


class PairStream(Timeline):
    def __init__(self, network: Network, layout: Layout, contrast: Contrast | None) -> None:
        super().__init__(layout, contrast)
        self._network = network
        self._pair: Pair | None = None
        self._prepared: Any = None

    def _advance(self, image: Tensor) -> None:
        before = self._pair.image1 if self._pair else image
        t_ns, pixel, weight = self.events.between(self.start_ns, self.end_ns)
        counts = image.new_zeros(1, 2, *image.shape[-2:])
        pixels.count(counts.view(2, -1), pixel, weight)
        self.fit_thresholds(luma(before), luma(image), counts)
        events = EventBatch((t_ns - self.start_ns) / self.period_ns, pixel.clone(), weight.clone())
        self._pair, self._prepared = Pair(before, image, events, self.thresholds), None

    def _job(self, stamp_ns: int, extras: bool) -> Callable[[], Outputs]:
        return partial(self._render, stamp_ns, extras)

    def _render(self, stamp_ns: int, extras: bool) -> Outputs:
        assert self._pair is not None
        # Prepared on demand: an interval whose frames are all dropped then costs nothing.
        if self._prepared is None:
            self._prepared = self._network.prepare(self._pair, self.layout.size)
        time = self.thresholds.new_full((1,), self.phase(stamp_ns))
        if not extras:
            return self._bytes(self._network.picture(self._prepared, time)), None, None
        estimate = self._network.instant(self._prepared, time)
        return self._bytes(estimate.image), estimate.velocity, estimate.error

    def _bytes(self, image: Tensor) -> Tensor:
        return pixels.to_bytes(luma(image) if self.layout.shape[2] == 1 else image)
