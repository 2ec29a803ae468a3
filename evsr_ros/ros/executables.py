"""The executables beside the node. Each says what to install before it imports ROS."""

from __future__ import annotations

import sys
from importlib import import_module

from evsr_ros.errors import EvsrError
from evsr_ros.ros.require import require_ros


def replayer() -> None:
    _run("replayer")


def scorer() -> None:
    _run("scorer", "message_filters", "cv_bridge")


def tracker() -> None:
    _run("tracker", "message_filters", "cv_bridge", "geometry_msgs.msg")


def _run(module: str, *needs: str) -> None:
    try:
        require_ros(*needs)
        from rclpy.exceptions import ParameterException

        try:
            import_module(f"evsr_ros.ros.{module}").run()
        except ParameterException as error:
            sys.exit(f"evsr: {error.args[0]}")
    except EvsrError as error:
        sys.exit(f"evsr: {error}")
