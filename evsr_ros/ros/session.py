"""A process's life in ROS: set-up that suits the host, and a quiet end on Ctrl-C."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from evsr_ros.errors import SettingsError
from evsr_ros.heap import reuse_large_allocations
from evsr_ros.ros.dds import PROFILE_VARIABLES, large_image_profile
from evsr_ros.ros.require import require_ros

if TYPE_CHECKING:
    from rclpy.node import Node

interrupted = threading.Event()
"""Set by SIGINT or SIGTERM. Loops check it, as a library may swallow the KeyboardInterrupt."""


@contextmanager
def ros_session(args: Sequence[str] | None = None, *, profile: bool = True) -> Iterator[str]:
    """Run the block with rclpy initialised. SIGINT and SIGTERM end it without an exception.

    `args` are ROS arguments, by default the process's. Yields a few words on the transport.
    """
    require_ros()
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    reuse_large_allocations()
    arguments = ["evsr", *(sys.argv[1:] if args is None else args), *_logging_arguments()]
    with large_image_profile() if profile else nullcontext("the defaults") as transport:
        try:
            rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            raise SettingsError(f"ROS cannot start: {' '.join(str(error).split())}") from None
        try:
            with quiet_interrupt():
                yield transport
        finally:
            rclpy.try_shutdown()


@contextmanager
def open_node(name: str) -> Iterator[Node]:
    """A node of the current session."""
    from rclpy.node import Node

    node = Node(name)
    try:
        yield node
    finally:
        node.destroy_node()


@contextmanager
def isolated() -> Iterator[None]:
    """Keep the block's sessions and processes on this host, and out of the robot's domain."""
    before = dict(os.environ)
    # Above 101, a domain's ports lie in Linux's ephemeral range.
    domains = [
        str(number) for number in range(1, 102) if str(number) != before.get("ROS_DOMAIN_ID")
    ]
    os.environ["ROS_DOMAIN_ID"] = domains[os.getpid() % len(domains)]
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if before.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"  # Humble has no discovery range.
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", *PROFILE_VARIABLES):
        os.environ.pop(name, None)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def ros_arguments(extra: Sequence[str]) -> Sequence[str]:
    """What a command did not take for itself. ROS would ignore a misspelt flag in silence."""
    if extra and extra[0] != "--ros-args":
        raise SettingsError(f"no such option: {extra[0]} (ROS arguments follow --ros-args)")
    return extra


@contextmanager
def quiet_interrupt() -> Iterator[None]:
    """Let the first SIGINT or SIGTERM end the block, and ignore those that follow.

    One Ctrl-C under `ros2 launch` arrives twice; the second must not break into the clean-up.
    """
    numbers = (signal.SIGINT, signal.SIGTERM)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        interrupted.set()
        raise KeyboardInterrupt

    previous = [signal.signal(number, interrupt) for number in numbers]
    try:
        yield
    except BaseException:
        # Compiled code that is interrupted may raise anything in the KeyboardInterrupt's place.
        if not interrupted.is_set():
            raise
    finally:
        if not interrupted.is_set():
            for number, handler in zip(numbers, previous, strict=True):
                signal.signal(number, handler)


def spin(node: Node) -> None:
    """`rclpy.spin` for a session: it wakes now and then, so that Python can see a signal."""
    from rclpy.executors import SingleThreadedExecutor

    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while not interrupted.is_set():
        executor.spin_once(timeout_sec=0.1)


def _logging_arguments() -> list[str]:
    """rclpy does not start if it cannot open a log file, as under a read-only home folder."""
    ros_home = os.environ.get("ROS_HOME") or "~/.ros"
    try:
        folder = Path(os.environ.get("ROS_LOG_DIR") or f"{ros_home}/log").expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return ["--ros-args", "--disable-external-lib-logs"]
    return []
