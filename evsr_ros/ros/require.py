"""Says what to install where ROS is absent. Imports nothing of ROS until asked."""

from __future__ import annotations

from importlib import import_module

from evsr_ros.errors import EvsrError

_MESSAGE_PACKAGES = ("sensor_msgs", "diagnostic_msgs", "event_camera_msgs")


def require_ros() -> None:
    """Raise `EvsrError` unless rclpy and the message types can be imported."""
    try:
        import_module("rclpy")
    except ImportError as error:
        raise EvsrError(
            f"this command needs ROS 2 ({str(error).splitlines()[0]}): install Humble or later "
            "and source its setup.bash, or run scripts/evsr in a clone of evsr_ros, which "
            "installs ROS 2 into its own environment"
        ) from None
    for package in _MESSAGE_PACKAGES:
        try:
            import_module(f"{package}.msg")
        except ImportError:
            raise EvsrError(
                f"this command needs the ROS 2 package {package}: install it with "
                f"`sudo apt install ros-$ROS_DISTRO-{package.replace('_', '-')}`, "
                "or run scripts/evsr in a clone of evsr_ros"
            ) from None
