"""When each frame of `interpolate` goes out, so that an interval's frames are not one burst."""

from __future__ import annotations

import math
from collections import deque
from statistics import median_low

from evsr_ros.pipeline.keyframes import Entry

_REMEMBERED = 9
_MOST_SLACK = 0.25
"""The share of a period that frames may be held back, to absorb the input's jitter."""
_CATCH_UP = 0.02
"""The share of a period that each interval gains on that slack."""
_HARMLESS_LAG = 0.5
"""Of `max_delay_s`."""
_LEARNING, _LEAST_SHARE = 0.1, 0.05


class Pacer:
    """Spreads an interval over the time that one takes to arrive, at any playback speed."""

    def __init__(self) -> None:
        self._speeds: deque[float] = deque(maxlen=_REMEMBERED)
        self._entry: Entry | None = None
        self._start_s: float | None = None
        self._end_s = -math.inf
        self.period_s = 0.0

    def begin(self, entry: Entry) -> None:
        """Start on the interval that this keyframe closes."""
        previous, self._entry, self._start_s = self._entry, entry, None
        if previous and previous.stamp_ns < entry.stamp_ns:
            took_s = entry.arrived_s - previous.arrived_s
            self._speeds.append(took_s * 1e9 / (entry.stamp_ns - previous.stamp_ns))
        slowness = median_low(self._speeds) if len(self._speeds) > 2 else 1.0
        self.period_s = slowness * (entry.period_ns or 0) / 1e9

    def due_s(self, phase: float, ready_s: float) -> float:
        """The first frame of an interval, ready at `ready_s`, sets the times of the others."""
        if self._start_s is None:
            earliest_s = ready_s - phase * self.period_s
            on_beat_s = self._end_s - _CATCH_UP * self.period_s
            slack_s = min(max(on_beat_s - earliest_s, 0), _MOST_SLACK * self.period_s)
            self._start_s = earliest_s + slack_s
            self._end_s = self._start_s + self.period_s
        return self._start_s + phase * self.period_s


class Thinner:
    """Under a lasting overload, leaves out instants evenly, so that the rest stay regular."""

    def __init__(self, max_delay_s: float) -> None:
        self._max_delay_s = max_delay_s
        self._usual = self._share = 1.0
        self._credit = 0.0

    def begin(self, lag_s: float) -> None:
        """Start on an interval that has waited this long for the worker."""
        excess = lag_s / self._max_delay_s - _HARMLESS_LAG
        self._usual = min(max(self._usual - excess * _LEARNING, _LEAST_SHARE), 1)
        self._share = min(max(self._usual - excess, _LEAST_SHARE), 1)

    def keeps(self) -> bool:
        """Whether to render the next instant."""
        kept, self._credit = divmod(self._credit + self._share, 1)
        return kept > 0
