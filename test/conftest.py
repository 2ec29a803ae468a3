"""Settings and fixtures for every test. Imports nothing of ROS, so it loads on any machine."""

from __future__ import annotations

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# The same examples on every run, and no clock: the tests must pass on a loaded machine.
settings.register_profile(
    "evsr",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("evsr")


def isolate_ros() -> None:
    """Keep the tests' traffic on this machine and out of the domain that the user's robot is in."""
    users_domain = int(os.environ.get("ROS_DOMAIN_ID") or 0)
    # Above 101, a domain's ports lie in Linux's ephemeral range.
    domains = [domain for domain in range(1, 102) if domain != users_domain]
    os.environ["ROS_DOMAIN_ID"] = str(domains[os.getpid() % len(domains)])
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"  # Humble has no discovery range.
    for name in (
        "ROS_STATIC_PEERS",
        "ROS_DISCOVERY_SERVER",
        "FASTDDS_DEFAULT_PROFILES_FILE",
        "FASTRTPS_DEFAULT_PROFILES_FILE",
    ):
        os.environ.pop(name, None)


isolate_ros()


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder of public recordings, which are too large for the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public recordings are not at {SHARED_DATA}")
    return SHARED_DATA
