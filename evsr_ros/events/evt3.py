"""The `evt3` encoding of Prophesee sensors: 16-bit words, with state that outlives a packet."""

from __future__ import annotations

from collections import deque

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.columns import (
    MAX_PACKET_EVENTS,
    NO_TRIGGERS,
    WORD,
    Columns,
    Payload,
    allocate,
    check_event_count,
    choose,
    count_bits,
    first_rows,
    store,
    units,
)
from evsr_ros.events.types import Events, Packet, Triggers

ADDR_Y, ADDR_X, VECT_BASE_X, VECT_12, VECT_8 = 0x0, 0x2, 0x3, 0x4, 0x5
TIME_LOW, TIME_HIGH, EXT_TRIGGER = 0x6, 0x8, 0xA
_PLAIN_TYPES = 1 << ADDR_Y | 1 << ADDR_X | 1 << TIME_LOW
_UNKNOWN_TYPES = 1 << 0x1 | 1 << 0x9 | 1 << 0xB | 1 << 0xC | 1 << 0xD

HIGH_NS = 4096 * 1000
PERIOD_NS = 4096 * HIGH_NS
"""The sensor's 24-bit microsecond counter wraps after this long."""

# The slots of the state array. _HIGH counts on through wraps. _BEFORE_JUMP is the time in
# microseconds before the latest TIME_HIGH, if that word did not follow on from the one before.
_ROW, _VECTOR_X, _VECTOR_ON, _HIGH, _LOW, _AWAITED, _BEFORE_JUMP = range(7)
_UNSET = -(2**62)
_AWAIT_HIGH, _AWAIT_LOW, _AWAIT_ROW = 1, 2, 4

_STAMP_TOLERANCE_NS = 10**9
_SEAMLESS_TOLERANCE_NS = 20 * 10**6
_GARBLED_FALLS = 4


@njit(cache=True, nogil=True)
def _capacity(words: NDArray[np.uint16]) -> tuple[int, int]:
    """Upper bounds on the events and the triggers in `words`."""
    events = triggers = np.uint32(0)
    for index in range(len(words)):
        word = words[index]
        kind = np.uint16(word >> 12)
        mask = np.uint16(word & 0xFFF) if kind >> 1 == VECT_12 >> 1 else np.uint16(kind == ADDR_X)
        events = np.uint32(events + count_bits(mask))
        triggers = np.uint32(triggers + np.uint32(kind == EXT_TRIGGER))
    return int(events), int(triggers)


@njit(cache=True, nogil=True, inline="always")
def _unwrap(value: int, high: int) -> int:
    step = value - (high & 0xFFF)
    return high + step + (4096 if step <= -2048 else 0)


@njit(cache=True, nogil=True)
def _decode(
    words: NDArray[np.uint16], width: int, height: int, state: NDArray[np.int64]
) -> tuple[Columns, NDArray[np.int64] | None, tuple[int, int, int, int, int, int, int]]:
    capacity, trigger_capacity = _capacity(words)
    if capacity > MAX_PACKET_EVENTS:
        return allocate(0), None, (capacity, _UNSET, 0, 0, 0, -1, -1)
    columns = allocate(capacity)
    triggers = np.empty((2, trigger_capacity), np.int64)
    row, vector_x, vector_on, high, low, awaited, before_jump = state
    count = trigger_count = seen = unknown = falls = 0
    first_jump = first_jump_trigger = -1
    last_jump = last_jump_trigger = 0

    for index in range(len(words)):
        word = int(words[index])
        kind, value, address, on = word >> 12, word & 0xFFF, word & 0x7FF, word >> 11 & 1
        repeats_high = (word == (TIME_HIGH << 12 | high & 0xFFF)) & (before_jump == _UNSET)
        if (_PLAIN_TYPES >> kind & 1 | repeats_high) > awaited:
            row = choose(kind == ADDR_Y, address, row)
            low = choose(kind == TIME_LOW, value, low)
            store(columns, count, (high << 12 | low) * 1000, address, row, on)
            seen += kind == ADDR_X
            count += (kind == ADDR_X) & (address < width) & (row < height)
        elif kind in (VECT_12, VECT_8):
            if vector_x == _UNSET:
                continue
            bits = 12 if kind == VECT_12 else 8
            if not awaited:
                mask, t_ns = value & (1 << bits) - 1, (high << 12 | low) * 1000
                seen += count_bits(mask)
                mask &= (1 << min(max(width - vector_x, 0), bits) * (row < height)) - 1
                for bit in range(12):
                    store(columns, count, t_ns, vector_x + bit, row, vector_on)
                    count += mask >> bit & 1
            vector_x += bits
        elif kind == VECT_BASE_X:
            vector_x, vector_on = address, on
        elif kind == TIME_HIGH:
            awaited &= ~_AWAIT_HIGH
            if high == _UNSET:
                high = value
            elif before_jump != _UNSET and value - (before_jump >> 12) & 0xFFF <= 1:
                # Time is back where it was, so the word before was a bit error.
                columns[0][last_jump:count] = before_jump * 1000
                triggers[0, last_jump_trigger:trigger_count] = before_jump * 1000
                high, low = before_jump >> 12, before_jump & 0xFFF
            before_jump = _UNSET
            unwrapped = _unwrap(value, high)
            if not 0 <= unwrapped - high <= 1:
                before_jump = high << 12 | low
                falls += value < high & 0xFFF
                last_jump, last_jump_trigger = count, trigger_count
                if first_jump < 0:
                    first_jump, first_jump_trigger = count, trigger_count
            if unwrapped != high:
                high, low = unwrapped, 0
        elif kind == TIME_LOW:
            if not awaited & _AWAIT_HIGH:
                low = value
                awaited &= ~_AWAIT_LOW
        elif kind == ADDR_Y:
            row = address
            awaited &= ~_AWAIT_ROW
        elif kind == EXT_TRIGGER:
            if not awaited & _AWAIT_LOW:
                triggers[0, trigger_count] = (high << 12 | low) * 1000
                triggers[1, trigger_count] = value
                trigger_count += 1
        else:
            unknown += _UNKNOWN_TYPES >> kind & 1

    state[_ROW], state[_VECTOR_X], state[_VECTOR_ON] = row, vector_x, vector_on
    state[_HIGH], state[_LOW] = high, low
    state[_AWAITED], state[_BEFORE_JUMP] = awaited, before_jump
    reached_ns = _UNSET if awaited & _AWAIT_HIGH else (high << 12 | low) * 1000
    tally = capacity, reached_ns, seen - count, unknown, falls, first_jump, first_jump_trigger
    if trigger_count == 0:
        return first_rows(columns, count), None, tally
    return first_rows(columns, count), triggers[:, :trigger_count], tally


class Evt3Stream:
    """The state of one sensor's stream."""

    def __init__(self) -> None:
        self._state = np.zeros(7, np.int64)
        self._state[_HIGH] = _UNSET
        # Header stamp and sensor time of the latest packets. Two, as one may have been wild.
        self._references: deque[tuple[int, int]] = deque(maxlen=2)
        self.agrees_with_stamps = True
        """Whether the latest packet's time is where the header stamps say that it should be."""
        self.resynchronise()

    def resynchronise(self) -> None:
        """Forget what missing words may have changed, and wait until it is sent again."""
        self._state[_AWAITED] = _AWAIT_HIGH | _AWAIT_LOW | _AWAIT_ROW
        self._state[_VECTOR_X] = self._state[_BEFORE_JUMP] = _UNSET

    def decode(self, packet: Packet) -> Payload:
        high_before = self._state[_HIGH]
        columns, edges, tally = _decode(
            units(packet, WORD), packet.width, packet.height, self._state
        )
        capacity, reached_ns, out_of_range, unknown, falls, jump, jump_trigger = tally
        check_event_count(capacity)
        if falls >= _GARBLED_FALLS and unknown:
            self._state[_HIGH] = high_before
            raise InputError(f"garbled evt3 packet: its time falls {falls} times")

        events = Events(packet.width, packet.height, *columns)
        triggers = NO_TRIGGERS
        if edges is not None:
            channel, level = (edges[1] >> 8).astype(np.uint8), (edges[1] & 1).astype(np.uint8)
            triggers = Triggers(edges[0], channel, level)
        if reached_ns == _UNSET:
            return Payload(events, triggers, None, out_of_range, unknown)

        wraps = self._missed_wraps(packet.stamp_ns, reached_ns, jumped=jump >= 0)
        if wraps:
            events.t_ns[max(jump, 0) :] += wraps * PERIOD_NS
            triggers.t_ns[max(jump_trigger, 0) :] += wraps * PERIOD_NS
            self._state[_HIGH] += wraps * 4096
            reached_ns += wraps * PERIOD_NS
        if len(packet.data):
            self._references.append((packet.stamp_ns, reached_ns))
        return Payload(events, triggers, reached_ns, out_of_range, unknown)

    def _missed_wraps(self, stamp_ns: int, reached_ns: int, *, jumped: bool) -> int:
        """Whole periods that passed unseen: only the header stamps can tell."""
        # Where the counter runs on seamlessly, a leap of the stamps is far more likely to be the
        # host's clock than a gap of a whole number of periods.
        tolerance_ns = _STAMP_TOLERANCE_NS if jumped else _SEAMLESS_TOLERANCE_NS
        self.agrees_with_stamps = True
        for then_stamp_ns, then_reached_ns in self._references:
            if stamp_ns == then_stamp_ns:
                return 0
            missing_ns = (stamp_ns - then_stamp_ns) - (reached_ns - then_reached_ns)
            wraps = (missing_ns + PERIOD_NS // 2) // PERIOD_NS
            if abs(missing_ns - wraps * PERIOD_NS) < tolerance_ns and abs(wraps) < 2**20:
                return wraps
        self.agrees_with_stamps = not (jumped and self._references)
        return 0
