"""Fixtures for tests over real DDS. They skip where there is no ROS."""

import pytest

from evsr_ros.errors import EvsrError
from evsr_ros.ros.dds import reason_to_keep_out
from evsr_ros.ros.require import require_ros
from evsr_ros.ros.session import open_node, ros_session
from evsr_ros.ros.trials.tape import make_tape


@pytest.fixture(scope="session")
def ros():
    try:
        require_ros()
    except EvsrError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def fast_dds(ros):
    from rclpy.utilities import get_rmw_implementation_identifier

    if reason := reason_to_keep_out(get_rmw_implementation_identifier()):
        pytest.skip(f"the node's profile does not apply: the transport is {reason}")


@pytest.fixture(scope="module")
def loop(ros):
    """A node in the tests' own process, which has no DDS profile."""
    from evsr_ros.ros.loop import Loop

    with ros_session([], profile=False), open_node("tests") as node:
        yield Loop(node)


@pytest.fixture(scope="session")
def tape():
    return make_tape(128, 72, intervals=6)
