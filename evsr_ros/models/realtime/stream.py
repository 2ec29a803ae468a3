"""The real-time network on a stream of keyframes and events."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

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
from evsr_ros.models.timeline import Layout, Outputs

_EARLY_PHASE = 0.4
"""Until then, a hurried `predict` makes do with the motion of the interval before."""


class RealtimeStream(TallyStream):
    _context: Future[Context]
    _earlier: Context | None

    def __init__(self, network: RealtimeNet, layout: Layout, contrast: Contrast | None) -> None:
        super().__init__(layout, contrast)
        self._sources: list[Any] = []
        self._details: list[Future[Tensor]] = []
        passes = _Passes(network, layout, self.steps, self.grid)
        replayed: Callable[..., Any] = Replayed if layout.device.type == "cuda" else partial
        self._motion, self._finish = replayed(passes.motion), replayed(passes.finish)
        # Not a graph, which would overwrite a result that must outlive the next keyframe.
        self._detail = passes.detail
        self._instant, self._keyframe = replayed(passes.instant), replayed(passes.keyframe)

    def _advance(self, image: Tensor) -> None:
        ycc = to_ycc(self.padded(image))
        before, counts = self.take_keyframe(ycc)
        tally = torch.cat([counts, self.planes(VOXEL_BINS)], 1)
        events = self.events.between(self.start_ns, self.end_ns)
        step_ns = self.period_ns / (VOXEL_BINS - 1)
        self.steps.spread(tally[0, 2:].flatten(1), *events, self.start_ns, step_ns)
        rows = {"ycc0": before, "ycc1": ycc, "tally": tally, "contrast": self.thresholds}
        lanes, kept = self.layout.lanes, len(self.keyframes)

        motion, causal = self._motion, self.layout.causal

        def find_motion() -> Context:
            return motion(rows | {"guess": search_flow(before[:, :1], ycc[:, :1], causal)})

        # Keyframes that no instant waits for must not pile up behind the lanes.
        self._earlier = self._context.result() if self._sources else None
        self._sources = ([*self._sources, self.steps.source(ycc)] * 2)[-kept:]
        if self.layout.size == self.layout.shape[:2]:
            (self._context,) = lanes.submit_first(find_motion)
            return
        find_detail = partial(self._detail, ycc)
        if self.layout.hurried:  # In one lane, so that the other goes on with the instants.
            detail, self._context = lanes.submit_first(find_detail, find_motion)
        else:
            (detail,) = lanes.submit_first(find_detail)
            (self._context,) = lanes.submit_first(find_motion)
        self._details = ([*self._details, detail] * 2)[-kept:]

    def _job(self, stamp_ns: int, extras: bool) -> Callable[[], Outputs]:
        # A keyframe is shown as it came, with all of its detail.
        which = {self.start_ns: 0, self.end_ns: -1}.get(stamp_ns)
        latest, sources, details = self._context, self._sources, self._details
        keyframes, phase, now = self.keyframes, self.phase(stamp_ns), []
        stand_in = self._earlier if self.layout.hurried and phase < _EARLY_PHASE else None
        if which is None or extras:
            time = self.thresholds.new_full((1,), phase)
            now = [self.ends, self.seen(stamp_ns).clone(), self.thresholds, time]

        def render() -> Outputs:
            picture = velocity = error = None
            if now:
                context = stand_in if stand_in and not latest.done() else latest.result()
                picture, velocity, error = self._instant(context, sources, *now)
            found = [detail.result() for detail in details]
            if which is None:
                return self._finish(picture, found), velocity, error
            return self._keyframe(keyframes[which], found[which:][:1]), velocity, error

        return render


class _Picture(NamedTuple):
    """An instant before it is enlarged."""

    ycc: Tensor
    flow: Tensor
    gates: Tensor
    own_details: list[Tensor]


class _Passes:
    """The stream's work as functions of tensors alone, so that CUDA graphs can hold it."""

    def __init__(
        self, network: RealtimeNet, layout: Layout, steps: ModuleType, grid: tuple[int, int]
    ) -> None:
        self._network, self._layout, self._steps = network, layout, steps
        self._renderer = network.predict if layout.causal else network.interpolate
        self._at_rest = torch.zeros(1, 2, grid[0] // 2, grid[1] // 2, device=layout.device)
        self._open = torch.ones_like(self._at_rest[:, :1])

    def motion(self, rows: Examples) -> Context:
        return self._renderer.context(self._network.find_motion(self._renderer, rows))

    def detail(self, ycc: Tensor) -> Tensor:
        return self._network.find_detail(self._luma(ycc), self._layout.size)

    def instant(
        self, context: Context, sources: list[Tensor], *now: Tensor
    ) -> tuple[_Picture, Tensor, Tensor]:
        """`now` is the renderer's `ends`, `seen`, `contrast` and `time`."""
        ends, seen, contrast, time = now
        instant = self._renderer(context, sources, ends, seen, contrast, time, self._steps)
        picture, size = _Picture(instant.ycc, instant.flow, instant.gates, []), self._layout.size
        if size != self._layout.shape[:2]:
            own = self._renderer.own_detail(self._luma(instant.ycc), instant, size)
            if own is not None:
                flow = torch.cat([self._at_rest, picture.flow], 1)
                picture = _Picture(
                    picture.ycc, flow, torch.cat([self._open, picture.gates], 1), [own]
                )
        return picture, instant.velocity, instant.error

    def keyframe(self, ycc: Tensor, details: list[Tensor]) -> Tensor:
        return self.finish(_Picture(ycc, self._at_rest, self._open, []), details)

    def finish(self, picture: _Picture, details: list[Tensor]) -> Tensor:
        ycc, flow, gates, own = picture
        shape, size = self._layout.shape, self._layout.size
        return self._steps.finish(ycc, own + details, flow, gates, shape, size)

    def _luma(self, ycc: Tensor) -> Tensor:
        height, width, _ = self._layout.shape
        return ycc[:, :1, :height, :width]
