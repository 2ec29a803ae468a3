"""The tests' end of DDS: a camera, a subscriber with no profile, and patience."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile

from evsr_ros.ros.loop import Loop
from evsr_ros.ros.player import Player
from evsr_ros.ros.trials.comparison import compare
from evsr_ros.ros.trials.feed import Feed, soon_ns, steady_time_ns
from evsr_ros.ros.trials.listener import Listener, picture_of
from evsr_ros.ros.trials.node_process import NodeProcess
from evsr_ros.ros.trials.tape import INTERVAL_NS, Tape

PATIENCE_S = 90
PATIENT = {"model": "physics", "threads": 1, "max_delay_s": 2.0, "event_timeout_s": 0.3}
"""With these, a busy machine makes frames late, but not different."""

_namespaces = (f"/test_{os.getpid()}_{number}" for number in itertools.count())


def new_namespace() -> str:
    return next(_namespaces)


def wait(loop: Loop, condition: Callable[[], object], what: Callable[[], str] = str) -> None:
    deadline_s = time.monotonic() + PATIENCE_S
    met = []
    loop.run(until=lambda: (condition() and not met.append(True)) or time.monotonic() > deadline_s)
    assert met, f"gave up waiting\n{what()}"


class Bench:
    """One node's surroundings."""

    def __init__(self, loop: Loop, node: NodeProcess) -> None:
        self.loop, self.node, self.namespace = loop, node, node.namespace
        self.listener = Listener(loop, self.namespace)
        self.frames: deque[tuple[int, bytes]] = deque(maxlen=200)
        self.listener.on_frame = lambda *frame: self.frames.append(frame)
        self.start_ns = 0
        self._player: Player | None = None

    @property
    def player(self) -> Player:
        if self._player is None:
            self._player = Player(self.loop.node, f"{self.namespace}/camera")
            images, events = self._player.images, self._player.events
            self.wait(lambda: images.get_subscription_count() and events.get_subscription_count())
        return self._player

    def wait(self, condition: Callable[[], object]) -> None:
        wait(
            self.loop,
            lambda: condition() or self.node.require_alive(),
            lambda: f"{self.listener.status.message}\n{self.node.log}",
        )

    def wait_for_frames(self, count: int = 1) -> None:
        total = len(self.listener.stamps_ns) + count
        self.wait(lambda: len(self.listener.stamps_ns) >= total)

    def wait_for_diagnosis(self, text: str) -> None:
        reports = self.listener.reports
        self.wait(lambda: self.listener.reports > reports and text in self.listener.status.message)

    def wait_until_events_help(self, tape: Tape, after_ns: int = 0) -> None:
        """Until frames between keyframes are clearly truer than the last keyframe is."""
        after_ns = max(after_ns, time.monotonic_ns())
        gains_db: deque[float] = deque(maxlen=4)

        def helped() -> bool:
            frames = [(self.steady_ns(stamp_ns), raw) for stamp_ns, raw in self.frames]
            self.frames.clear()
            between = [
                (shown_ns - self.start_ns, picture_of(raw))
                for shown_ns, raw in frames
                if shown_ns > after_ns
                and (shown_ns - self.start_ns) % INTERVAL_NS > INTERVAL_NS / 4
            ]
            for frame in between:
                held_db, ours_db = next(compare(tape, iter([frame]))).psnr
                gains_db.append(ours_db - held_db)
            return len(gains_db) == 4 and np.mean(gains_db) > 1

        self.wait(helped)

    def steady_ns(self, stamp_ns: int) -> int:
        return steady_time_ns(stamp_ns, time.monotonic_ns())

    @contextmanager
    def filming(self, tape: Tape) -> Iterator[Feed]:
        """Play the tape in real time while the block runs."""
        player, stop = self.player, threading.Event()
        self.start_ns = soon_ns()
        feed = Feed(tape, self.start_ns)
        messages = itertools.takewhile(lambda _: not stop.is_set(), feed.messages())
        thread = threading.Thread(target=player.play, args=(messages, 1, 0))
        thread.start()
        try:
            yield feed
        finally:
            stop.set()
            thread.join()

    @contextmanager
    def collecting(self, message_type: type, topic: str) -> Iterator[list[bytes]]:
        """The serialised messages of one of the node's topics."""
        messages: list[bytes] = []
        name, qos = f"{self.namespace}/evsr/{topic}", QoSProfile(depth=100)
        subscription = self.loop.subscribe(message_type, name, messages.append, qos)
        try:
            yield messages
        finally:
            self.loop.unsubscribe(subscription)

    def call(self, service_type, name: str, **fields):
        client = self.loop.node.create_client(service_type, f"{self.namespace}/evsr/{name}")
        self.wait(client.service_is_ready)
        future = client.call_async(service_type.Request(**fields))
        self.wait(future.done)
        self.loop.node.destroy_client(client)
        return future.result()

    def set(self, **values: object):
        parameters = [Parameter(k, value=v).to_parameter_msg() for k, v in values.items()]
        name = "set_parameters_atomically"
        return self.call(SetParametersAtomically, name, parameters=parameters).result


@contextmanager
def running(loop: Loop, parameters: dict | None = None, **options) -> Iterator[Bench]:
    """A node that is ready and has been heard. `options` go to `NodeProcess`."""
    parameters = {**PATIENT, **(parameters or {})}
    with closing(NodeProcess(new_namespace(), parameters, **options)) as node:
        bench = Bench(loop, node)
        try:
            node.wait_until_ready()
            bench.wait(lambda: bench.listener.reports)
            yield bench
        finally:
            for subscription in bench.listener.subscriptions:
                loop.unsubscribe(subscription)
