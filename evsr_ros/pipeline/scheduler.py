"""Which instants become frames. All of it is whole-number arithmetic, so stamps are exact."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import count, takewhile

from evsr_ros.pipeline.keyframes import Entry
from evsr_ros.pipeline.settings import Settings

_MOST_PERIODS = 64
"""Two images stamped a hair apart must not set off a flood of predicted frames."""


class Scheduler:
    """Gives strictly increasing instants, one keyframe's worth at a time."""

    def __init__(self, instants: Sequence[int] | None = None) -> None:
        self._explicit = None if instants is None else sorted(map(int, instants))
        self._instants: Iterator[int] = iter(())
        self._last_ns: int | None = None
        self._run = 0
        self.next_ns: int | None = None
        """The instant to render now. None until the next keyframe."""

    def plan(self, settings: Settings, entry: Entry, previous_ns: int | None) -> None:
        """Replace the instants with those of a new keyframe.

        `previous_ns` is the stamp of the keyframe before it in the model, if there is one.
        """
        stamp_ns = entry.stamp_ns
        if entry.run != self._run:
            self._run, self._last_ns = entry.run, None
        if settings.mode == "predict":
            first_ns, last_ns = stamp_ns, stamp_ns + horizon_ns(settings, entry)
        else:
            first_ns, last_ns = stamp_ns if previous_ns is None else previous_ns + 1, stamp_ns
        if self._last_ns is not None and self._last_ns >= first_ns:
            # A keyframe that comes late shifts factor's grid: avoid two frames a hair apart.
            shifts = settings.mode == "predict" and not settings.rate and self._explicit is None
            spacing_ns = (entry.period_ns or 0) // (2 * settings.factor) if shifts else 0
            first_ns = self._last_ns + spacing_ns + 1

        instants: Iterator[int]
        if self._explicit is not None:
            stop = None if settings.mode == "predict" else bisect_right(self._explicit, last_ns)
            rows = range(len(self._explicit))[bisect_left(self._explicit, first_ns) : stop]
            instants = map(self._explicit.__getitem__, rows)
        elif settings.rate:
            instants = takewhile(last_ns.__ge__, _multiples(settings.rate, first_ns))
        elif settings.mode == "predict":
            instants = takewhile(last_ns.__ge__, _ahead(entry, settings.factor))
        else:
            instants = _between(previous_ns, stamp_ns, settings.factor)
        self._instants = _increasing(instants, first_ns)
        self.next_ns = next(self._instants, None)

    def advance(self) -> None:
        self._last_ns, self.next_ns = self.next_ns, next(self._instants, None)


def horizon_ns(settings: Settings, entry: Entry) -> int:
    """How far `predict` goes past a keyframe."""
    return max(round(settings.image_timeout_s * 1e9), 2 * (entry.period_ns or 0))


def _nearest(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)


def _multiples(rate_hz: float, from_ns: int) -> Iterator[int]:
    # Through its text, 29.97 is 2997/100 and not the nearest binary fraction.
    numerator, denominator = (10**9 / Fraction(str(rate_hz))).as_integer_ratio()
    for index in count(from_ns * denominator // numerator):
        yield _nearest(index * numerator, denominator)


def _between(start_ns: int | None, end_ns: int, factor: int) -> Iterator[int]:
    if start_ns is not None:
        for index in range(1, factor):
            yield start_ns + _nearest(index * (end_ns - start_ns), factor)
    yield end_ns


def _ahead(entry: Entry, factor: int) -> Iterator[int]:
    yield entry.stamp_ns
    if entry.period_ns is None:
        return
    # Where the next keyframe is due, leave it room to be a little late. Otherwise jitter would
    # put a frame just before it, and the interval would have one too many.
    room_ns = min(2 * entry.jitter_ns, entry.period_ns // (2 * factor))
    for index in range(1, _MOST_PERIODS * factor + 1):
        offset_ns = _nearest(index * entry.period_ns, factor)
        yield entry.stamp_ns + offset_ns + (0 if index % factor else room_ns)


def _increasing(instants: Iterator[int], from_ns: int) -> Iterator[int]:
    for instant in instants:
        if instant >= from_ns:
            yield instant
            from_ns = instant + 1
