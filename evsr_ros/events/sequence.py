"""Where a packet stands in its stream, judged by its sequence number and header stamp."""

from __future__ import annotations

from collections import deque
from enum import Enum, auto

from evsr_ros.events.types import Packet

REWIND_NS = 100 * 10**6
"""A packet from further back than this may be the start of a loop instead of a stray."""

_MAX_GAP = 10**7
_MAX_STRAYS = 32


class Place(Enum):
    NEXT = auto()
    """In order, perhaps after a gap."""
    LATE = auto()
    """One that was thought lost."""
    REPEAT = auto()
    SUSPECT = auto()
    """From long ago: a repeat, unless the next packet follows on from it."""
    REWOUND = auto()
    """Follows on from the suspect before it, which therefore began the stream again."""
    RESTART = auto()


_STRAYS = (Place.LATE, Place.REPEAT, Place.SUSPECT)


class Sequence:
    def __init__(self) -> None:
        self.lost = 0
        """Packets missing just before the latest one."""
        self._last: Packet | None = None
        self._suspect: Packet | None = None
        self._strays = 0
        self._gaps: deque[range] = deque(maxlen=64)
        self._recent: deque[tuple[int, int, int, bytes]] = deque(maxlen=_MAX_STRAYS)

    def is_next(self, packet: Packet) -> bool:
        return self._last is not None and _step(self._last, packet) == 1

    def place(self, packet: Packet) -> Place:
        self.lost = 0
        if self.is_next(packet):
            self._last, self._suspect, self._strays = packet, None, 0
            return Place.NEXT
        place = self._judge(packet)
        self._suspect = packet if place is Place.SUSPECT else None
        self._strays = self._strays + 1 if place in _STRAYS else 0
        if self._strays > _MAX_STRAYS:  # A loop too short to look like one, or a wild number.
            place, self._strays = Place.RESTART, 0
        if place in (Place.RESTART, Place.REWOUND):
            self._gaps.clear()
            self._recent.clear()
        if place in (Place.NEXT, Place.RESTART, Place.REWOUND):
            self._last = packet
            if not packet.seq:
                self._recent.append(_fingerprint(packet))
        return place

    def _judge(self, packet: Packet) -> Place:
        last = self._last
        if last is None:
            return Place.NEXT
        step = _step(last, packet)
        if step > _MAX_GAP:
            return Place.RESTART
        if step > 1:
            self.lost = step - 1
            self._gaps.append(range((last.seq or 0) + 1, packet.seq or 0))
            return Place.NEXT
        if step < -_MAX_STRAYS and packet.stamp_ns > last.stamp_ns:
            return Place.RESTART
        if step < 0 and self._fill_gap(packet.seq or 0):
            return Place.LATE
        if packet.stamp_ns < last.stamp_ns - REWIND_NS:
            suspect = self._suspect
            follows = suspect is not None and _follows(suspect, packet)
            return Place.REWOUND if follows else Place.SUSPECT
        if step < 0:
            return Place.RESTART if packet.stamp_ns > last.stamp_ns else Place.REPEAT
        # The same number again, or none: some converters leave it at zero.
        mark = _fingerprint(packet)
        is_known = mark == _fingerprint(last) or mark in self._recent
        return Place.REPEAT if is_known and len(packet.data) else Place.NEXT

    def _fill_gap(self, seq: int) -> bool:
        for gap in self._gaps:
            if seq in gap:
                self._gaps.remove(gap)
                self._gaps.extend(filter(None, (range(gap.start, seq), range(seq + 1, gap.stop))))
                return True
        return False


def _step(earlier: Packet, later: Packet) -> int:
    return 0 if earlier.seq is None or later.seq is None else later.seq - earlier.seq


def _follows(earlier: Packet, later: Packet) -> bool:
    step = _step(earlier, later)
    return step == 1 or (step == 0 and later.stamp_ns > earlier.stamp_ns)


def _fingerprint(packet: Packet) -> tuple[int, int, int, bytes]:
    return packet.stamp_ns, packet.time_base_ns, len(packet.data), packet.data[:64].tobytes()
