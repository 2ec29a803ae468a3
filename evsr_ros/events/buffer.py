"""Events that wait for their frames, in time order."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.events.types import Events

GAP_NS = 25_000_000
"""A longer stretch with no word from the sensor is a gap. Drivers send every 10 ms or sooner."""
_BATCH = 65536
"""Events handed on together: few calls for small packets, and still within the CPU's cache."""
_SPAN_OVERHEAD = 64
"""What a span's objects weigh, in events, so that empty packets fill the buffer too."""


@dataclass(slots=True)
class Span:
    """A stretch of the stream with no gap, and its events in time order. There may be none."""

    events: Events
    start_ns: int
    end_ns: int
    follows_loss: bool = False
    """Whether events are known to be missing just before it."""


@dataclass(slots=True)
class Taken:
    """The events up to some instant, and what is known to be missing from them."""

    batches: list[Events]
    lost: bool = False
    silent: bool = False
    left_out: int = 0
    """Events for which there was no room."""


def cut_into_spans(events: Events, reached_ns: int | None = None) -> tuple[list[Span], int]:
    """Put a packet's events in order and cut them at gaps, which isolates wild times.

    `reached_ns` is where the packet says that the stream has come to, if it does. The
    number returned is that of the strays left out.
    """
    spans, count = [], len(events)
    if len(events):
        in_order, has_gap = _inspect(events.t_ns)
        if not in_order:
            events = _in_order(_without_strays(events))
        cuts = np.flatnonzero(np.diff(events.t_ns) > GAP_NS) + 1 if has_gap or not in_order else ()
        parts = [events[a:b] for a, b in pairwise((0, *cuts, None))] if len(cuts) else [events]
        spans = [Span(part, int(part.t_ns[0]), int(part.t_ns[-1])) for part in parts]
    if reached_ns is not None and spans and reached_ns <= spans[-1].end_ns + GAP_NS:
        spans[-1].end_ns = max(spans[-1].end_ns, reached_ns)
    elif reached_ns is not None:
        spans.append(Span(events[:0], reached_ns, reached_ns))
    return spans, count - len(events)


class EventBuffer:
    """The spans of one unbroken run of time. Its owner bounds it with `drop_oldest`."""

    def __init__(self) -> None:
        self._spans: deque[Span] = deque()
        self._dropped = False
        self.load = 0
        """The memory in use, in events."""
        self.reached_ns: int | None = None
        """The latest time appended."""
        self.taken_ns: int | None = None
        """Where the spans that have been taken end."""

    def append(self, span: Span) -> None:
        self._spans.append(span)
        self.load += len(span.events) + _SPAN_OVERHEAD
        if self.reached_ns is None or span.end_ns > self.reached_ns:
            self.reached_ns = span.end_ns

    def drop_oldest(self) -> int:
        """Forget one span, and return the number of its events."""
        self._dropped = True
        return len(self._pop().events)

    def forget_until(self, t_ns: int) -> None:
        """Forget the spans that end by then."""
        while self._spans and self._spans[0].end_ns <= t_ns:
            self.drop_oldest()

    def discard(self, until_ns: int) -> None:
        """Start from `until_ns`: nothing before it is wanted, or missed."""
        self.forget_until(until_ns)
        self.take(until_ns)
        self._dropped, self.taken_ns = False, until_ns

    def take(self, until_ns: int) -> Taken:
        """Remove the events up to and including `until_ns`.

        It never looks past the first span that ends later, so the result is the same however far
        the stream has run ahead. A late packet's events come with the next call.
        """
        parts, taken = [], Taken([], lost=self._dropped)
        while self._spans and self._spans[0].start_ns <= until_ns:
            span = self._spans[0]
            taken.lost |= span.follows_loss
            taken.silent |= self.taken_ns is not None and span.start_ns - self.taken_ns > GAP_NS
            end_ns = min(span.end_ns, until_ns)
            self.taken_ns = end_ns if self.taken_ns is None else max(self.taken_ns, end_ns)
            self._dropped = False
            if span.end_ns > until_ns:
                count = int(span.events.t_ns.searchsorted(until_ns, "right"))
                parts.append(span.events[:count])
                self._spans[0] = Span(span.events[count:], until_ns, span.end_ns)
                self.load -= count
                break
            parts.append(self._pop().events)
        if self.taken_ns is None or self.taken_ns < until_ns:
            taken.lost |= bool(self._spans) and self._spans[0].follows_loss
            taken.silent |= self.taken_ns is None or until_ns - self.taken_ns > GAP_NS
        taken.batches = _batches([part for part in parts if len(part)])
        return taken

    def _pop(self) -> Span:
        span = self._spans.popleft()
        self.load -= len(span.events) + _SPAN_OVERHEAD
        return span


def _batches(parts: Sequence[Events]) -> list[Events]:
    groups: list[list[Events]] = []
    count = 0
    for part in parts:
        last = groups[-1][-1] if groups else None
        if last and count < _BATCH and (last.width, last.height) == (part.width, part.height):
            groups[-1].append(part)
            count += len(part)
        else:
            groups.append([part])
            count = len(part)
    return [group[0] if len(group) == 1 else joined(group) for group in groups]


def joined(parts: Sequence[Events]) -> Events:
    """One sensor's batches as one, in time order."""
    columns = zip(*((part.t_ns, part.x, part.y, part.on) for part in parts), strict=True)
    events = Events(parts[0].width, parts[0].height, *map(np.concatenate, columns))
    return events if _inspect(events.t_ns)[0] else _in_order(events)


def _in_order(events: Events) -> Events:
    return events[np.argsort(events.t_ns, kind="stable")]


def _without_strays(events: Events) -> Events:
    """Of a disordered packet, the events that lie near its bulk."""
    low, high = np.percentile(events.t_ns, (25, 75), method="nearest").tolist()
    reach_ns = 3 * (high - low) + GAP_NS
    return events[(events.t_ns >= float(low - reach_ns)) & (events.t_ns <= float(high + reach_ns))]


@njit(cache=True, nogil=True)
def _inspect(t_ns: NDArray[np.int64]) -> tuple[bool, bool]:
    """Whether the times are in order, and whether they have a gap."""
    least = most = 0
    for i in range(len(t_ns) - 1):
        step = t_ns[i + 1] - t_ns[i]
        least, most = min(least, step), max(most, step)
    return least >= 0, most > GAP_NS
