"""The generated scene as a camera's messages, made ahead so that playing them costs little."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.types import CameraInfo, Keyframe

KEYFRAME_RATE_HZ = 25
INTERVAL_NS = 10**9 // KEYFRAME_RATE_HZ
PACKET_NS = 1_000_000
"""As the drivers send by default."""
"""How often a Prophesee camera delivers."""
PACKETS_PER_INTERVAL = INTERVAL_NS // PACKET_NS

Messages = list[tuple[int, Packet | Keyframe | CameraInfo]]
"""Each with the time at which it is due."""


@dataclass(frozen=True)
class Tape:
    """The scene forwards and then backwards, so that it loops without a cut."""

    keyframes: list[Keyframe]
    packets: list[Packet]
    events_per_s: float

    def interval(self, index: int, start_ns: int) -> Messages:
        """What follows keyframe `index`, up to the next one. The tape's time 0 is `start_ns`."""
        laps, place = divmod(index, len(self.keyframes))
        shift_ns = start_ns + laps * len(self.keyframes) * INTERVAL_NS
        keyframe = replace(self.keyframes[place], stamp_ns=start_ns + index * INTERVAL_NS)
        messages: Messages = [(keyframe.stamp_ns, keyframe)]
        messages.append((keyframe.stamp_ns, pinhole(*keyframe.image.shape[1::-1])))
        for step in range(PACKETS_PER_INTERVAL):
            packet = self.packets[place * PACKETS_PER_INTERVAL + step]
            packet = replace(
                packet,
                stamp_ns=packet.stamp_ns + shift_ns,
                time_base_ns=packet.time_base_ns + shift_ns,
                seq=index * PACKETS_PER_INTERVAL + step,
            )
            messages.append((packet.stamp_ns, packet))
        return messages

    def scene_time_s(self, since_start_ns: int) -> float:
        lap_ns = len(self.keyframes) * INTERVAL_NS
        return min(since_start_ns % lap_ns, -since_start_ns % lap_ns) * 1e-9


def pinhole(width: int, height: int) -> CameraInfo:
    k = (width, 0.0, (width - 1) / 2, 0.0, width, (height - 1) / 2, 0.0, 0.0, 1.0)
    p = (*k[:3], 0.0, *k[3:6], 0.0, *k[6:], 0.0)
    return CameraInfo(width, height, "plumb_bob", (0.0,) * 5, k, tuple(np.eye(3).flat), p)


def make_tape(
    width: int, height: int, intervals: int, advance: Callable[[], object] = lambda: None
) -> Tape:
    """Record `intervals` keyframe intervals, calling `advance` after each."""
    # The process that only plays a tape is spared torch and numba.
    from evsr_ros.events.encoder import Encoder
    from evsr_ros.training.showcase import record

    keyframes, batches = [], []
    duration_s = intervals / KEYFRAME_RATE_HZ
    for item in record(width, height, duration_s=duration_s, start_ns=0):
        if isinstance(item, Events):
            batches.append(item)
        else:
            keyframes.append(item)
            advance()
    t_ns, x, y, on = (
        np.concatenate([getattr(batch, column) for batch in batches])
        for column in ("t_ns", "x", "y", "on")
    )
    lap_ns = 2 * intervals * INTERVAL_NS
    there = t_ns, x, y, on
    back = lap_ns + 1000 - t_ns[::-1], x[::-1], y[::-1], 1 - on[::-1]
    events = Events(width, height, *map(np.concatenate, zip(there, back, strict=True)))
    encoder, ends_ns = Encoder("libcaer_cmp"), range(0, lap_ns + 1, PACKET_NS)
    cuts = np.searchsorted(events.t_ns, ends_ns, "right")
    packets = [
        encoder.encode(events[first:last], end_ns)
        for first, last, end_ns in zip(cuts, cuts[1:], ends_ns[1:], strict=False)
    ]
    return Tape(keyframes + keyframes[-2:0:-1], packets, len(t_ns) / duration_s)
