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
    check_event_count,
    count_bits,
    units,
)
from evsr_ros.events.types import Events, Packet, Triggers

ADDR_Y, ADDR_X, VECT_BASE_X, VECT_12, VECT_8 = 0x0, 0x2, 0x3, 0x4, 0x5
TIME_LOW, TIME_HIGH, EXT_TRIGGER = 0x6, 0x8, 0xA
_UNKNOWN_TYPES = 1 << 0x1 | 1 << 0x9 | 1 << 0xB | 1 << 0xC | 1 << 0xD

HIGH_NS = 4096 * 1000
PERIOD_NS = 4096 * HIGH_NS
"""The sensor's 24-bit microsecond counter wraps after this long."""

# While a packet is decoded, an event is one number of 12-bit fields: from the bottom, x with the
# polarity, y, and the time since the packet's first TIME_HIGH. The three commonest words each
# replace one field, which two tables do with no jump for the processor to predict.
_Y_SHIFT, _TIME_SHIFT = 12, 24
_FIELD_UNIT = np.zeros(16, np.int64)
_FIELD_UNIT[[ADDR_X, ADDR_Y, TIME_LOW]] = 1, 1 << _Y_SHIFT, 1 << _TIME_SHIFT
_OTHER_FIELDS = ~(_FIELD_UNIT * 0xFFF)
_COLUMNS = 2048

# The slots of the state array. _HIGH counts on through wraps. _BEFORE_JUMP is the time in
# microseconds before the latest TIME_HIGH, if that word did not follow on from the one before.
_ROW, _VECTOR_X, _VECTOR_ON, _HIGH, _LOW, _AWAITED, _BEFORE_JUMP = range(7)
_UNSET = -(2**62)
_AWAIT_HIGH, _AWAIT_LOW, _AWAIT_ROW = 1, 2, 4

_Edges = tuple[NDArray[np.int64], NDArray[np.uint8], NDArray[np.uint8]]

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
def _unpack(packed: NDArray[np.int64], base_us: int) -> tuple[Columns, int, int]:
    """The columns, with the times in place of `packed`, and the largest x and y."""
    count = len(packed)
    x, y, on = np.empty(count, np.uint16), np.empty(count, np.uint16), np.empty(count, np.uint8)
    last_x = last_y = np.uint16(0)
    for index in range(count):
        event = packed[index]
        column, row = np.uint16(event & 0x7FF), np.uint16(event >> _Y_SHIFT & 0x7FF)
        x[index], y[index], on[index] = column, row, event >> 11 & 1
        packed[index] = (base_us + (event >> _TIME_SHIFT)) * 1000
        last_x, last_y = max(last_x, column), max(last_y, row)
    return (packed, x, y, on), int(last_x), int(last_y)


@njit(cache=True, nogil=True)
def _decode(
    words: NDArray[np.uint16], width: int, height: int, state: NDArray[np.int64]
) -> tuple[Columns, _Edges | None, tuple[int, int, int, int, int, int, int]]:
    capacity, trigger_capacity = _capacity(words)
    if capacity > MAX_PACKET_EVENTS:
        return _unpack(state[:0], 0)[0], None, (capacity, _UNSET, 0, 0, 0, -1, -1)
    packed = np.empty(capacity + 1, np.int64)  # A spare row: store first, then decide to keep.
    triggers = np.empty((2, trigger_capacity), np.int64)
    row, vector_x, vector_on, high, low, awaited, before_jump = state
    base_us = 0 if high == _UNSET else high << 12
    index = count = trigger_count = dropped = unknown = falls = 0
    first_jump = first_jump_trigger = -1
    last_jump = last_jump_trigger = 0

    while True:
        event = (high << 12 | low) - base_us << _TIME_SHIFT | row << _Y_SHIFT
        if not awaited:
            repeat = TIME_HIGH << 12 | high & 0xFFF if before_jump == _UNSET else -1
            while index < len(words):
                word = int(words[np.uintp(index)])
                unit = _FIELD_UNIT[np.uintp(word >> 12)]
                if not unit | (word == repeat):
                    break
                event = event & _OTHER_FIELDS[np.uintp(word >> 12)] | (word & 0xFFF) * unit
                packed[np.uintp(count)] = event
                count += unit & 1
                index += 1
            row, low = event >> _Y_SHIFT & 0x7FF, event >> _TIME_SHIFT & 0xFFF
        if index == len(words):
            break
        word = int(words[index])
        index += 1
        kind, value, address, on = word >> 12, word & 0xFFF, word & 0x7FF, word >> 11 & 1
        if kind in (VECT_12, VECT_8):
            if vector_x == _UNSET:
                continue
            bits = 12 if kind == VECT_12 else 8
            if not awaited:
                room = min(max(min(width, _COLUMNS) - vector_x, 0), bits)
                mask = value & (1 << room) - 1
                dropped += count_bits((value & (1 << bits) - 1) >> room)
                event = (event & ~0xFFF | vector_on << 11) + vector_x
                for bit in range(12):
                    packed[np.uintp(count)] = event + bit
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
                packed[last_jump:count] &= (1 << _TIME_SHIFT) - 1
                packed[last_jump:count] |= before_jump - base_us << _TIME_SHIFT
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
    columns, last_x, last_y = _unpack(packed[:count], base_us)
    if last_x >= width or last_y >= height:
        t_ns, x, y, polarity = columns
        inside = (x < width) & (y < height)
        columns = t_ns[inside], x[inside], y[inside], polarity[inside]
        dropped += count - len(columns[0])
        first_jump = min(first_jump, int(inside[:first_jump].sum()))
    tally = capacity, reached_ns, dropped, unknown, falls, first_jump, first_jump_trigger
    if trigger_count == 0:
        return columns, None, tally
    edge_ns, values = triggers[0, :trigger_count], triggers[1, :trigger_count]
    return columns, (edge_ns, (values >> 8).astype(np.uint8), (values & 1).astype(np.uint8)), tally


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
        triggers = NO_TRIGGERS if edges is None else Triggers(*edges)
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
