"""The `libcaer_cmp` encoding of iniVation sensors: 16-bit words, each packet on its own."""

from __future__ import annotations

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.columns import (
    MAX_PACKET_EVENTS,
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
from evsr_ros.events.types import Events, Packet

TIME_HIGH, TIME_LOW, ADDR_X, ADDR_Y, VECT_BASE_Y, VECT_8 = range(6)


@njit(cache=True, nogil=True)
def _capacity(words: NDArray[np.uint16]) -> int:
    events = np.uint32(0)
    for index in range(len(words)):
        word = words[index]
        kind = np.uint16(word >> 12)
        mask = np.uint16(word & 0xFF) if kind == VECT_8 else np.uint16(kind == ADDR_Y)
        events = np.uint32(events + count_bits(mask))
    return int(events)


@njit(cache=True, nogil=True)
def _decode(
    words: NDArray[np.uint16], width: int, height: int, time_base_ns: int
) -> tuple[Columns, int, int]:
    capacity = _capacity(words)
    if capacity > MAX_PACKET_EVENTS:
        return allocate(0), capacity, 0
    columns = allocate(capacity)
    count = unknown = high = low = vector_on = 0
    column, vector_y = width, height  # Out of range until a word sets them.

    for index in range(len(words)):
        word = int(words[index])
        kind, value, address, on = word >> 12, word & 0xFFF, word & 0x7FF, word >> 11 & 1
        if kind <= ADDR_Y:
            high = choose(kind == TIME_HIGH, value, high)
            low = choose(kind == TIME_LOW, value, low)
            column = choose(kind == ADDR_X, address, column)
            store(columns, count, time_base_ns + (high << 12 | low) * 1000, column, address, on)
            count += (kind == ADDR_Y) & (column < width) & (address < height)
        elif kind == VECT_BASE_Y:
            vector_y, vector_on = address, on
        elif kind == VECT_8:
            t_ns = time_base_ns + (high << 12 | low) * 1000
            mask = value & (1 << min(max(height - vector_y, 0), 8) * (column < width)) - 1
            for bit in range(8):
                store(columns, count, t_ns, column, vector_y + bit, vector_on)
                count += mask >> bit & 1
            vector_y += 8
        else:
            unknown += 1
    return first_rows(columns, count), capacity, unknown


def decode(packet: Packet) -> Payload:
    words = units(packet, WORD)
    columns, seen, unknown = _decode(words, packet.width, packet.height, packet.time_base_ns)
    check_event_count(seen)
    if unknown > max(len(words) // 2, 16):  # Ten of the sixteen types are never written.
        raise InputError(f"garbled libcaer_cmp packet: {unknown} of {len(words)} words are unknown")
    events = Events(packet.width, packet.height, *columns)
    return Payload.of(events, seen, unknown)
