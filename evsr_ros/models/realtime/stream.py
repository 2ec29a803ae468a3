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


class RealtimeStream(TallyStream):
    _find_motion: Callable[[], Context]
    _context: Future[Context] | None = None
    _used_motion = False
    _earlier: Context | None = None
    """What a hurried `predict` makes do with until the motion of the last interval is found."""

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

        self._find_motion = find_motion
        self._sources = ([*self._sources, self.steps.source(ycc)] * 2)[-kept:]
        for detail in self._details[:1]:  # Keyframes must not pile up behind the lanes.
            detail.result()
        enlarges = self.layout.size != self.layout.shape[:2]
        jobs: list[Callable[[], Any]] = [partial(self._detail, ycc)] * enlarges
        if not self.layout.hurried:
            started, self._context = lanes.submit_first(*jobs), None
            if self._used_motion:  # Otherwise it waits for an instant, and often none comes.
                self._motion_found()
            self._used_motion = False
        elif self._context is None or self._context.done():
            self._earlier = self._context.result() if self._context else None
            # In one lane, so that the other goes on with the instants.
            *started, self._context = lanes.submit_first(*jobs, find_motion)
        else:  # The motion that is still being found must serve this interval too.
            started = lanes.submit_first(*jobs)
        self._details = ([*self._details, *started] * 2)[-kept:]

    def _motion_found(self) -> Callable[[], Context]:
        """Start on the motion, unless that has been done. A lane calls the result."""
        self._used_motion = True
        if self._context is None:
            (self._context,) = self.layout.lanes.submit_first(self._find_motion)
        latest, earlier = self._context, self._earlier
        return lambda: earlier if earlier and not latest.done() else latest.result()

    def _job(self, stamp_ns: int, extras: bool) -> Callable[[], Outputs]:
        # A keyframe is shown as it came, with all of its detail.
        which = {self.start_ns: 0, self.end_ns: -1}.get(stamp_ns)
        sources, details, keyframes, now = self._sources, self._details, self.keyframes, []
        if which is None or extras:
            context = self._motion_found()
            time = self.thresholds.new_full((1,), self.phase(stamp_ns))
            now = [self.ends, self.seen(stamp_ns).clone(), self.thresholds, time]

        def render() -> Outputs:
            picture = velocity = error = None
            if now:
                picture, velocity, error = self._instant(context(), sources, *now)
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
