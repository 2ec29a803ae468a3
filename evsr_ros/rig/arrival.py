"""A sensor's clock from the times at which its packets reached the host.

A packet can only be late, so the quickest arrivals trace the true relation of the two clocks.
"""

from __future__ import annotations

from collections import deque

import numpy as np

JUMP_NS = 250_000_000
"""A packet further than this from its usual delay is no jitter: one of the clocks has jumped."""

_JUMP_PROOF_NS = 40_000_000
_BLOCK_NS = 250_000_000
_BLOCKS = 120
_QUICKEST_SHARE = 0.1
"""Not the minimum: a packet of several device buffers is stamped before its last event."""
_STEP_NS = 2e6
_LATE_BLOCKS = 8
"""The host may be busy for a while. Late for this many blocks in a row, its clock has stepped."""
_DRIFT_PRIOR_NS2 = 1e18
"""Holds the drift near zero until about two seconds have been seen."""
_MAX_WAITING = 120_000


class StreamTime:
    """Sensor time, shifted so that it stays near the header stamps when either clock jumps."""

    def __init__(self) -> None:
        self.shift_ns = 0
        """Stream time minus sensor time."""
        self.anchors = 0
        """How often the shift has been taken afresh from a stamp."""
        self._usual_delay_ns = 0
        self._last = 0, 0
        self._doubt: tuple[int, int] | None = None

    def update(self, sensor_ns: int, stamp_ns: int, *, restarted: bool) -> bool:
        """Take a packet that ends at `sensor_ns`. False if its stamp is not to be trusted."""
        excess_ns = stamp_ns - sensor_ns - self.shift_ns - self._usual_delay_ns
        sensor_step_ns, stamp_step_ns = sensor_ns - self._last[0], stamp_ns - self._last[1]
        afresh = restarted or not self.anchors
        sensor_jumped = self._doubt is None and not 0 <= sensor_step_ns <= abs(stamp_step_ns)
        if abs(excess_ns) < JUMP_NS and not afresh:
            # Down at once but up slowly, which follows any drift and no backlog.
            self._usual_delay_ns += min(excess_ns, max(stamp_step_ns, 0) // 100)
        elif afresh or sensor_jumped or self._stays(sensor_ns, excess_ns):
            self.shift_ns, self._usual_delay_ns = stamp_ns - sensor_ns, 0
            self.anchors += 1
        else:
            return False
        self._last, self._doubt = (sensor_ns, stamp_ns), None
        return True

    def _stays(self, sensor_ns: int, excess_ns: int) -> bool:
        """Tell a step of the host's clock from one wild stamp, or a backlog being worked off."""
        since_ns, first_excess_ns = self._doubt = self._doubt or (sensor_ns, excess_ns)
        if abs(sensor_ns - since_ns) < _JUMP_PROOF_NS:
            return False
        self._doubt = sensor_ns, excess_ns
        return excess_ns - first_excess_ns > -_JUMP_PROOF_NS / 4


class DelayLine:
    """A line under the packets' delays: the offset and drift between stream and host time."""

    def __init__(self) -> None:
        self.drift = 0.0
        """Seconds that the host gains in one of the sensor's."""
        self.unsteady = False
        """Whether the line has broken so often of late that no steady rate relates the clocks."""
        self._waiting: deque[tuple[int, int, int]] = deque(maxlen=_MAX_WAITING)
        self._block: list[tuple[int, int]] = []
        self._floors: deque[tuple[int, float]] = deque(maxlen=_BLOCKS)
        self._late: list[tuple[int, float]] = []
        self._breaks_ns: deque[int] = deque(maxlen=3)
        self._point = 0, 0.0
        self._anchors = 1

    def add(self, stream_ns: int, stamp_ns: int, anchors: int) -> None:
        self._waiting.append((stream_ns, stamp_ns - stream_ns, anchors))

    def delay_ns(self, stream_ns: int) -> int:
        """Host time minus stream time, from the packets that had ended by then and no others."""
        while self._waiting:
            ended_ns, delay_ns, anchors = self._waiting[0]
            if ended_ns > stream_ns and anchors == self._anchors:
                break
            if ended_ns > stream_ns and ended_ns - stream_ns < JUMP_NS:
                break
            self._waiting.popleft()
            if anchors != self._anchors:
                self._anchors, self._block = anchors, []
                self._break(ended_ns)
            elif self._block and ended_ns - self._block[0][0] > _BLOCK_NS:
                self._close_block()
            self._block.append((ended_ns, delay_ns))
        if self._block and not self._floors:
            self._point = self._floor()
        breaks_ns = self._breaks_ns
        self.unsteady = len(breaks_ns) == 3 and stream_ns - breaks_ns[0] < 40 * _BLOCK_NS
        return round(self._line(stream_ns))

    def _line(self, stream_ns: int) -> float:
        return self._point[1] + self.drift * (stream_ns - self._point[0])

    def _floor(self) -> tuple[int, float]:
        quickest_first = sorted(self._block, key=lambda packet: packet[1])
        return quickest_first[int(len(quickest_first) * _QUICKEST_SHARE)]

    def _break(self, stream_ns: int) -> None:
        self._breaks_ns.append(stream_ns)
        self._floors.clear()
        self._late = []

    def _close_block(self) -> None:
        floor, self._block = self._floor(), []
        above_ns = floor[1] - self._line(floor[0]) if self._floors else 0.0
        self._late = [*self._late, floor] if above_ns > _STEP_NS else []
        if 0 < len(self._late) < _LATE_BLOCKS:
            return
        floors = self._late or [floor]
        if abs(above_ns) > _STEP_NS:
            self._break(floor[0])
        self._floors.extend(floors)
        times_ns = np.array([stream_ns - floor[0] for stream_ns, _ in self._floors], np.float64)
        delays_ns = np.array([delay_ns for _, delay_ns in self._floors])
        self._point = floor[0] + round(times_ns.mean()), float(delays_ns.mean())
        times_ns -= times_ns.mean()
        self.drift = float(times_ns @ delays_ns / (times_ns @ times_ns + _DRIFT_PRIOR_NS2))
