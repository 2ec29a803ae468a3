"""The pipeline in real time: a worker holds the model, and skips frames rather than fall behind."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from evsr_ros.events.types import Packet
from evsr_ros.frames.types import Frame
from evsr_ros.models.interface import Model
from evsr_ros.pipeline.core import Instant, Item, Pipeline
from evsr_ros.pipeline.keyframes import Entry
from evsr_ros.pipeline.outbox import Outbox
from evsr_ros.pipeline.pacing import Pacer, Thinner
from evsr_ros.pipeline.settings import Settings
from evsr_ros.pipeline.status import Status
from evsr_ros.pipeline.warm_up import warm_up

LONGEST_WAIT_S = 0.5
"""How long a frame waits for events that keep coming, but lag behind the images."""
_POLL_S = 0.005
_LEAD_S = 0.05
"""Frames are rendered no earlier than this before their time, which bounds those in store."""
_OVERLOADED_SHARE = 0.1
"""Of `max_delay_s`. A lasting overload should cost `predict` frames, and not its freshness."""
_STALE_SHARE, _WARY_S = 0.5, 1.0
"""A predicted frame this late, of `max_delay_s`, shows an overload, which is expected to last."""
_QUEUED_PER_LANE = 4
"""In `interpolate`, so that the next keyframe's work can start beside an interval's frames."""
_CLOSING_S = 5.0


class LivePipeline:
    """Ready for input once constructed. `push` never blocks, and every queue is bounded.

    `publish` is called with each frame, on a thread of its own. If that or the worker raises,
    `on_failure` is called with the exception and no more frames come.
    """

    def __init__(
        self,
        settings: Settings,
        publish: Callable[[Frame], None],
        on_failure: Callable[[BaseException], None],
        *,
        model: Model | None = None,
    ) -> None:
        self.with_flow = self.with_confidence = self.with_events = False
        self._on_failure, self._pacer = on_failure, Pacer()
        self._max_delay_s, self._timeout_s = settings.max_delay_s, settings.event_timeout_s
        self._thinner = Thinner(settings.max_delay_s)
        self._input_came, self._closed = threading.Event(), threading.Event()
        self._entry: Entry | None = None
        self._started: deque[tuple[Future[Frame], Instant, float]] = deque()
        self._idle_s = self._rendered_s = self._interval_ready_s = time.monotonic()
        self._wary_until_s = 0.0

        # On the worker, and only there: OpenMP keeps a pool for each thread that uses torch, and
        # once it has more threads than cores it lets them sleep, which doubles a model's time.
        def prepare() -> None:
            self._pipeline = Pipeline(settings, model=model, live=True)
            self._outbox = Outbox(publish, settings.max_delay_s, self._pipeline.monitor)
            warm_up(settings, self._pipeline.model)

        warm: Future[None] = Future()
        self._threads = [self._start("worker", lambda: self._work(prepare, warm))]
        try:
            warm.result()
        except BaseException:
            self._closed.set()
            raise
        self._threads.append(self._start("publisher", self._outbox.serve))

    def push(self, item: Item) -> None:
        """Queue one input. Raises `EvsrError` if it is refused, which costs nothing else."""
        self._pipeline.push(item)
        # Waking for each of a thousand packets a second would cost a tenth of a core.
        if not isinstance(item, Packet) or self._pipeline.awaits_events:
            self._input_came.set()

    def report(self, problem: str) -> None:
        """Add a problem of the caller's to those of `status`."""
        self._pipeline.monitor.report(problem)

    def reconfigure(self, settings: Settings) -> None:
        """As `Pipeline.reconfigure`."""
        self._pipeline.reconfigure(settings)

    def status(self) -> Status:
        return replace(self._pipeline.status(), age_ms=self._outbox.age_ms)

    def close(self) -> None:
        """Stop both threads. Frames that have not been published yet never are."""
        self._stop()
        for thread in self._threads:
            thread.join(_CLOSING_S)

    def _stop(self) -> None:
        self._closed.set()
        self._outbox.close()

    def _start(self, name: str, job: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                job()
            except BaseException as error:
                self._stop()
                self._on_failure(error)

        thread = threading.Thread(target=guarded, name=f"evsr-{name}", daemon=True)
        thread.start()
        return thread

    def _work(self, prepare: Callable[[], None], warm: Future[None]) -> None:
        try:
            prepare()
        except Exception as error:
            warm.set_exception(error)
            return
        warm.set_result(None)
        while not self._closed.is_set():
            self._input_came.clear()
            if not self._step():
                self._pipeline.read_ahead()
                if not self._input_came.is_set():
                    self._input_came.wait(_POLL_S)
                    self._idle_s = time.monotonic()
            elif self._is_behind():
                self._pipeline.skip_keyframes(time.monotonic() - 2 * self._max_delay_s)

    def _step(self) -> bool:
        """Take a keyframe or serve an instant. False if there is nothing to do."""
        interpolates = self._started and self._started[-1][1].phase is not None
        self._hand_over(self._pipeline.model.lanes * (_QUEUED_PER_LANE if interpolates else 1))
        pipeline, overdue_s = self._pipeline, self._overdue_s()
        pipeline.with_flow, pipeline.with_events = self.with_flow, self.with_events
        pipeline.with_confidence = self.with_confidence
        if pipeline.take_keyframe(overdue_s):
            return True
        if instant := pipeline.next_instant(overdue_s):
            self._serve(instant)
        return instant is not None

    def _is_behind(self) -> bool:
        """Whether the worker has not caught up for so long that it is no passing stall."""
        return time.monotonic() - self._idle_s > 2 * self._max_delay_s

    def _overdue_s(self) -> float:
        overdue_s = time.monotonic() - self._timeout_s
        is_silent = self._pipeline.events_heard_s < overdue_s
        return overdue_s if is_silent else overdue_s - LONGEST_WAIT_S

    def _serve(self, instant: Instant) -> None:
        """Render one instant, or skip it if it is too late."""
        entry, phase, pacer = instant.entry, instant.phase, self._pacer
        # Time spent waiting for input is not the worker's delay.
        ready_s = max(instant.arrived_s, self._idle_s)
        if entry is not self._entry:
            if phase is not None:
                self._hand_over(0)  # The pacer holds one interval.
                self._thinner.begin(time.monotonic() - ready_s)
            self._entry, self._interval_ready_s = entry, ready_s
            pacer.begin(entry)
        if phase is not None:
            ready_s = self._interval_ready_s + phase * pacer.period_s
            if (early_s := ready_s - _LEAD_S - time.monotonic()) > 0:
                self._input_came.wait(min(early_s, _POLL_S))
                return
        now_s, limit_s = time.monotonic(), self._max_delay_s
        if phase is None:
            if self._is_behind() or now_s - ready_s > limit_s * _STALE_SHARE:
                self._wary_until_s = now_s + _WARY_S
            if now_s < self._wary_until_s:
                limit_s *= _OVERLOADED_SHARE
        # However slow the model is, some frames must come out.
        is_spared = phase not in (None, 1) and not self._thinner.keeps()
        if (
            is_spared or now_s - ready_s > limit_s
        ) and now_s - self._rendered_s < self._max_delay_s:
            self._pipeline.skip()
            return
        started = self._pipeline.render()
        started.add_done_callback(lambda _: self._input_came.set())
        self._started.append((started, instant, ready_s))
        self._rendered_s = time.monotonic()

    def _hand_over(self, most_left: int) -> None:
        """Send on the finished frames, in order, and wait until only so many are unfinished."""
        while self._started and (len(self._started) > most_left or self._started[0][0].done()):
            started, instant, ready_s = self._started.popleft()
            frame, entry, seen_s = started.result(), instant.entry, instant.arrived_s
            due_s = self._rendered_s = time.monotonic()
            if instant.phase is not None:
                ready_s = min(due_s, ready_s + self._max_delay_s)
                due_s = max(due_s, self._pacer.due_s(instant.phase, ready_s))
                seen_s = entry.arrived_s - (entry.stamp_ns - instant.stamp_ns) / 1e9
            self._outbox.put(frame, due_s, seen_s)
