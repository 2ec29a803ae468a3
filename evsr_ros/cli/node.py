"""`evsr node`."""

from __future__ import annotations

import typer

from evsr_ros.cli.options import with_settings
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros import node as executable
from evsr_ros.ros.session import ros_arguments


@with_settings()
def node(context: typer.Context, settings: Settings) -> None:
    """Run the node. Remappings and parameters follow --ros-args, and win over the flags."""
    executable.run(ros_arguments(context.args), settings)
