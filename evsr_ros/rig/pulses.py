"""Finding each frame's exposure among the edges at the event sensor's trigger input."""

from __future__ import annotations

from collections import deque
from statistics import median_low

import numpy as np

from evsr_ros.events.types import Triggers

_FIRST_PERIOD_NS = 40_000_000
_LONGEST_PERIOD_NS = 100_000_000
_MAX_EDGES = 100_000
_REMEMBERED = 15
_OFF_CENTRE_NS = 3_000_000
"""Beyond this from where events put the frames, the pulses do not span the exposures."""


class Pulses:
    """Matches by time, never by counting, so that a lost frame or pulse harms no other."""

    def __init__(self, channel: int, start_level: int) -> None:
        """A `channel` of -1 is any."""
        self._channel, self._start_level = channel, start_level
        self._edges: deque[tuple[int, bool]] = deque(maxlen=_MAX_EDGES)
        self._periods_ns: deque[int] = deque(maxlen=_REMEMBERED)
        self._lags_ns: deque[int] = deque(maxlen=_REMEMBERED)
        self._middles_ns: deque[int] = deque(maxlen=_REMEMBERED)
        self._width_ns = 0
        self.misses = 0
        """Frames in a row for which there was no pulse."""

    def add(self, triggers: Triggers, shift_ns: int) -> None:
        ours = np.s_[:] if self._channel < 0 else triggers.channel == self._channel
        starts = triggers.level[ours] == self._start_level
        times_ns = triggers.t_ns[ours] + shift_ns
        self._edges.extend(zip(times_ns.tolist(), starts.tolist(), strict=True))

    def settled(self, expected_ns: int, reached_ns: int) -> bool:
        """Whether later edges can no longer change what `match` finds."""
        waited = reached_ns > self._horizon_ns(expected_ns)
        return waited or self._close_pulse(expected_ns) is not None

    def match(self, expected_ns: int, *, trust_events: bool) -> int:
        """The middle of the exposure that is expected about then, or a guess if it is missing.

        With `trust_events`, `expected_ns` is known to be right on average.
        """
        pulse = self._close_pulse(expected_ns) or min(
            self._candidates(expected_ns),
            key=lambda pulse: abs(pulse[0] - expected_ns),
            default=None,
        )
        if pulse is None:
            self.misses += 1
        else:
            self.misses = 0
            self._width_ns = pulse[1] or self._width_ns
            self._lags_ns.append(pulse[0] - expected_ns)
            self._middles_ns.append(pulse[0])
        lag_ns = median_low(self._lags_ns or [0])
        middle_ns = pulse[0] if pulse else self._guess(expected_ns + lag_ns)
        off_centre = len(self._lags_ns) == _REMEMBERED and abs(lag_ns) > _OFF_CENTRE_NS
        return middle_ns - lag_ns if trust_events and off_centre else middle_ns

    def advance(self, previous_ns: int, period_ns: int) -> None:
        """Note the time between two frames, and forget the edges well before the earlier."""
        self._periods_ns.append(period_ns)
        while self._edges and self._edges[0][0] < previous_ns - 2 * _LONGEST_PERIOD_NS:
            self._edges.popleft()

    def forget_matches(self) -> None:
        self._lags_ns.clear()
        self._middles_ns.clear()

    @property
    def _period_ns(self) -> int:
        return min(median_low(self._periods_ns or [_FIRST_PERIOD_NS]), _LONGEST_PERIOD_NS)

    def _horizon_ns(self, expected_ns: int) -> int:
        return expected_ns + (self._period_ns + (self._width_ns or self._period_ns // 2)) // 2

    def _close_pulse(self, expected_ns: int) -> tuple[int, int] | None:
        """The first whole pulse that is too near to have a rival."""
        for middle_ns, width_ns in self._candidates(expected_ns):
            if width_ns and abs(middle_ns - expected_ns) < self._period_ns / 6:
                return middle_ns, width_ns
        return None

    def _candidates(self, expected_ns: int) -> list[tuple[int, int]]:
        """Middle and width of the pulses within half a period. A lone edge has no width."""
        period_ns, horizon_ns = self._period_ns, self._horizon_ns(expected_ns)
        pulses: list[tuple[int, int]] = []
        opened_ns = None
        for t_ns, starts in self._edges:
            if t_ns > horizon_ns:
                break
            if not starts and opened_ns is not None and t_ns - opened_ns < period_ns:
                pulses[-1] = (opened_ns + t_ns) // 2, t_ns - opened_ns
            else:
                pulses.append((t_ns + (self._width_ns if starts else -self._width_ns) // 2, 0))
            opened_ns = t_ns if starts else None
        return [pulse for pulse in pulses if abs(pulse[0] - expected_ns) < period_ns / 2]

    def _guess(self, expected_ns: int) -> int:
        """Carry on the beat of the pulses if they keep one: it has none of the stamps' jitter."""
        gaps_ns = np.diff(self._middles_ns)
        if len(gaps_ns) < 2 or (beat_ns := int(median_low(gaps_ns))) <= 0:
            return expected_ns
        stray = np.abs(gaps_ns / beat_ns - np.rint(gaps_ns / beat_ns)).max()
        last_ns = self._middles_ns[-1]
        beats = round((expected_ns - last_ns) / beat_ns)
        on_beat_ns = last_ns + beats * beat_ns
        near = beats <= _REMEMBERED and abs(on_beat_ns - expected_ns) < beat_ns / 4
        return on_beat_ns if stray < 0.02 and near else expected_ns
