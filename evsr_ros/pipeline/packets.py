"""Event packets that wait, still encoded, until a frame needs them."""

from __future__ import annotations

import math
import threading
from collections import deque
from typing import NamedTuple

from evsr_ros.errors import InputError
from evsr_ros.events.decoder import Decoded, Decoder
from evsr_ros.events.types import Events, Packet
from evsr_ros.pipeline.status import Monitor

MAX_WAITING_BYTES = 256 * 2**20
MAX_WAITING_BYTES_LIVE = 64 * 2**20

_OVERHEAD_BYTES = 1024
_EVENT_BYTES = 13
_HOPELESS = 16
"""A recording whose first packets all fail is not damaged, but of a kind that cannot be read."""


class Delivery(NamedTuple):
    """One message's events."""

    packet: Packet | None
    """None for events that were pushed as arrays."""
    decoded: Decoded
    arrived_s: float
    follows_loss: bool


class PacketQueue:
    """One thread may push while another takes."""

    def __init__(self, monitor: Monitor, *, live: bool) -> None:
        self._monitor, self._live = monitor, live
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Packet | Events, float]] = deque()
        self._bytes = 0
        self._shed = self._missing = False
        self._decoder = Decoder()
        self._readable = False
        self._error: InputError | None = None
        self.heard_s = -math.inf
        """When the newest packet came, on the steady clock."""

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def is_full(self) -> bool:
        return self._bytes > MAX_WAITING_BYTES

    def push(self, item: Packet | Events, now_s: float) -> None:
        self._monitor.count(packets=1)
        with self._lock:
            self._waiting.append((item, now_s))
            self._bytes += _weight(item)
            self.heard_s = now_s
            while self._live and self._bytes > MAX_WAITING_BYTES_LIVE and len(self._waiting) > 1:
                self._bytes -= _weight(self._waiting.popleft()[0])
                self._shed = True
                self._monitor.report(
                    "overloaded: more events come than can be read, so some are lost"
                )

    def take(self) -> Delivery | None:
        """Decode the oldest packet. None if it is damaged."""
        with self._lock:
            item, arrived_s = self._waiting.popleft()
            self._bytes -= _weight(item)
            self._missing, self._shed = self._missing or self._shed, False
        if isinstance(item, Events):
            packet, decoded = None, Decoded(item, reached_ns=int(item.t_ns[-1]))
        else:
            try:
                packet, decoded = item, self._decode(item)
            except InputError as error:
                self._skip(error)
                return None
        self._readable = True
        self._monitor.count(events=len(decoded.events))
        follows_loss = self._missing or decoded.lost > 0 or decoded.restarted
        # A packet that tells no time cannot mark the place of a loss, so the next one does.
        self._missing = follows_loss and decoded.reached_ns is None
        return Delivery(packet, decoded, arrived_s, follows_loss)

    def require_readable(self) -> None:
        """Raise the reason if there were packets, and not one could be decoded."""
        if self._error and not self._readable and not self._live:
            raise self._error

    def _decode(self, packet: Packet) -> Decoded:
        counts = self._decoder.counts
        before = counts.repeated, counts.out_of_range + counts.unknown_words
        decoded = self._decoder.decode(packet)
        report = self._monitor.report
        if decoded.lost:
            report("event packets were lost", packets_lost=decoded.lost)
        if decoded.late:
            report("an event packet came out of order", packets_lost=-1)
        if decoded.restarted:
            report("the event stream started again")
        if counts.repeated > before[0]:
            report("a repeated event packet was skipped")
        if counts.out_of_range + counts.unknown_words > before[1]:
            report("an event packet held unknown words, or events outside the sensor")
        return decoded

    def _skip(self, error: InputError) -> None:
        self._missing, self._error = True, error
        text = f"an event packet was skipped: {error}"
        self._monitor.report(text, kind="damaged packet", packets_damaged=1)
        if self._decoder.counts.garbled >= _HOPELESS:
            self.require_readable()


def _weight(item: Packet | Events) -> int:
    return _OVERHEAD_BYTES + (
        len(item.data) if isinstance(item, Packet) else _EVENT_BYTES * len(item)
    )
