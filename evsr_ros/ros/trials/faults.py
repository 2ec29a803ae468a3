"""What goes wrong with cameras, drivers and networks, done on purpose to a tape's messages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evsr_ros.events.types import Packet
from evsr_ros.frames.types import Keyframe
from evsr_ros.ros.trials.tape import INTERVAL_NS, PACKET_NS, Messages

BURST_EVENTS_PER_S = 100_000_000

_WILD_NS = 321 * 10**9


@dataclass(frozen=True)
class Fault:
    rewrite: Callable[[Messages], Messages]
    """Takes one keyframe interval's messages."""
    intervals: int = 1
    restarts: bool = False
    """Whether the camera's clock and numbering start again afterwards."""


def _each(kind: type, change: Callable[[Any], list[Any]]) -> Callable[[Messages], Messages]:
    """Put what `change` returns in the place of each message of a kind."""
    return lambda messages: [
        (due_ns, new)
        for due_ns, old in messages
        for new in (change(old) if isinstance(old, kind) else [old])
    ]


def _altered(packet: Packet, **fields: Any) -> list[Packet]:
    """One packet in five gets other fields."""
    return [replace(packet, **fields) if (packet.seq or 0) % 5 == 2 else packet]


def _garble(packet: Packet) -> list[Packet]:
    noise = np.random.default_rng(packet.seq).integers(0, 256, 1001, np.uint8)
    return _altered(packet, data=noise)


def _swap_packets(messages: Messages) -> Messages:
    (early_ns, early), (late_ns, late) = messages[4:6]
    return [*messages[:4], (early_ns, late), (late_ns, early), *messages[6:]]


def _delay_image(messages: Messages) -> Messages:
    return [*messages[1:], (messages[-1][0], messages[0][1])]


def _wild_packet(messages: Messages) -> Messages:
    due_ns, packet = messages[5]
    assert isinstance(packet, Packet)
    wild = replace(packet, time_base_ns=packet.time_base_ns + _WILD_NS)
    return [*messages[:5], (due_ns, wild), *messages[6:]]


def _crop(keyframe: Keyframe) -> list[Keyframe]:
    return [replace(keyframe, image=keyframe.image[:-8, :-8].copy())]


def _flood(packet: Packet) -> list[Packet]:
    data = _flood_words(packet.width, packet.height)
    return [replace(packet, data=data, time_base_ns=packet.stamp_ns - PACKET_NS + 1000)]


@cache
def _flood_words(width: int, height: int) -> NDArray[np.uint8]:
    """`libcaer_cmp`: for each microsecond a time word, a column, and events on random rows."""
    random, microseconds = np.random.default_rng(0), PACKET_NS // 1000
    shape = microseconds, BURST_EVENTS_PER_S // 10**6
    times = 1 << 12 | np.arange(microseconds)
    columns = 2 << 12 | random.integers(0, width, microseconds)
    rows = 3 << 12 | random.integers(0, 2, shape) << 11 | random.integers(0, height, shape)
    return np.column_stack([times, columns, rows]).astype("<u2").ravel().view(np.uint8)


_SECOND = 10**9 // INTERVAL_NS

FAULTS = {
    "lost packets": Fault(_each(Packet, lambda p: [p] if p.seq % 3 else []), 5),
    "repeated packets": Fault(_each(Packet, lambda p: [p, p]), 5),
    "reordered packets": Fault(_swap_packets, 5),
    "empty packets": Fault(_each(Packet, lambda p: _altered(p, data=p.data[:0])), 5),
    "garbled packets": Fault(_each(Packet, _garble), 5),
    "unknown encoding": Fault(_each(Packet, lambda p: _altered(p, encoding="evt9")), 5),
    "wild event time": Fault(_wild_packet),
    "events stop": Fault(_each(Packet, lambda _: []), _SECOND),
    "lost images": Fault(_each(Keyframe, lambda _: []), 2),
    "repeated images": Fault(_each(Keyframe, lambda k: [k, k]), 5),
    "late images": Fault(_delay_image, 5),
    "wild image stamp": Fault(
        _each(Keyframe, lambda k: [replace(k, stamp_ns=k.stamp_ns + _WILD_NS)])
    ),
    "change of size": Fault(_each(Keyframe, _crop), 5),
    "images stop": Fault(_each(Keyframe, lambda _: []), _SECOND),
    "driver restart": Fault(lambda _: [], _SECOND // 2, restarts=True),
    "burst": Fault(_each(Packet, _flood), _SECOND),
}
