"""The pipeline that the node, `process` and `eval` all drive."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from evsr_ros.errors import InputError, SettingsError
from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.types import CameraInfo, Frame, Keyframe
from evsr_ros.models.interface import Model
from evsr_ros.models.load import load_model
from evsr_ros.pipeline.arrays import checked_events, checked_keyframe
from evsr_ros.pipeline.keyframes import Entry, KeyframeQueue
from evsr_ros.pipeline.packets import PacketQueue
from evsr_ros.pipeline.renderer import Renderer
from evsr_ros.pipeline.scheduler import Scheduler, horizon_ns
from evsr_ros.pipeline.settings import RUN_TIME_SETTINGS, Settings
from evsr_ros.pipeline.status import Monitor, Status
from evsr_ros.pipeline.synchroniser import Synchroniser
from evsr_ros.rig.calibration import Calibration

Item = Keyframe | Packet | Events | CameraInfo

MAX_INTERVAL_EVENTS = 2**25
MAX_INTERVAL_EVENTS_LIVE = 2**22
_FRAMES_AHEAD = 8
_GAP_PERIODS = 1.75


@dataclass(frozen=True, slots=True)
class Instant:
    """A frame that can be rendered now."""

    stamp_ns: int
    entry: Entry
    """The newest keyframe that it is made from."""
    arrived_s: float
    """When its input was complete, on the steady clock."""
    phase: float | None
    """From 0 to 1, its place between two keyframes. None if it lies between none."""


class Pipeline:
    """Push keyframes and events in the order in which they come, and take frames.

    The frames do not depend on how the two kinds of input interleave, unless `live` is set:
    then `predict` uses the keyframes that have come, and waits for no other. `instants` replaces
    `factor` and `rate` with stamps, and `size` replaces `scale` with (height, width).
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        model: Model | None = None,
        calibration: Calibration | None = None,
        instants: Sequence[int] | None = None,
        size: tuple[int, int] | None = None,
        live: bool = False,
    ) -> None:
        self.settings = self._active = settings = settings or Settings()
        if calibration is None and settings.calibration:
            calibration = Calibration.load(settings.calibration)
        self.model = model or load_model(settings.model, settings.device, settings.threads)
        self._size, self._live, self._explicit = size, live, instants is not None
        self._shape: tuple[int, ...] | None = None
        self._check(settings)
        self.with_flow = self.with_confidence = self.with_events = False
        self.monitor = monitor = Monitor()
        most = MAX_INTERVAL_EVENTS_LIVE if live else MAX_INTERVAL_EVENTS
        self._keyframes = KeyframeQueue(round(settings.buffer_s * 1e9), monitor, live=live)
        self._packets = PacketQueue(monitor, live=live)
        self._events = Synchroniser(
            settings, calibration, self._packets, self._keyframes, monitor, most
        )
        self._renderer = Renderer(settings, self.model, calibration, monitor, most, live=live)
        self._scheduler = Scheduler(instants)
        self._entry: Entry | None = None
        self._previous_ns: int | None = None
        self._started: deque[Future[Frame]] = deque()
        self._ended = False

    def push(self, item: Item) -> None:
        """Queue one input. Raises `InputError` or `SettingsError` if it is refused."""
        if isinstance(item, Packet):
            self._packets.push(item, time.monotonic())
        elif isinstance(item, Events):
            if len(item):
                self._packets.push(checked_events(item), time.monotonic())
        elif isinstance(item, CameraInfo):
            self._keyframes.push_camera_info(item)
        elif isinstance(item, Keyframe):
            keyframe = checked_keyframe(item)
            self._output_size(self.settings, keyframe.image.shape)
            self._shape = keyframe.image.shape
            self.monitor.count(keyframes=1)
            self._keyframes.push(keyframe, time.monotonic())
        else:
            raise InputError(f"cannot take a {type(item).__name__}: wrap it in Keyframe or Events")

    def frames(self) -> Iterator[Frame]:
        """The frames that the input so far allows. They are rendered as they are asked for."""
        return self._collect(self._start_all())

    def expect_no_events(self) -> None:
        """Say that no more events will come, so that no keyframe waits for them."""
        self._events.finish()

    def finish(self) -> Iterator[Frame]:
        """The remaining frames, at the end of the input."""
        return self._collect(self._start_rest())

    def run(self, items: Iterable[Item]) -> Iterator[Frame]:
        """All the frames of a whole input."""

        def started() -> Iterator[Future[Frame]]:
            for item in items:
                self.push(item)
                yield from self._start_all()
            yield from self._start_rest()

        return self._collect(started())

    def reconfigure(self, settings: Settings) -> None:
        """Change `mode`, `scale`, `factor` or `rate` from the next keyframe on, or raise."""
        for name, value in settings:
            if name not in RUN_TIME_SETTINGS and value != getattr(self.settings, name):
                raise SettingsError(f"{name} cannot change after the start")
        self._check(settings)
        self.settings = settings

    def status(self) -> Status:
        clock, contrast = self._events.clock, self._renderer.contrast
        return Status(
            **self.monitor.counts(),
            hot_pixels=self._renderer.hot_pixels,
            clock=clock.name if clock else "",
            clock_offset_ns=clock.offset_ns if clock else 0,
            contrast_on=contrast.on,
            contrast_off=contrast.off,
            problems=self.monitor.recent_problems() if self._live else self.monitor.all_problems(),
        )

    # The steps of `frames`, for a driver that keeps time.

    def take_keyframe(self, overdue_s: float = -math.inf) -> bool:
        """Give the model the next keyframe, if it is its turn and its events have come.

        Events that were due before `overdue_s`, on the steady clock, are not waited for.
        """
        entry = self._keyframes.head
        if entry is None or not self._is_next(entry):
            return False
        give_up = entry.arrived_s < overdue_s or self._keyframes.is_full
        if not self._events.reach_keyframe(entry, give_up=give_up):
            return False
        self._add_keyframe(entry)
        self._keyframes.pop()
        return True

    def next_instant(self, overdue_s: float = -math.inf) -> Instant | None:
        """The frame that can be rendered now. None if that takes a keyframe or more events."""
        stamp_ns, entry, start_ns = self._scheduler.next_ns, self._entry, self._previous_ns
        if stamp_ns is None or entry is None:
            return None
        phase = None
        if self._active.mode == "predict":
            if not self._can_predict(stamp_ns, entry, overdue_s):
                return None
        elif start_ns is not None:
            phase = (stamp_ns - start_ns) / (entry.stamp_ns - start_ns)
        return Instant(stamp_ns, entry, max(entry.arrived_s, self._events.arrived_s), phase)

    def render(self) -> Future[Frame]:
        """Start on the instant that `next_instant` gave."""
        stamp_ns, entry = self._scheduler.next_ns, self._entry
        assert stamp_ns is not None and entry is not None
        self._scheduler.advance()
        self._renderer.with_events = self.with_events
        if stamp_ns > entry.stamp_ns:
            self._renderer.add_events(self._events.take(stamp_ns), stamp_ns)
            self._note_gap(entry, entry.stamp_ns, stamp_ns, 1 + _GAP_PERIODS)
        info = entry.camera_info or self._keyframes.camera_info
        return self._renderer.render(
            stamp_ns, info, flow=self.with_flow, confidence=self.with_confidence
        )

    def skip(self) -> None:
        """Pass over that instant. Its events go into the next frame."""
        self._scheduler.advance()
        self.monitor.report("overloaded: frames are being skipped", frames_dropped=1)

    def skip_keyframes(self, until_s: float) -> None:
        """Pass over the waiting keyframes that came before then, except for the newest."""
        if self._events.arrived_s < until_s:  # Otherwise it is late events that they wait for.
            self._keyframes.drop_until(until_s)

    def read_ahead(self) -> None:
        """Use idle time to decode."""
        self._events.read_ahead()

    @property
    def awaits_events(self) -> bool:
        """Whether the next packet may allow a frame."""
        return self._active.mode == "predict" or self._keyframes.head is not None

    @property
    def events_heard_s(self) -> float:
        """When the last packet came that is worth waiting behind, on the steady clock."""
        clock = self._events.clock
        return -math.inf if clock and clock.problem else self._packets.heard_s

    def _start_all(self) -> Iterator[Future[Frame]]:
        while True:
            if self.take_keyframe():
                continue
            if not self.next_instant():
                break
            yield self.render()
        if self._packets.is_full:
            self._events.read_ahead()

    def _start_rest(self) -> Iterator[Future[Frame]]:
        self._ended = True
        self._keyframes.finish()
        self._events.finish()
        yield from self._start_all()
        self._events.read_ahead()
        self._packets.require_readable()

    def _collect(self, started: Iterator[Future[Frame]]) -> Iterator[Frame]:
        """Start enough frames ahead to keep every lane busy, also past a keyframe."""
        ahead = _FRAMES_AHEAD * (self.model.lanes - 1)
        for future in started:
            self._started.append(future)
            if len(self._started) > ahead:
                yield self._started.popleft().result()
        while self._started:
            yield self._started.popleft().result()

    def _check(self, settings: Settings) -> None:
        if settings.mode not in self.model.modes:
            self.model.open(settings.mode, (1, 1, 1), (1, 1))  # Raises, with the model's reason.
        if self._shape:
            self._output_size(settings, self._shape)

    def _output_size(self, settings: Settings, shape: tuple[int, ...]) -> tuple[int, int]:
        return self._size or settings.output_size(shape[0], shape[1])

    def _is_next(self, entry: Entry) -> bool:
        """Whether this keyframe comes before the next instant."""
        stamp_ns = self._scheduler.next_ns
        if stamp_ns is None or self._entry is None:
            return True
        if self._active.mode == "interpolate":
            return False
        if entry.run == self._entry.run:
            return entry.stamp_ns <= stamp_ns
        if self._live or stamp_ns == self._entry.stamp_ns:
            return self._live
        # Before time starts again, predict as far as the old events go.
        is_known = self._events.reach(stamp_ns, give_up=self._keyframes.is_full)
        return is_known and not self._events.has_passed(stamp_ns)

    def _can_predict(self, stamp_ns: int, entry: Entry, overdue_s: float) -> bool:
        ahead_ns, following = stamp_ns - entry.stamp_ns, self._keyframes.head
        if following and self._is_next(following):
            return False
        if ahead_ns == 0:
            return True
        if not (following or self._live or self._ended or self._packets.is_full):
            return False  # A keyframe stamped before this instant may yet come.
        give_up = entry.arrived_s + ahead_ns / 1e9 < overdue_s or self._keyframes.is_full
        if not self._events.reach(stamp_ns, give_up=give_up):
            return False
        # Time is only taken to pass with no sign of it until the next keyframe is due. Otherwise
        # a paused bag's frames would be stamped in its future.
        assumed = self._live and give_up and ahead_ns < (entry.period_ns or 0)
        far_ahead = self._live and self._events.is_far_ahead(stamp_ns)
        witnessed = self._events.has_passed(stamp_ns) and not far_ahead
        return bool(following or witnessed or assumed or self._explicit)

    def _add_keyframe(self, entry: Entry) -> None:
        settings, renderer, stamp_ns = self.settings, self._renderer, entry.stamp_ns
        size = self._output_size(settings, entry.keyframe.image.shape)
        previous, renderer.with_events = self._entry, self.with_events
        if previous and self._follows(previous, entry):
            renderer.switch(settings.mode, size)
            renderer.add_events(self._events.take(stamp_ns), stamp_ns)
            self._note_gap(entry, previous.stamp_ns, stamp_ns, _GAP_PERIODS)
            renderer.add_keyframe(entry.keyframe)
            self._previous_ns = previous.stamp_ns
        else:
            self._events.discard(stamp_ns)
            renderer.begin(entry.keyframe, settings.mode, size)
            self._previous_ns = None
        if (clock := self._events.clock) and clock.problem:
            renderer.doubt(stamp_ns + 1, clock.problem, kind="clock")
        self._scheduler.plan(settings, entry, self._previous_ns)
        self._entry, self._active = entry, settings

    def _follows(self, previous: Entry, entry: Entry) -> bool:
        """Whether the model can go on from one keyframe to the other."""
        if entry.run != previous.run:
            return False
        if entry.keyframe.image.shape != previous.keyframe.image.shape:
            height, width, channels = entry.keyframe.image.shape
            text = f"the images changed to {width}x{height}, {'colour' if channels > 1 else 'grey'}"
            self.monitor.report(text, kind="size")
            return False
        gap_ns, predicts = entry.stamp_ns - previous.stamp_ns, self.settings.mode == "predict"
        longest_ns = horizon_ns(self.settings, entry) if predicts else self.settings.buffer_s * 1e9
        if gap_ns > longest_ns:
            text = f"no image for {gap_ns / 1e9:.2f} s, which is too long to fill with frames"
            self.monitor.report(text, kind="long gap")
        return gap_ns <= longest_ns

    def _note_gap(self, entry: Entry, start_ns: int, end_ns: int, periods: float) -> None:
        if entry.period_ns and end_ns - start_ns > periods * entry.period_ns:
            text = f"images are missing or late: none for {(end_ns - start_ns) / 1e6:.0f} ms"
            self._renderer.doubt(end_ns, text, kind="gap")
