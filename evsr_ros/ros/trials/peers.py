"""The other processes of a trial: a camera's driver, and a subscriber that will be stopped."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from evsr_ros.errors import EvsrError
from evsr_ros.ros.session import open_node, ros_session
from evsr_ros.ros.trials.feed import Feed
from evsr_ros.ros.trials.tape import Tape

_PATIENCE_S = 60


@contextmanager
def peer(job: Callable[..., None], *arguments: Any) -> Iterator[tuple[int, Connection]]:
    """Run `job(pipe, *arguments)`. Yields its process id and the pipe, once it says it is ready."""
    context = multiprocessing.get_context("spawn")  # DDS does not survive a fork.
    ours, theirs = context.Pipe()
    process = context.Process(target=job, args=(theirs, *arguments), daemon=True)
    process.start()
    theirs.close()
    assert process.pid is not None
    try:
        try:
            ready = ours.poll(_PATIENCE_S) and ours.recv()
        except EOFError:
            ready = False
        if not ready:
            raise EvsrError(f"the {job.__name__} and the node did not find each other over DDS")
        yield process.pid, ours
    finally:
        if process.is_alive():
            os.kill(process.pid, signal.SIGCONT)
            process.terminate()
        process.join()
        ours.close()


def camera(
    pipe: Connection,
    namespace: str,
    tape: Tape,
    kinds: tuple[type, ...],
    profile: bool,
    intervals: int,
    faults: Mapping[int, str],
) -> None:
    """Publish the messages of these `kinds`, from the time that comes through the pipe."""
    with ros_session([], profile=profile), open_node(f"camera_{os.getpid()}") as node:
        from evsr_ros.ros.player import Player

        player = Player(node, f"{namespace}/camera")
        pipe.send(player.wait_for_subscriber(_PATIENCE_S))
        messages = Feed(tape, pipe.recv()).messages(intervals, faults)
        player.play((message for message in messages if isinstance(message[1], kinds)), zero_ns=0)
        pipe.send(True)
        pipe.poll(None)


def bystander(pipe: Connection, namespace: str) -> None:
    """Subscribe reliably to the frames."""
    with ros_session([], profile=False), open_node("bystander") as node:
        from rclpy.qos import QoSProfile
        from sensor_msgs.msg import Image

        from evsr_ros.ros.loop import Loop

        loop, topic = Loop(node), f"{namespace}/evsr/image_raw"
        loop.subscribe(Image, topic, len, QoSProfile(depth=10))
        loop.run(until=lambda: node.count_publishers(topic))
        pipe.send(True)
        loop.run(until=pipe.poll)
