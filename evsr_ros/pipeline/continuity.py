"""Telling a wild timestamp from a real jump of time."""

from __future__ import annotations

from enum import Enum, auto
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Verdict(Enum):
    NEXT = auto()
    """It carries the stream forward, perhaps after a gap."""
    LATE = auto()
    """It lies a little behind the stream: repeated, or out of order."""
    RESTART = auto()
    """Time went back and goes on from here."""
    WILD = auto()
    """Time jumped for this item alone."""


class Gate(Generic[Item]):
    """Judges the items of one topic. One that jumps is held until the next shows what it was."""

    def __init__(self, *, hold_first: bool) -> None:
        self._hold_first = hold_first
        self._end_ns: int | None = None
        self._held: tuple[Item, int, int] | None = None

    def judge(
        self, item: Item, start_ns: int, end_ns: int, *, ahead_ns: int, behind_ns: int
    ) -> list[tuple[Verdict, Item]]:
        """The verdicts that `item` settles, in order. A step past either limit is a jump."""
        verdicts = []
        if self._held is not None:
            repeated = self._held[1:] == (start_ns, end_ns)
            if not repeated and self._confirms(start_ns):
                verdicts.append(self._accept())
            else:
                verdicts.append((Verdict.LATE if repeated else Verdict.WILD, self._held[0]))
                self._held = None
        if self._end_ns is None:
            jumps = self._hold_first
        else:
            jumps = not -behind_ns <= start_ns - self._end_ns <= ahead_ns
        if jumps:
            self._held = item, start_ns, end_ns
        elif self._end_ns is not None and end_ns <= self._end_ns:
            verdicts.append((Verdict.LATE, item))
        else:
            self._end_ns = end_ns
            verdicts.append((Verdict.NEXT, item))
        return verdicts

    def release(self, until_ns: int) -> list[tuple[Verdict, Item]]:
        """Accept a held jump forward, if it goes no further than time is known to have come."""
        if self._held is None or (self._end_ns is not None and not self._within(until_ns)):
            return []
        return [self._accept()]

    def flush(self, ahead_ns: int) -> list[tuple[Verdict, Item]]:
        """At the end of the input, accept a held jump of up to `ahead_ns` forward."""
        verdicts = self.release((self._end_ns or 0) + ahead_ns)
        if self._held is not None:
            verdicts, self._held = [(Verdict.WILD, self._held[0])], None
        return verdicts

    def _within(self, until_ns: int) -> bool:
        assert self._held is not None and self._end_ns is not None
        return self._end_ns < self._held[1] <= until_ns

    def _confirms(self, start_ns: int) -> bool:
        """Whether an item that starts here follows the held one, and not the old line."""
        assert self._held is not None
        held_ns = self._held[1]
        if self._end_ns is None:
            return start_ns >= held_ns
        if held_ns > self._end_ns:
            return 2 * start_ns > self._end_ns + held_ns
        return held_ns <= start_ns < self._end_ns

    def _accept(self) -> tuple[Verdict, Item]:
        assert self._held is not None
        item, start_ns, end_ns = self._held
        went_back = self._end_ns is not None and start_ns < self._end_ns
        self._held, self._end_ns = None, end_ns
        return Verdict.RESTART if went_back else Verdict.NEXT, item
