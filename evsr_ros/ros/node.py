"""The executable `evsr_node`. What it imports before ROS is known to be there is light."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from evsr_ros.errors import EvsrError
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros.session import ros_session

_SWITCH_INTERVAL_S = 0.0005
"""Python's default lets one thread keep the others waiting for 5 ms, a whole frame at 200 Hz."""


def run(args: Sequence[str] | None = None, settings: Settings | None = None) -> None:
    """Run the node until it is interrupted. Raises `EvsrError` if it cannot start or go on."""
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    with ros_session(args) as transport:
        from evsr_ros.ros.shell import serve

        serve(settings or Settings(), transport)


def main() -> None:
    try:
        run()
    except EvsrError as error:
        sys.exit(f"evsr: {error}")
