"""Finished frames, published on a thread of their own and each at its time."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from evsr_ros.frames.types import Frame
from evsr_ros.pipeline.status import Monitor

_MOST_FRAMES = 512
_AGES = 200


@dataclass(slots=True)
class _Letter:
    frame: Frame
    due_s: float
    seen_s: float


class Outbox:
    """Never blocks the worker: frames that a slow `publish` holds up for too long are dropped."""

    def __init__(
        self, publish: Callable[[Frame], None], max_delay_s: float, monitor: Monitor
    ) -> None:
        self._publish, self._max_delay_s, self._monitor = publish, max_delay_s, monitor
        self._changed = threading.Condition()
        self._letters: deque[_Letter] = deque()
        self._ages_s: deque[float] = deque(maxlen=_AGES)
        self._closed = False

    @property
    def age_ms(self) -> float:
        return 1e3 * median(self._ages_s.copy() or [0.0])

    def put(self, frame: Frame, due_s: float, seen_s: float) -> None:
        """`seen_s` is when the first input for its instant came. Both are on the steady clock."""
        with self._changed:
            letters, stale_s = self._letters, time.monotonic() - self._max_delay_s
            for earlier in reversed(letters):
                if earlier.due_s <= due_s:
                    break
                earlier.due_s = due_s
            while letters and (letters[0].due_s < stale_s or len(letters) >= _MOST_FRAMES):
                letters.popleft()
                text = "overloaded: frames are made faster than they can be published"
                self._monitor.report(text, frames_dropped=1)
            letters.append(_Letter(frame, due_s, seen_s))
            self._changed.notify()

    def serve(self) -> None:
        """Publish until `close`."""
        while letter := self._next():
            self._publish(letter.frame)
            self._ages_s.append(time.monotonic() - letter.seen_s)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _next(self) -> _Letter | None:
        with self._changed:
            while not self._closed:
                wait_s = self._letters[0].due_s - time.monotonic() if self._letters else None
                if wait_s is not None and wait_s <= 0:
                    return self._letters.popleft()
                self._changed.wait(wait_s)
        return None
