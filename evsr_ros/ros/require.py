"""Says what to install where ROS is absent. Imports nothing of ROS until asked."""

from __future__ import annotations

from importlib import import_module

from evsr_ros.errors import EvsrError

_MESSAGES = ("sensor_msgs.msg", "diagnostic_msgs.msg", "rosgraph_msgs.msg", "event_camera_msgs.msg")


def require_ros(*modules: str) -> None:
    """Raise `EvsrError` unless rclpy, the message types and `modules` can be imported."""
    try:
        import_module("rclpy")
    except ImportError as error:
        raise EvsrError(
            f"this command needs ROS 2 ({str(error).splitlines()[0]}): install Humble or later "
            "and source its setup.bash, or run scripts/evsr in a clone of evsr_ros, which "
            "installs ROS 2 into its own environment"
        ) from None
    for module in (*_MESSAGES, *modules):
        try:
            import_module(module)
        except ImportError:
            package = module.split(".")[0]
            raise EvsrError(
                f"this command needs the ROS 2 package {package}: install it with "
                f"`sudo apt install ros-$ROS_DISTRO-{package.replace('_', '-')}`"
                + (", or run scripts/evsr in a clone of evsr_ros" if module in _MESSAGES else "")
            ) from None
