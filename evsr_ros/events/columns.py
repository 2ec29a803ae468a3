"""What the compiled decoders have in common: the arrays they fill, and the limits on them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.types import Events, Packet, Triggers

MAX_PACKET_BYTES = 128 * 2**20
MAX_PACKET_EVENTS = 2**24
MAX_SENSOR_SIDE = 8192

Columns = tuple[NDArray[np.int64], NDArray[np.uint16], NDArray[np.uint16], NDArray[np.uint8]]
"""Time in nanoseconds, x, y and polarity."""

WORD = np.dtype("<u2")
NO_TRIGGERS = Triggers(np.empty(0, np.int64), np.empty(0, np.uint8), np.empty(0, np.uint8))


class Payload(NamedTuple):
    """What one packet's bytes held."""

    events: Events
    triggers: Triggers = NO_TRIGGERS
    reached_ns: int | None = None
    out_of_range: int = 0
    unknown_words: int = 0

    @staticmethod
    def of(events: Events, seen: int, unknown_words: int = 0) -> Payload:
        """For encodings in which only events tell the time. `seen` includes those dropped."""
        count = len(events.t_ns)
        reached_ns = events.t_ns.item(-1) if count else None
        return Payload(events, NO_TRIGGERS, reached_ns, seen - count, unknown_words)


@njit(cache=True, nogil=True)
def allocate(capacity: int) -> Columns:
    """Columns with one spare row, so that a loop can store first and then decide to keep."""
    rows = capacity + 1
    return (
        np.empty(rows, np.int64),
        np.empty(rows, np.uint16),
        np.empty(rows, np.uint16),
        np.empty(rows, np.uint8),
    )


@njit(cache=True, nogil=True, inline="always")
def store(columns: Columns, row: int, t_ns: int, x: int, y: int, on: int) -> None:
    at = np.uintp(row)  # An unsigned index spares numba's test for negative ones.
    columns[0][at] = t_ns
    columns[1][at] = x
    columns[2][at] = y
    columns[3][at] = on


@njit(cache=True, nogil=True, inline="always")
def first_rows(columns: Columns, count: int) -> Columns:
    return columns[0][:count], columns[1][:count], columns[2][:count], columns[3][:count]


@njit(cache=True, nogil=True, inline="always")
def choose(condition: bool, chosen: int, otherwise: int) -> int:
    """A conditional with no jump: the order of word types is too random to predict."""
    return otherwise ^ ((chosen ^ otherwise) & -int(condition))


@njit(cache=True, nogil=True, inline="always")
def count_bits(mask: Any) -> Any:
    """The set bits of a 16-bit number, in a form that vectorises on any processor."""
    mask = np.uint16(mask - ((mask >> 1) & 0x5555))
    mask = np.uint16((mask & 0x3333) + ((mask >> 2) & 0x3333))
    mask = np.uint16((mask + (mask >> 4)) & 0x0F0F)
    return np.uint16((mask + (mask >> 8)) & 0x1F)


def no_events(width: int, height: int) -> Events:
    coordinates = np.empty(0, np.uint16)
    return Events(width, height, NO_TRIGGERS.t_ns, coordinates, coordinates, NO_TRIGGERS.level)


def units(packet: Packet, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The payload as an array of words or records, with no copy."""
    if len(packet.data) % dtype.itemsize:
        raise InputError(
            f"garbled {packet.encoding} packet: {len(packet.data)} bytes "
            f"are not a whole number of {dtype.itemsize}-byte units"
        )
    # numba compiles once for writable arrays and again for read-only ones: give it one kind.
    return np.frombuffer(packet.data.data.toreadonly(), dtype)


def check_event_count(count: int) -> None:
    if count > MAX_PACKET_EVENTS:
        raise InputError(f"a packet of {count:,} events is over the limit of {MAX_PACKET_EVENTS:,}")
