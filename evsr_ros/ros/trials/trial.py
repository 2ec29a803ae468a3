"""Runs one trial, and keeps what the subscriber saw."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import EvsrError
from evsr_ros.events.types import Packet
from evsr_ros.frames.types import CameraInfo, Keyframe
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros.session import interrupted, isolated, open_node, ros_session
from evsr_ros.ros.trials.feed import soon_ns, steady_time_ns
from evsr_ros.ros.trials.node_process import NodeProcess
from evsr_ros.ros.trials.peers import bystander, camera, peer
from evsr_ros.ros.trials.tape import INTERVAL_NS, KEYFRAME_RATE_HZ, Tape

_TICK_S = 0.25
_LAST_REPORTS = 2


@dataclass(frozen=True)
class Trial:
    tape: Tape
    settings: Settings
    seconds: float
    faults: Mapping[int, str] = field(default_factory=dict)
    """Names of faults, by the keyframe interval in which they start."""
    plain_camera: bool = False
    """The images come from a process of their own that has no DDS profile."""
    stopped_subscriber: bool = False
    """A second subscriber gets SIGSTOP as the camera starts."""

    @property
    def keyframes(self) -> int:
        return max(round(self.seconds * KEYFRAME_RATE_HZ), 2)

    @property
    def rate_hz(self) -> float:
        return self.settings.rate or self.settings.factor * KEYFRAME_RATE_HZ

    @property
    def span_s(self) -> float:
        """From the first keyframe to the last."""
        return (self.keyframes - 1) * INTERVAL_NS / 1e9

    def frames_in_span(self, arrivals: Arrivals) -> Arrivals:
        """`predict` goes on for a while after the camera has stopped."""
        return arrivals.between(0, self.span_s)


@dataclass(frozen=True)
class Arrivals:
    """Frames in the order received. Times are seconds from the camera's first keyframe."""

    stamps_ns: NDArray[np.int64]
    shown_s: NDArray[np.float64]
    received_s: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def between(self, start_s: float, end_s: float) -> Arrivals:
        rows = (self.shown_s >= start_s) & (self.shown_s < end_s)
        return Arrivals(self.stamps_ns[rows], self.shown_s[rows], self.received_s[rows])

    def age_ms(self, percentile: float) -> float:
        """From the instant that a frame shows to its arrival. Infinite if none came."""
        ages_s = self.received_s - self.shown_s
        return 1e3 * float(np.percentile(ages_s, percentile)) if len(self) else float("inf")

    @property
    def steps_back(self) -> int:
        return int(np.sum(np.diff(self.stamps_ns) <= 0))

    def evenly_paced(self, rate_hz: float) -> float:
        """The share of gaps between arrivals that are within half a period of the period."""
        periods = np.diff(self.received_s) * rate_hz
        return float(np.mean(abs(periods - 1) <= 0.5)) if len(periods) else 0.0


@dataclass(frozen=True)
class Outcome:
    arrivals: Arrivals
    """All that came, also those that show an instant outside the trial."""
    ready_s: float
    memory_mb: NDArray[np.float64]
    """The node's, as rows of seconds and megabytes."""
    peak_memory_mb: float
    diagnostics: dict[str, str]
    exit_status: int


def run_trial(
    trial: Trial,
    on_frame: Callable[[int, bytes], object] = lambda *_: None,
    advance: Callable[[float], object] = lambda _: None,
) -> Outcome:
    """`on_frame` gets the nanoseconds from the first keyframe, and the serialised image.

    `advance` gets the seconds that have passed. The subscriber has no DDS profile.
    """
    with isolated(), ros_session([], profile=False), open_node("listener") as node:
        from evsr_ros.ros.loop import Loop
        from evsr_ros.ros.trials.listener import Listener

        namespace = f"/evsr_trial_{os.getpid()}"
        loop = Loop(node)
        listener = Listener(loop, namespace)
        parameters = trial.settings.model_dump(exclude_defaults=True)
        with closing(NodeProcess(namespace, parameters)) as process, ExitStack() as peers:
            ready_s = process.wait_until_ready()
            loop.every(_TICK_S, process.require_alive)
            if trial.stopped_subscriber:
                stopped, _ = peers.enter_context(peer(bystander, namespace))
            cameras = [
                peers.enter_context(peer(camera, namespace, trial.tape, *role))[1]
                for role in _camera_roles(trial)
            ]
            _await_reports(loop.run, lambda: listener.reports, 1)
            if trial.stopped_subscriber:
                os.kill(stopped, signal.SIGSTOP)

            start_ns = soon_ns(0.1)
            memory: list[tuple[float, float]] = []
            finished = False

            def tick() -> None:
                nonlocal finished
                now_s = (time.monotonic_ns() - start_ns) * 1e-9
                advance(now_s - (memory[-1][0] if memory else 0))
                memory.append((now_s, process.memory_mb()))
                finished = all(pipe.poll() for pipe in cameras)

            listener.on_frame = lambda stamp_ns, raw: on_frame(
                steady_time_ns(stamp_ns, time.monotonic_ns()) - start_ns, raw
            )
            loop.every(_TICK_S, tick)
            for pipe in cameras:
                pipe.send(start_ns)
            loop.run(until=lambda: finished)
            _await_reports(loop.run, lambda: listener.reports, listener.reports + _LAST_REPORTS)

            stamps_ns, received_ns = np.array(listener.stamps_ns), np.array(listener.received_ns)
            shown_ns = steady_time_ns(stamps_ns, received_ns)
            arrivals = Arrivals(
                stamps_ns, (shown_ns - start_ns) / 1e9, (received_ns - start_ns) / 1e9
            )
            peak_mb = process.memory_mb("VmHWM")
            peers.close()
            outcome = Outcome(
                arrivals, ready_s, np.array(memory), peak_mb, listener.values, process.stop()
            )
    if interrupted.is_set():
        raise KeyboardInterrupt
    return outcome


def _camera_roles(trial: Trial) -> list[tuple[object, ...]]:
    """What each camera process publishes, and whether it has the DDS profile."""
    images, events = (Keyframe, CameraInfo), (Packet,)
    roles = [(images, False), (events, True)] if trial.plain_camera else [(images + events, True)]
    return [(*role, trial.keyframes, dict(trial.faults)) for role in roles]


def _await_reports(run: Callable[..., None], reports: Callable[[], int], count: int) -> None:
    deadline_s = time.monotonic() + 60
    run(until=lambda: reports() >= count or time.monotonic() > deadline_s)
    if reports() < count and not interrupted.is_set():
        raise EvsrError("the node's diagnostics do not arrive over DDS")
