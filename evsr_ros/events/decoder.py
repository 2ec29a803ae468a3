"""Packets in, events out, whatever happened to the packets on their way."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.events import libcaer_cmp, records
from evsr_ros.events.columns import (
    MAX_PACKET_BYTES,
    MAX_SENSOR_SIDE,
    NO_TRIGGERS,
    Payload,
    no_events,
)
from evsr_ros.events.evt3 import Evt3Stream
from evsr_ros.events.sequence import Place, Sequence
from evsr_ros.events.types import Events, Packet, Triggers

_STATELESS: dict[str, Callable[[Packet], Payload]] = {
    "libcaer_cmp": libcaer_cmp.decode,
    "libcaer": records.decode_libcaer,
    "mono": records.decode_mono,
    "trigger": records.decode_trigger,
    "event_array_ros1": partial(records.decode_event_array, stride=13),
    "event_array_cdr": partial(records.decode_event_array, stride=16),
}
ENCODINGS = ("evt3", *_STATELESS)
_MAX_TIME_BASE_NS = 2**62


@dataclass(slots=True)
class Decoded:
    events: Events
    triggers: Triggers = NO_TRIGGERS
    reached_ns: int | None = None
    """The sensor time that the stream has come to, if this packet tells."""
    lost: int = 0
    """Packets missed just before this one."""
    restarted: bool = False
    """Sensor time does not follow on from the packets before."""
    late: bool = False
    """The packet was counted as lost, so its events are older than some already given."""


@dataclass
class Counts:
    """Totals since the decoder was made."""

    packets: int = 0
    events: int = 0
    lost: int = 0
    repeated: int = 0
    reordered: int = 0
    garbled: int = 0
    restarts: int = 0
    unknown_words: int = 0
    out_of_range: int = 0

    def problems(self) -> list[str]:
        totals = {
            "event packets lost": self.lost,
            "event packets repeated and skipped": self.repeated,
            "event packets out of order": self.reordered,
            "event packets damaged and skipped": self.garbled,
            "restarts of the event stream": self.restarts,
            "unknown words skipped": self.unknown_words,
            "events outside the sensor dropped": self.out_of_range,
        }
        return [f"{what}: {total:,}" for what, total in totals.items() if total]


class Decoder:
    """Decodes one camera's packets, in the order in which they arrived."""

    def __init__(self) -> None:
        self.counts = Counts()
        self._sequence = Sequence()
        self._trigger_sequence = Sequence()
        self._evt3 = Evt3Stream()
        self._sensor: tuple[str, int, int] | None = None
        self._suspect: Packet | None = None
        self._restart_untold = False

    def decode(self, packet: Packet) -> Decoded:
        """Raises InputError for a packet that cannot be used; the next one is welcome."""
        self.counts.packets += 1
        try:
            _check(packet)
            if packet.encoding == "trigger":
                return self._decode_triggers(packet)
            return self._decode_events(packet)
        except InputError:
            self.counts.garbled += 1
            self._evt3.resynchronise()
            raise

    def _decode_triggers(self, packet: Packet) -> Decoded:
        # Triggers usually have a topic, and so a numbering, of their own.
        if self._sequence.is_next(packet):
            self._sequence.place(packet)
        if self._trigger_sequence.place(packet) is Place.REPEAT:
            return self._skip(packet)
        payload = self._payload(packet, self._evt3)
        return Decoded(payload.events, payload.triggers)

    def _decode_events(self, packet: Packet) -> Decoded:
        sensor = packet.encoding, packet.width, packet.height
        if sensor != self._sensor:
            if self._sensor is not None:
                self._restart()
            self._sensor, self._sequence = sensor, Sequence()
        place = self._sequence.place(packet)
        suspect, self._suspect = self._suspect, packet if place is Place.SUSPECT else None
        if place is Place.NEXT:
            return self._decode_next(packet, self._sequence.lost)
        if place is Place.LATE:
            return self._decode_late(packet)
        if place in (Place.REPEAT, Place.SUSPECT):
            return self._skip(packet)
        self._restart()
        if place is Place.RESTART or suspect is None:
            return self._decode_next(packet, 0)
        self.counts.repeated -= 1
        first = self._payload(suspect, self._evt3)
        return _prepend(first, self._decode_next(packet, 0))

    def _decode_next(self, packet: Packet, lost: int) -> Decoded:
        if lost:
            self.counts.lost += lost
            self._evt3.resynchronise()
        events, triggers, reached_ns, _, _ = self._payload(packet, self._evt3)
        restarted, self._restart_untold = self._restart_untold, False
        if lost and not self._evt3.agrees_with_stamps:
            # A new driver whose numbers have already passed those of the old one.
            self.counts.restarts += 1
            restarted = True
        return Decoded(events, triggers, reached_ns, lost, restarted)

    def _decode_late(self, packet: Packet) -> Decoded:
        self.counts.lost -= 1
        self.counts.reordered += 1
        aside = copy.deepcopy(self._evt3)
        aside.resynchronise()
        payload = self._payload(packet, aside)
        return Decoded(payload.events, payload.triggers, late=True)

    def _skip(self, packet: Packet) -> Decoded:
        self.counts.repeated += 1
        return Decoded(no_events(packet.width, packet.height))

    def _restart(self) -> None:
        self.counts.restarts += 1
        self._restart_untold = True
        self._evt3 = Evt3Stream()

    def _payload(self, packet: Packet, evt3: Evt3Stream) -> Payload:
        payload = _STATELESS.get(packet.encoding, evt3.decode)(packet)
        self.counts.events += len(payload.events.t_ns)
        self.counts.out_of_range += payload.out_of_range
        self.counts.unknown_words += payload.unknown_words
        return payload


def warm_up() -> None:
    """Compile or load every decoder now, so that no first packet waits for it."""
    for encoding in ENCODINGS:
        Decoder().decode(Packet(encoding, 1, 1, 0, np.empty(0, np.uint8)))


def _check(packet: Packet) -> None:
    if packet.encoding not in ENCODINGS:
        raise InputError(
            f"unknown event encoding {packet.encoding[:40]!r}: "
            "evt3, libcaer_cmp, libcaer, mono and trigger are supported"
        )
    if packet.is_bigendian:
        raise InputError("big-endian event packets are not supported")
    if len(packet.data) > MAX_PACKET_BYTES:
        raise InputError(
            f"a packet of {len(packet.data):,} bytes is over the limit of {MAX_PACKET_BYTES:,}"
        )
    sized = 0 < packet.width <= MAX_SENSOR_SIDE and 0 < packet.height <= MAX_SENSOR_SIDE
    if not sized and packet.encoding != "trigger":
        raise InputError(
            f"the event sensor's size is given as {packet.width}x{packet.height}: "
            f"each side must be from 1 to {MAX_SENSOR_SIDE}"
        )
    if packet.encoding != "evt3" and not 0 <= packet.time_base_ns < _MAX_TIME_BASE_NS:
        raise InputError(f"garbled {packet.encoding} packet: time_base is {packet.time_base_ns}")


def _prepend(first: Payload, decoded: Decoded) -> Decoded:
    def joined(earlier: object, later: object, *names: str) -> list[np.ndarray]:
        return [np.concatenate((getattr(earlier, name), getattr(later, name))) for name in names]

    events = decoded.events
    columns = joined(first.events, events, "t_ns", "x", "y", "on")
    decoded.events = Events(events.width, events.height, *columns)
    edges = joined(first.triggers, decoded.triggers, "t_ns", "channel", "level")
    decoded.triggers = Triggers(*edges)
    if decoded.reached_ns is None:
        decoded.reached_ns = first.reached_ns
    return decoded
