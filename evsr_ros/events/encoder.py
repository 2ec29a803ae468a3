"""Events in, packets out, as a camera's driver would send them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events import evt3, libcaer_cmp
from evsr_ros.events.columns import NO_TRIGGERS, WORD
from evsr_ros.events.records import LIBCAER_PERIOD_US, RECORD
from evsr_ros.events.types import Events, Packet, Triggers

_LONGEST_NS = {
    "evt3": 3600 * 10**9,
    "libcaer_cmp": 2**24 * 1000,
    "libcaer": 100 * 10**9,
    "mono": 2**32,
    "trigger": 2**32,
}
"""The time that one packet can span."""
_WIDEST = {"evt3": 2048, "libcaer_cmp": 2048}


class Encoder:
    """Numbers its packets. All encodings but `mono` and `trigger` keep whole microseconds."""

    def __init__(self, encoding: str) -> None:
        if encoding not in _LONGEST_NS:
            raise InputError(f"cannot encode {encoding!r}: choose from {', '.join(_LONGEST_NS)}")
        self.encoding = encoding
        self._seq = 0
        self._high = -1

    def encode(
        self,
        events: Events,
        stamp_ns: int,
        triggers: Triggers | None = None,
        *,
        reached_ns: int | None = None,
    ) -> Packet:
        """Both inputs are in time order. `evt3` can also say how far sensor time has come."""
        triggers = NO_TRIGGERS if triggers is None else triggers
        first_ns = self._check(events, triggers)
        if self.encoding == "evt3":
            time_base_ns, payload = 0, self._evt3(events, triggers, reached_ns)
        elif self.encoding == "libcaer":
            time_base_ns = first_ns - first_ns % (LIBCAER_PERIOD_US * 1000)
            payload = _libcaer(events, time_base_ns)
        elif self.encoding == "libcaer_cmp":
            time_base_ns = first_ns - first_ns % 1000
            payload = _libcaer_cmp(events, time_base_ns)
        elif self.encoding == "mono":
            time_base_ns = first_ns
            payload = _mono(events.t_ns - first_ns, events.x, events.y, events.on)
        else:
            time_base_ns = first_ns
            no_x = np.zeros_like(triggers.channel)
            payload = _mono(triggers.t_ns - first_ns, no_x, triggers.channel, triggers.level)
        seq, self._seq = self._seq, self._seq + 1
        data = payload.view(np.uint8)
        return Packet(self.encoding, events.width, events.height, stamp_ns, data, time_base_ns, seq)

    def _check(self, events: Events, triggers: Triggers) -> int:
        """Refuses what the encoding would lose, and returns the first time."""
        if len(triggers) and self.encoding not in ("evt3", "trigger"):
            raise InputError(f"{self.encoding} packets cannot hold triggers")
        if len(events) and self.encoding == "trigger":
            raise InputError("trigger packets cannot hold events")
        if max(events.width, events.height) > _WIDEST.get(self.encoding, 2**15):
            raise InputError(f"{events.width}x{events.height} is too large for {self.encoding}")
        times = events.t_ns if len(events) else triggers.t_ns
        if not len(times):
            return 0
        first_ns, last_ns = int(times.min()), int(times.max())
        if first_ns < 0 or last_ns - first_ns + 1000 > _LONGEST_NS[self.encoding]:
            raise InputError(f"one {self.encoding} packet cannot span {first_ns} to {last_ns} ns")
        return first_ns

    def _evt3(self, events: Events, triggers: Triggers, reached_ns: int | None) -> NDArray[Any]:
        # Triggers and the closing time travel as rows with y = -1, whose x is the word to send.
        t_ns = np.concatenate((events.t_ns, triggers.t_ns, [reached_ns or 0]))
        edges = evt3.EXT_TRIGGER << 12 | triggers.channel.astype(int) << 8 | triggers.level
        x = np.concatenate((events.x | events.on.astype(int) << 11, edges, [-1]))
        y = np.concatenate((events.y.astype(np.int64), np.full(len(triggers) + 1, -1)))
        order = np.argsort(t_ns[: -1 if reached_ns is None else None], kind="stable")
        words, self._high = _evt3_words(t_ns[order] // 1000, x[order], y[order], self._high)
        return words.astype(WORD)


@njit(cache=True, nogil=True)
def _evt3_words(
    t_us: NDArray[np.int64], x: NDArray[np.int64], y: NDArray[np.int64], high: int
) -> tuple[NDArray[np.int64], int]:
    """Bit 11 of `x` is the polarity. `high` is where the packet before left the time."""
    words = [0][:0]
    now_us = row = -1
    index = 0
    while index < len(t_us):
        if t_us[index] != now_us:
            target = t_us[index] >> 12
            # A decoder can follow steps of under half a period; an hour or more is a new start.
            while high >= 0 and 1024 < target - high < 2**20:
                high += 1024
                words.append(evt3.TIME_HIGH << 12 | high & 0xFFF)
            if now_us < 0 or target != high:
                words.append(evt3.TIME_HIGH << 12 | target & 0xFFF)
            high, now_us = target, t_us[index]
            words.append(evt3.TIME_LOW << 12 | now_us & 0xFFF)
        start, base = index, x[index]
        index += 1
        if y[start] < 0:
            if base >= 0:
                words.append(base)
            continue
        if y[start] != row:
            row = y[start]
            words.append(evt3.ADDR_Y << 12 | row)
        mask = 1
        while (
            index < len(t_us)
            and (t_us[index], y[index], x[index] >> 11) == (now_us, row, base >> 11)
            and x[index - 1] < x[index] < base + 12
        ):
            mask |= 1 << x[index] - base
            index += 1
        if mask == 1:
            words.append(evt3.ADDR_X << 12 | base)
        else:
            words.append(evt3.VECT_BASE_X << 12 | base)
            words.append((evt3.VECT_8 if mask < 256 else evt3.VECT_12) << 12 | mask)
    return np.array(words), high


def _libcaer_cmp(events: Events, time_base_ns: int) -> NDArray[Any]:
    t_us = (events.t_ns - time_base_ns) // 1000
    fields = (t_us >> 12, t_us & 0xFFF, events.x, events.y | events.on.astype(int) << 11)
    kinds = [libcaer_cmp.TIME_HIGH, libcaer_cmp.TIME_LOW, libcaer_cmp.ADDR_X, libcaer_cmp.ADDR_Y]
    values = np.stack(fields, axis=1)
    needed = np.diff(values, axis=0, prepend=[[0, 0, -1, 0]]) != 0
    needed[:, 3] = True
    return (values | np.array(kinds) << 12)[needed].astype(WORD)


def _libcaer(events: Events, time_base_ns: int) -> NDArray[Any]:
    counter = (events.t_ns - time_base_ns) // 1000 % LIBCAER_PERIOD_US
    address = events.x.astype(np.int64) << 17 | events.y.astype(np.int64) << 2
    return (counter << 32 | address | events.on << 1 | 1).astype(RECORD)


def _mono(dt_ns: NDArray[Any], x: NDArray[Any], y: NDArray[Any], on: NDArray[Any]) -> NDArray[Any]:
    x, y, on = (column.astype(np.int64) for column in (x, y, on))
    return (on << 63 | y << 48 | x << 32 | dt_ns).astype(RECORD)
