"""Feeds the model, and turns what it renders into frames that say how far to trust them."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.buffer import Taken
from evsr_ros.events.filters import HotPixelFilter
from evsr_ros.events.types import Events, PixelEvents
from evsr_ros.frames.camera_info import rescaled
from evsr_ros.frames.types import CameraInfo, Frame, Keyframe
from evsr_ros.models.interface import Contrast, Mode, Model, Rendered, Stream
from evsr_ros.pipeline.settings import Settings
from evsr_ros.pipeline.status import Monitor
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.mapping import EventMap

Size = tuple[int, int]

_LEAST_AGREEMENT = 0.2
_EVENT_PICTURE_NS = 10_000_000


class Renderer:
    """Holds the model's stream for the current mode and sizes."""

    def __init__(
        self,
        settings: Settings,
        model: Model,
        calibration: Calibration | None,
        monitor: Monitor,
        most_events: int,
        *,
        live: bool,
    ) -> None:
        self._model, self._calibration, self._monitor = model, calibration, monitor
        self._filters, self._most_events = settings.hot_pixel_filter, most_events
        self._live, self._refuses_sizes = live, not live
        self._stream: Stream | None = None
        self._mode: Mode = settings.mode
        self._size = 0, 0
        self._filter: HotPixelFilter | None = None
        self._map: tuple[tuple[Size, Size], EventMap | InputError] | None = None
        self._unseen: NDArray[np.bool_] | None = None
        self._camera_info: tuple[CameraInfo, CameraInfo] | None = None
        self._recent: list[PixelEvents] = []
        self._fed = self._fed_ns = self._origin_ns = self._doubted_ns = 0
        self.keyframe: Keyframe | None = None
        self.contrast = (calibration and calibration.contrast) or Contrast()
        self.with_events = False

    @property
    def hot_pixels(self) -> int:
        return self._filter.hot_pixels if self._filter else 0

    def begin(self, keyframe: Keyframe, mode: Mode, size: Size) -> None:
        """Start afresh from a keyframe that follows on from none."""
        height, width, channels = keyframe.image.shape
        self._stream = None  # So that two never hold memory at once.
        self._stream = self._model.open(
            mode, (height, width, channels), size, self.contrast, self._live
        )
        self._stream.add_keyframe(keyframe)
        self._mode, self._size, self.keyframe = mode, size, keyframe
        self._fed_ns = self._origin_ns = self._doubted_ns = keyframe.stamp_ns
        self._recent, self._fed = [], 0
        self._map = self._unseen = self._camera_info = None

    def switch(self, mode: Mode, size: Size) -> None:
        """Go on from the last keyframe in another mode or size, losing no event."""
        if (mode, size) != (self._mode, self._size):
            assert self.keyframe is not None
            recent, doubted_ns = self._recent, self._doubted_ns
            self.begin(self.keyframe, mode, size)
            self._doubted_ns = doubted_ns
            for events in recent:
                self._feed(events[events.t_ns > self._origin_ns])

    def add_events(self, taken: Taken, until_ns: int) -> None:
        if taken.left_out:
            self._leave_out(taken.left_out, until_ns)
        for events in chain.from_iterable(map(self._filtered, taken.batches)):
            if self._fed > self._most_events:
                self._leave_out(len(events), until_ns)
            elif (mapped := self._mapped(events, until_ns)) is not None:
                self._feed(self._in_turn(mapped))
                self._fed += len(events)
        if taken.silent:
            self.doubt(until_ns, "no events: the scene is still, or frames come from images alone")
        elif taken.lost:
            self.doubt(until_ns)

    def add_keyframe(self, keyframe: Keyframe) -> None:
        assert self._stream is not None and self.keyframe is not None
        start_ns, self.keyframe, self._fed = self.keyframe.stamp_ns, keyframe, 0
        is_sound = self._doubted_ns <= start_ns
        self._stream.add_keyframe(keyframe, learn=is_sound)
        self._origin_ns = keyframe.stamp_ns if self._mode == "predict" else start_ns
        self._recent = [events for events in self._recent if events.t_ns[-1] > start_ns]
        self.contrast, agreement = self._stream.contrast, self._stream.agreement
        if agreement is not None and agreement < _LEAST_AGREEMENT and is_sound:
            self.doubt(
                keyframe.stamp_ns + (self._mode == "predict"),
                "events do not match the images: check the exposure, clock and calibration",
            )

    def doubt(self, stamp_ns: int, problem: str = "", kind: str = "") -> None:
        """Lower the confidence of frames until they start from a keyframe at or after then."""
        self._doubted_ns = max(self._doubted_ns, stamp_ns)
        if problem:
            self._monitor.report(problem, kind=kind)

    def render(
        self, stamp_ns: int, info: CameraInfo | None, *, flow: bool, confidence: bool
    ) -> Future[Frame]:
        assert self._stream is not None and self.keyframe is not None
        is_keyframe = stamp_ns == self.keyframe.stamp_ns
        degraded = self._doubted_ns > self._origin_ns and not is_keyframe
        halved = degraded or (None if is_keyframe else self._unseen)
        details = self.keyframe.frame_id, is_keyframe, self._rescaled(info) if info else None
        events = self._event_picture(stamp_ns) if self.with_events else None
        frame: Future[Frame] = Future()

        def finish(done: Future[Rendered]) -> None:
            if error := done.exception():
                frame.set_exception(error)
                return
            rendered = done.result()
            trust = rendered.confidence
            if trust is not None and halved is not None:
                trust >>= halved
            frame.set_result(
                Frame(stamp_ns, rendered.image, *details, rendered.flow, trust, events)
            )

        self._stream.start(stamp_ns, flow=flow, confidence=confidence).add_done_callback(finish)
        self._monitor.count(frames=1, frames_degraded=degraded)
        return frame

    @property
    def _input_size(self) -> Size:
        assert self.keyframe is not None
        return self.keyframe.image.shape[0], self.keyframe.image.shape[1]

    def _leave_out(self, count: int, until_ns: int) -> None:
        text = f"over {self._most_events:,} events between two images, so some are left out"
        self._monitor.report(text, events_dropped=count)
        self.doubt(until_ns)

    def _filtered(self, events: Events) -> Iterable[Events]:
        if not self._filters:
            return [events]
        if self._filter is None or self._filter.size != (events.height, events.width):
            self._filter = HotPixelFilter(events.height, events.width)
        return self._filter.apply(events)

    def _mapped(self, events: Events, until_ns: int) -> PixelEvents | None:
        sizes = (events.height, events.width), self._input_size
        if self._map is None or self._map[0] != sizes:
            self._map = sizes, self._make_map(*sizes)
        if isinstance(event_map := self._map[1], EventMap):
            return event_map.apply(events)
        self.doubt(until_ns, str(event_map))
        return None

    def _make_map(self, event_size: Size, frame_size: Size) -> EventMap | InputError:
        # A recording that starts so is set up wrongly. One that changes its size goes on.
        refuses, self._refuses_sizes = self._refuses_sizes, False
        try:
            event_map = EventMap(event_size, frame_size, self._calibration)
        except InputError as error:
            if refuses:
                raise
            return error
        if event_map.coverage is not None:
            seen = cv2.resize(event_map.coverage.view(np.uint8), self._size[::-1])
            self._unseen = seen == 0
        return event_map

    def _in_turn(self, events: PixelEvents) -> PixelEvents:
        """Latecomers count as new, unless a keyframe has already shown what they tell."""
        assert self.keyframe is not None
        if not len(events) or events.t_ns[0] > self._fed_ns:
            return events
        if stale := int(events.t_ns.searchsorted(self.keyframe.stamp_ns, "right")):
            self._monitor.count(events_dropped=stale)
        events = events[stale:]
        return replace(events, t_ns=np.maximum(events.t_ns, self._fed_ns))

    def _feed(self, events: PixelEvents) -> None:
        assert self._stream is not None
        if len(events):
            self._stream.add_events(events)
            self._fed_ns = int(events.t_ns[-1])
            if self._mode == "predict" or self.with_events:
                self._recent.append(events)

    def _rescaled(self, info: CameraInfo) -> CameraInfo:
        if self._camera_info is None or self._camera_info[0] is not info:
            self._camera_info = info, rescaled(info, self._input_size, self._size)
        return self._camera_info[1]

    def _event_picture(self, stamp_ns: int) -> NDArray[np.float32]:
        picture = np.zeros(self._input_size, np.float32)
        for events in self._recent:
            rows = events.t_ns.searchsorted((stamp_ns - _EVENT_PICTURE_NS, stamp_ns), "right")
            near = events[slice(*rows)]
            np.add.at(picture.reshape(-1), near.pixel, near.weight)
        return picture
