"""A tape as a live camera's endless stream, stamped so that any process can tell a frame's age."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from evsr_ros.events.types import Packet
from evsr_ros.frames.types import CameraInfo, Keyframe
from evsr_ros.ros.trials.faults import FAULTS, Fault
from evsr_ros.ros.trials.tape import PACKETS_PER_INTERVAL, Tape

EPOCH_NS = 1000 * 10**9
"""A stamp is the steady clock's time plus a whole number of these, and one fewer per restart."""

_FIRST_OFFSET_NS = 10**6 * EPOCH_NS

Times = TypeVar("Times", int, NDArray[np.int64])


def steady_time_ns(stamp_ns: Times, near_ns: Times) -> Times:
    """The steady clock's time at a feed's stamp, given one within minutes of it."""
    return near_ns + (stamp_ns - near_ns + EPOCH_NS // 2) % EPOCH_NS - EPOCH_NS // 2


def soon_ns(delay_s: float = 0) -> int:
    """A start for a feed: whole microseconds, as events have."""
    return (time.monotonic_ns() // 1000 + round(delay_s * 1e6)) * 1000


class Feed:
    """Gives each message with the steady clock's time at which it is due."""

    def __init__(self, tape: Tape, start_ns: int) -> None:
        self._tape, self._start_ns = tape, start_ns
        self._faults: deque[Fault] = deque()

    @property
    def is_faulty(self) -> bool:
        return bool(self._faults)

    def inject(self, name: str) -> None:
        """Start the fault of that name, after those already waiting. Any thread may call it."""
        fault = FAULTS[name]
        self._faults.extend([replace(fault, restarts=False)] * (fault.intervals - 1) + [fault])

    def messages(
        self, intervals: int | None = None, faults: Mapping[int, str] | None = None
    ) -> Iterator[tuple[int, Packet | Keyframe | CameraInfo]]:
        """`faults` are by the interval in which they start."""
        offset_ns, first_seq = _FIRST_OFFSET_NS, 0
        for index in count() if intervals is None else range(intervals):
            if faults and index in faults:
                self.inject(faults[index])
            messages = self._tape.interval(index, self._start_ns + offset_ns)
            fault = self._faults.popleft() if self._faults else None
            for due_ns, item in fault.rewrite(messages) if fault else messages:
                if first_seq and isinstance(item, Packet):
                    item = replace(item, seq=(item.seq or 0) - first_seq)
                yield due_ns - offset_ns, item
            if fault and fault.restarts:
                offset_ns, first_seq = offset_ns - EPOCH_NS, (index + 1) * PACKETS_PER_INTERVAL
