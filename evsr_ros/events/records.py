"""The encodings with one fixed-size record for each event, and no state between packets."""

from __future__ import annotations

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.columns import (
    Columns,
    Payload,
    allocate,
    check_event_count,
    first_rows,
    no_events,
    store,
    units,
)
from evsr_ros.events.types import Events, Packet, Triggers

RECORD = np.dtype("<i8")
LIBCAER_PERIOD_US = 2**31
_BYTE = np.dtype(np.uint8)


@njit(cache=True, nogil=True)
def _libcaer(records: NDArray[np.int64], width: int, height: int, time_base_ns: int) -> Columns:
    columns = allocate(len(records))
    count = 0
    # A wrap takes the counter from the end of its range to the start. Any other fall is a bad
    # timestamp, which must not move the events after it.
    edge_us = LIBCAER_PERIOD_US // 16
    may_wrap = len(records) > 0 and records[0] >> 32 & 0x7FFFFFFF >= LIBCAER_PERIOD_US - edge_us
    for index in range(len(records)):
        record = records[index]
        x, y, t_us = record >> 17 & 0x7FFF, record >> 2 & 0x7FFF, record >> 32 & 0x7FFFFFFF
        if may_wrap and t_us < edge_us:
            t_us += LIBCAER_PERIOD_US
        store(columns, count, time_base_ns + t_us * 1000, x, y, record >> 1 & 1)
        count += (x < width) & (y < height)
    return first_rows(columns, count)


@njit(cache=True, nogil=True)
def _mono(records: NDArray[np.int64], width: int, height: int, time_base_ns: int) -> Columns:
    columns = allocate(len(records))
    count = 0
    for index in range(len(records)):
        record = records[index]
        x, y = record >> 32 & 0xFFFF, record >> 48 & 0x7FFF
        store(columns, count, time_base_ns + (record & 0xFFFFFFFF), x, y, record >> 63 & 1)
        count += (x < width) & (y < height)
    return first_rows(columns, count)


@njit(cache=True, nogil=True, inline="always")
def _uint16(data: NDArray[np.uint8], offset: int) -> int:
    return int(data[np.uintp(offset)]) & 0xFF | (int(data[np.uintp(offset + 1)]) & 0xFF) << 8


@njit(cache=True, nogil=True)
def _event_array(data: NDArray[np.uint8], width: int, height: int, stride: int) -> Columns:
    total = (len(data) + stride - 13) // stride
    columns = allocate(total)
    count = 0
    for index in range(total):
        start = index * stride
        # CDR pads before the time and not after the polarity, so from the second event on the
        # coordinates stand two bytes early.
        position = start - 2 if stride == 16 and index > 0 else start
        x, y = _uint16(data, position), _uint16(data, position + 2)
        seconds = _uint16(data, start + 4) | _uint16(data, start + 6) << 16
        nanoseconds = _uint16(data, start + 8) | _uint16(data, start + 10) << 16
        store(columns, count, seconds * 10**9 + nanoseconds, x, y, data[start + 12] != 0)
        count += (x < width) & (y < height)
    return first_rows(columns, count)


def decode_libcaer(packet: Packet) -> Payload:
    records = units(packet, RECORD)
    columns = _libcaer(records, packet.width, packet.height, packet.time_base_ns)
    return Payload.of(Events(packet.width, packet.height, *columns), len(records))


def decode_mono(packet: Packet) -> Payload:
    records = units(packet, RECORD)
    columns = _mono(records, packet.width, packet.height, packet.time_base_ns)
    return Payload.of(Events(packet.width, packet.height, *columns), len(records))


def decode_trigger(packet: Packet) -> Payload:
    records = units(packet, RECORD)
    triggers = Triggers(
        packet.time_base_ns + (records & 0xFFFFFFFF),
        (records >> 48 & 0xFF).astype(np.uint8),
        (records >> 63 & 1).astype(np.uint8),
    )
    return Payload(no_events(packet.width, packet.height), triggers)


def event_array_bytes(count: int, stride: int) -> int:
    """The size of `count` EventArray events; the last one has no padding."""
    return max(0, (count - 1) * stride + 13)


def decode_event_array(packet: Packet, stride: int) -> Payload:
    """`stride` is 13 bytes in ROS 1 and 16 in CDR."""
    count = -(-len(packet.data) // stride)
    if len(packet.data) != event_array_bytes(count, stride):
        raise InputError(f"garbled EventArray: {len(packet.data)} bytes end inside an event")
    check_event_count(count)
    columns = _event_array(units(packet, _BYTE), packet.width, packet.height, stride)
    return Payload.of(Events(packet.width, packet.height, *columns), count)
