"""The event stream, read just as far as the images need it and put on their clock.

Reading on demand is what makes the frames independent of how the two topics interleave.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from evsr_ros.events.buffer import GAP_NS, EventBuffer, Span, Taken, cut_into_spans
from evsr_ros.events.sequence import REWIND_NS
from evsr_ros.pipeline.continuity import Gate, Verdict
from evsr_ros.pipeline.keyframes import Entry, KeyframeQueue
from evsr_ros.pipeline.packets import Delivery, PacketQueue
from evsr_ros.pipeline.settings import Settings
from evsr_ros.pipeline.status import Monitor
from evsr_ros.rig.calibration import Calibration
from evsr_ros.rig.clocks import Clock, clock_name, make_clock

_FAR_AHEAD_NS = 10**9
_KEYFRAMES_TO_FOLLOW = 3
"""When a bag loops, the images' time goes back within this many keyframes of the events'."""


class Synchroniser:
    """Holds one run of event time. Where that time goes back, it waits for the images' to."""

    def __init__(
        self,
        settings: Settings,
        calibration: Calibration | None,
        packets: PacketQueue,
        keyframes: KeyframeQueue,
        monitor: Monitor,
        most_events: int,
    ) -> None:
        self._settings, self._calibration, self._monitor = settings, calibration, monitor
        self._packets, self._keyframes, self._most_events = packets, keyframes, most_events
        self._buffer_ns = round(settings.buffer_s * 1e9)
        self._image_run = 0
        self._ended = False
        self.arrived_s = -math.inf
        """When the last packet that was read came."""
        self._begin_run()

    def _begin_run(self) -> None:
        self.clock: Clock | None = None
        self._gate: Gate[tuple[Span, Delivery]] = Gate(hold_first=True)
        self._buffer = EventBuffer()
        self._next_run: list[Delivery] = []
        self._keyframes_at_turn = 0
        self._images_turned = self._follows_loss = self._gave_up = False
        self._overflow = 0

    def finish(self) -> None:
        """No more packets will come, so nothing waits for them."""
        self._ended = True

    def reach_keyframe(self, entry: Entry, *, give_up: bool) -> bool:
        """Read the events up to a keyframe, and fix its moment among them. False to wait."""
        if entry.run != self._image_run:
            self._image_run, self._images_turned = entry.run, True
        if self._images_turned and not self._follow_images(entry.stamp_ns, give_up):
            return False

        def is_placed() -> bool:
            return bool(self.clock and self.clock.place(entry.keyframe)) and self.has_passed(
                entry.stamp_ns
            )

        if not self._read_until(is_placed, entry.stamp_ns, give_up):
            return False
        if self.clock:
            self.clock.place(entry.keyframe, force=True)
        return True

    def reach(self, stamp_ns: int, *, give_up: bool) -> bool:
        """Read the events up to an instant. False to wait."""
        return self._read_until(lambda: self.has_passed(stamp_ns), stamp_ns, give_up)

    def has_passed(self, stamp_ns: int) -> bool:
        reached_ns = self._buffer.reached_ns
        return reached_ns is not None and reached_ns > self._stream_time(stamp_ns)

    def is_far_ahead(self, stamp_ns: int) -> bool:
        """Whether the events are so far past an instant that their time may be wrong."""
        return self.has_passed(stamp_ns + _FAR_AHEAD_NS)

    def read_ahead(self) -> None:
        """Decode what has come, keeping `buffer_s` of it."""
        self._read(lambda: False)
        if self._next_run and self._keyframes.head is None and self._packets.is_full:
            self._turn()
        if self._buffer.reached_ns is not None:
            self._buffer.forget_until(self._buffer.reached_ns - self._buffer_ns - _FAR_AHEAD_NS)

    def take(self, until_ns: int) -> Taken:
        """The events up to an instant that have not been taken yet, on the images' clock."""
        taken = self._buffer.take(self._stream_time(until_ns))
        taken.silent |= self._gave_up and not self.has_passed(until_ns)
        taken.left_out, self._overflow = self._overflow, 0
        if self.clock:
            to_image_time = self.clock.to_image_time
            taken.batches = [replace(b, t_ns=to_image_time(b.t_ns)) for b in taken.batches]
        return taken

    def discard(self, until_ns: int) -> None:
        """Forget the events up to a keyframe that has none before it."""
        self._buffer.discard(self._stream_time(until_ns))
        self._overflow = 0

    def _stream_time(self, stamp_ns: int) -> int:
        return self.clock.to_stream_time(stamp_ns) if self.clock else stamp_ns

    def _follow_images(self, stamp_ns: int, give_up: bool) -> bool:
        """The images' time has gone back: look for the place where the events' does."""
        if self.has_passed(stamp_ns + REWIND_NS):
            self._read(lambda: False)
            if not self._next_run:
                return give_up or self._ended
        if self._next_run:
            self._turn()
        self._images_turned = False
        return True

    def _read_until(self, is_done: Callable[[], bool], stamp_ns: int, give_up: bool) -> bool:
        if self.is_far_ahead(stamp_ns):
            self._read(lambda: False)  # Their time may have jumped for a while, and come back.
        while True:
            done = self._read(is_done)
            images_turn = self._keyframes.run != self._image_run
            waited = self._keyframes.accepted - self._keyframes_at_turn >= _KEYFRAMES_TO_FOLLOW
            useful = done and not self.is_far_ahead(stamp_ns)
            if not self._next_run or images_turn or useful or not (waited or self._ended):
                break
            self._turn()
        run_is_over = images_turn if self._next_run else self._ended and not self._packets
        if not done and not (run_is_over or give_up):
            return False
        if not done:
            self._admit(self._gate.release(self._stream_time(stamp_ns)))
        self._gave_up = not (done or run_is_over)
        return True

    def _read(self, is_done: Callable[[], bool]) -> bool:
        # Only what is there now: under a flood, the queue would never be empty.
        for _ in range(len(self._packets)):
            if self._next_run or not self._packets or is_done():
                break
            if delivery := self._packets.take():
                self._observe(delivery)
        return is_done()

    def _observe(self, delivery: Delivery) -> None:
        packet, decoded, self.arrived_s, follows_loss = delivery
        encoding = packet.encoding if packet else None
        name = clock_name(self._settings.clock, encoding)
        if encoding != "trigger" and (self.clock is None or self.clock.name != name):
            self.clock = make_clock(self._settings, encoding, self._calibration)
        if self.clock is None:
            return
        if packet:
            events = self.clock.observe_packet(packet, decoded)
        else:
            events = self.clock.observe_events(decoded.events)
        reached_ns = None if decoded.reached_ns is None else self.clock.stream_reached_ns
        spans, strays = cut_into_spans(events, reached_ns)
        if strays:
            self._report_wild(strays)
        for span in spans:
            span.follows_loss, follows_loss = follows_loss, False
            limits = {"ahead_ns": GAP_NS, "behind_ns": REWIND_NS}
            self._admit(self._gate.judge((span, delivery), span.start_ns, span.end_ns, **limits))
            if self._next_run:
                if self._next_run[0] is not delivery:
                    self._next_run.append(delivery)
                return

    def _admit(self, verdicts: list[tuple[Verdict, tuple[Span, Delivery]]]) -> None:
        for verdict, (span, delivery) in verdicts:
            if verdict is Verdict.RESTART:
                self._next_run, self._keyframes_at_turn = [delivery], self._keyframes.accepted
                return
            late = verdict is Verdict.LATE and span.end_ns <= (self._buffer.reached_ns or 0)
            if verdict is Verdict.NEXT or late:
                span.follows_loss |= self._follows_loss
                self._follows_loss = False
                self._buffer.append(span)
                while self._buffer.load > self._most_events:
                    self._overflow += self._buffer.drop_oldest()
            elif len(span.events):
                self._follows_loss = True
                self._report_wild(len(span.events))

    def _report_wild(self, count: int) -> None:
        text = "events were skipped: their times are far from those around them"
        self._monitor.report(text, events_dropped=count)

    def _turn(self) -> None:
        deliveries = self._next_run
        self._begin_run()
        for delivery in deliveries:
            self._observe(delivery._replace(follows_loss=False))
