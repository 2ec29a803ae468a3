"""The real-time network on a stream of keyframes and events."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from evsr_ros.models.brightness import to_ycc
from evsr_ros.models.devices import Replayed
from evsr_ros.models.interface import Contrast
from evsr_ros.models.network import Examples
from evsr_ros.models.realtime.motion import VOXEL_BINS, search_flow
from evsr_ros.models.realtime.network import RealtimeNet
from evsr_ros.models.realtime.renderer import Context
from evsr_ros.models.realtime.tally import TallyStream
from evsr_ros.models.timeline import Layout


class RealtimeStream(TallyStream):
    _context: Context

    def __init__(self, network: RealtimeNet, layout: Layout, contrast: Contrast | None) -> None:
        super().__init__(layout, contrast)
        self._sources: list[Any] = []
        self._details: list[Tensor] = []
        passes = _Passes(network, layout, self.steps, self.grid)
        replayed: Callable[..., Any] = Replayed if layout.device.type == "cuda" else partial
        self._interval, self._instant = replayed(passes.interval), replayed(passes.instant)
        self._keyframe = replayed(passes.keyframe)

    def _advance(self, image: Tensor) -> None:
        ycc = to_ycc(self.padded(image))
        before, counts = self.take_keyframe(ycc)
        tally = torch.cat([counts, self.planes(VOXEL_BINS)], 1)
        events = self.events.between(self.start_ns, self.end_ns)
        step_ns = self.period_ns / (VOXEL_BINS - 1)
        self.steps.spread(tally[0, 2:].flatten(1), *events, self.start_ns, step_ns)
        guess = search_flow(before[:, :1], ycc[:, :1], self.layout.causal)
        rows = {"ycc0": before, "ycc1": ycc, "tally": tally, "guess": guess}
        self._context, details = self._interval(rows | {"contrast": self.thresholds})
        kept = len(self.keyframes)
        self._sources = ([*self._sources, self.steps.source(ycc)] * 2)[-kept:]
        self._details = ([*self._details, *(detail.clone() for detail in details)] * 2)[-kept:]

    def _render(self, stamp_ns: int, extras: bool) -> tuple[Tensor, Tensor | None, Tensor | None]:
        # A keyframe is shown as it came, with all of its detail.
        which = {self.start_ns: 0, self.end_ns: -1}.get(stamp_ns)
        image = velocity = error = None
        if which is None or extras:
            time = self.thresholds.new_full((1,), self.phase(stamp_ns))
            known = self._context, self._sources, self._details, self.ends
            image, velocity, error = self._instant(
                *known, self.seen(stamp_ns), self.thresholds, time
            )
        if which is not None:
            details = [self._details[which]] if self._details else []
            image = self._keyframe(self.keyframes[which], details)
        assert image is not None
        return image, velocity, error


class _Passes:
    """The stream's work as functions of tensors alone, so that CUDA graphs can hold it."""

    def __init__(
        self, network: RealtimeNet, layout: Layout, steps: ModuleType, grid: tuple[int, int]
    ) -> None:
        self._network, self._layout, self._steps = network, layout, steps
        self._renderer = network.predict if layout.causal else network.interpolate
        self._at_rest = torch.zeros(1, 2, grid[0] // 2, grid[1] // 2, device=layout.device)
        self._open = torch.ones_like(self._at_rest[:, :1])

    def interval(self, rows: Examples) -> tuple[Context, list[Tensor]]:
        motion, size = self._network.find_motion(self._renderer, rows), self._layout.size
        enlarges = size != self._layout.shape[:2]
        details = [self._network.find_detail(self._luma(rows["ycc1"]), size)] if enlarges else []
        return self._renderer.context(motion), details

    def keyframe(self, ycc: Tensor, details: list[Tensor]) -> Tensor:
        return self._finish(ycc, details, self._at_rest, self._open)

    def instant(
        self,
        context: Context,
        sources: list[Any],
        details: list[Tensor],
        ends: Tensor,
        seen: Tensor,
        thresholds: Tensor,
        time: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        instant = self._renderer(context, sources, ends, seen, thresholds, time, self._steps)
        y, flow, gates = self._luma(instant.ycc), instant.flow, instant.gates
        own = self._renderer.own_detail(y, instant, self._layout.size) if details else None
        if own is not None:
            details = [own, *details]
            flow, gates = torch.cat([self._at_rest, flow], 1), torch.cat([self._open, gates], 1)
        return self._finish(instant.ycc, details, flow, gates), instant.velocity, instant.error

    def _luma(self, ycc: Tensor) -> Tensor:
        height, width, _ = self._layout.shape
        return ycc[:, :1, :height, :width]

    def _finish(self, ycc: Tensor, details: list[Tensor], flow: Tensor, gates: Tensor) -> Tensor:
        return self._steps.finish(ycc, details, flow, gates, self._layout.shape, self._layout.size)
