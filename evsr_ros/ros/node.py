"""The executable `evsr_node`. What it imports before ROS is known to be there is light."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from evsr_ros.errors import EvsrError
from evsr_ros.heap import use_one_heap
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros.session import open_node, ros_session

_SWITCH_INTERVAL_S = 0.0005
"""Python's default lets one thread keep the others waiting for 5 ms, a whole frame at 200 Hz."""


def run(args: Sequence[str] | None = None, settings: Settings | None = None) -> None:
    """Run the node until it is interrupted. Raises `EvsrError` if it cannot start or go on."""
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    use_one_heap()
    with ros_session(args) as transport, open_node("evsr") as node:
        from evsr_ros.ros.parameters import declare_settings

        settings = declare_settings(node, settings or Settings())
        node.get_logger().info("loading; the first start compiles code, and can take a minute")
        # This brings in torch, which takes seconds: a bad setting is refused before it.
        from evsr_ros.ros.shell import serve

        serve(node, settings, transport)


def main() -> None:
    try:
        run()
    except EvsrError as error:
        sys.exit(f"evsr: {error}")
