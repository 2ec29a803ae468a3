"""Keyframes that wait for their turn, with their stamps checked."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass
from statistics import median_low

from evsr_ros.frames.types import CameraInfo, Keyframe
from evsr_ros.pipeline.continuity import Gate, Verdict
from evsr_ros.pipeline.status import Monitor

MAX_WAITING_BYTES = 512 * 2**20
MAX_WAITING_BYTES_LIVE = 128 * 2**20

_REMEMBERED = 5
_FIRST_STEP_NS = 10**9
"""Until the period is known, a longer step needs the next image to confirm it."""
_REWIND_NS = 100 * 10**6


@dataclass(slots=True)
class Entry:
    """A keyframe, and what those before it say about the camera."""

    keyframe: Keyframe
    arrived_s: float
    """On the steady clock."""
    camera_info: CameraInfo | None = None
    run: int = 0
    """How often the images' clock has started again."""
    period_ns: int | None = None
    jitter_ns: int = 0
    step_ns: int = 0
    """Since the keyframe before, but no more than two periods."""

    @property
    def stamp_ns(self) -> int:
        return self.keyframe.stamp_ns


class KeyframeQueue:
    """One thread may push while another takes."""

    def __init__(self, buffer_ns: int, monitor: Monitor, *, live: bool) -> None:
        self._buffer_ns, self._monitor, self._live = buffer_ns, monitor, live
        self._lock = threading.Lock()
        # A live first frame does not wait for a second to vouch for its stamp.
        self._gate: Gate[Entry] = Gate(hold_first=not live)
        self._entries: deque[Entry] = deque()
        self._steps_ns: deque[int] = deque(maxlen=_REMEMBERED)
        self._newest: Entry | None = None
        self._bytes = self._span_ns = 0
        self.camera_info: CameraInfo | None = None
        self.accepted = 0

    @property
    def head(self) -> Entry | None:
        with self._lock:
            return self._entries[0] if self._entries else None

    @property
    def run(self) -> int:
        """The run of the newest keyframe."""
        return self._newest.run if self._newest else 0

    @property
    def is_full(self) -> bool:
        """Whether the oldest has waited for its events as long as it may."""
        too_much = self._span_ns > self._buffer_ns or self._bytes > MAX_WAITING_BYTES
        return too_much and len(self._entries) > 1

    def push(self, keyframe: Keyframe, now_s: float) -> None:
        newest, stamp_ns = self._newest, keyframe.stamp_ns
        period_ns = newest.period_ns if newest else None
        ahead_ns = 5 * period_ns // 2 if period_ns else _FIRST_STEP_NS
        if self._live and newest:  # A gap in the stamps is no surprise after as long a wait.
            ahead_ns += round((now_s - newest.arrived_s) * 1e9)
        behind_ns = max(_REWIND_NS, 7 * (period_ns or 0) // 2)
        entry = Entry(keyframe, now_s, self.camera_info)
        with self._lock:
            self._settle(
                self._gate.judge(entry, stamp_ns, stamp_ns, ahead_ns=ahead_ns, behind_ns=behind_ns)
            )
            while self._live and self._bytes > MAX_WAITING_BYTES_LIVE and len(self._entries) > 2:
                self._drop(1)  # Not the head, which the worker may be looking at.

    def push_camera_info(self, info: CameraInfo) -> None:
        self.camera_info = info
        # Drivers send it just before its image, or just after.
        if self._newest and self._newest.keyframe.image.shape[:2] == (info.height, info.width):
            self._newest.camera_info = info

    def finish(self) -> None:
        with self._lock:
            self._settle(self._gate.flush(self._buffer_ns))

    def pop(self) -> None:
        with self._lock:
            self._remove(0)

    def drop_until(self, arrived_s: float) -> None:
        """Skip the keyframes that came before then, except for the newest."""
        with self._lock:
            while len(self._entries) > 1 and self._entries[0].arrived_s < arrived_s:
                self._drop(0)

    def _settle(self, verdicts: list[tuple[Verdict, Entry]]) -> None:
        for verdict, entry in verdicts:
            if verdict is Verdict.LATE:
                text = "an image was skipped: its stamp is repeated or out of order"
                self._monitor.report(text, keyframes_dropped=1)
            elif verdict is Verdict.WILD:
                text = "an image was skipped: its stamp is far from those around it"
                self._monitor.report(text, keyframes_dropped=1)
            else:
                self._accept(entry, restarts=verdict is Verdict.RESTART)

    def _accept(self, entry: Entry, *, restarts: bool) -> None:
        entry.run = self.run + restarts
        step_ns = 0
        if restarts:
            self._monitor.report("the images' clock started again", restarts=1)
        elif self._newest:
            self._steps_ns.append(step_ns := entry.stamp_ns - self._newest.stamp_ns)
        if self._steps_ns:
            entry.period_ns = period_ns = median_low(self._steps_ns)
            entry.jitter_ns = median_low(abs(step - period_ns) for step in self._steps_ns)
            entry.step_ns = min(step_ns, 2 * period_ns)
        self._entries.append(entry)
        self._newest = entry
        self._bytes += entry.keyframe.image.nbytes
        self._span_ns += entry.step_ns
        self.accepted += 1

    def _drop(self, index: int) -> None:
        self._remove(index)
        self._monitor.report("overloaded: images are being skipped", keyframes_dropped=1)

    def _remove(self, index: int) -> None:
        entry = self._entries[index]
        del self._entries[index]
        self._bytes -= entry.keyframe.image.nbytes
        self._span_ns -= entry.step_ns
