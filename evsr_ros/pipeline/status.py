"""What the pipeline has done, and what has gone wrong."""

from __future__ import annotations

import threading
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

PROBLEM_LIFETIME_S = 2.0
"""Live, a problem is shown this long after it last occurred: longer than a diagnostics period."""
_MOST_PROBLEMS = 64


@dataclass(frozen=True)
class Status:
    """A snapshot. The counts run from the start."""

    keyframes: int = 0
    packets: int = 0
    events: int = 0
    frames: int = 0
    frames_degraded: int = 0
    """Frames whose confidence was lowered because of a fault."""
    frames_dropped: int = 0
    """Live only: instants skipped so as not to fall behind."""
    keyframes_dropped: int = 0
    packets_lost: int = 0
    packets_damaged: int = 0
    events_dropped: int = 0
    restarts: int = 0
    """Times that the images' clock started again."""
    hot_pixels: int = 0
    age_ms: float = 0.0
    """Live only: the median time from when input for an instant first came to its frame."""
    clock: str = ""
    clock_offset_ns: int = 0
    contrast_on: float = 0.0
    contrast_off: float = 0.0
    problems: tuple[str, ...] = ()
    """One line each: those of the last two seconds when live, and all of them otherwise."""


class Monitor:
    """Collects counts and problems, from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._problems: dict[str, tuple[str, int, float]] = {}

    def count(self, **counts: int) -> None:
        """Add to the fields of `Status` that have these names."""
        with self._lock:
            for name, count in counts.items():
                self._counts[name] += count

    def report(self, text: str, *, kind: str = "", **counts: int) -> None:
        """Note a problem and add to `counts`. It replaces an earlier one of the same `kind`."""
        self.count(**counts)
        with self._lock:
            _, times, _ = self._problems.pop(kind or text, ("", 0, 0.0))
            self._problems[kind or text] = text, times + 1, time.monotonic()
            if len(self._problems) > _MOST_PROBLEMS:
                del self._problems[next(iter(self._problems))]

    def counts(self) -> dict[str, Any]:
        with self._lock:
            return dict(self._counts)

    def recent_problems(self) -> tuple[str, ...]:
        since_s = time.monotonic() - PROBLEM_LIFETIME_S
        with self._lock:
            return tuple(text for text, _, when_s in self._problems.values() if when_s > since_s)

    def all_problems(self) -> tuple[str, ...]:
        with self._lock:
            return tuple(
                f"{text} ({times:,} times)" if times > 1 else text
                for text, times, _ in self._problems.values()
            )
