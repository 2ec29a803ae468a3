"""Settings and fixtures for every test. Imports nothing of ROS, so it loads on any machine."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from evsr_ros.ros.session import isolated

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


def pytest_configure(config: pytest.Config) -> None:
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    cleanup.enter_context(isolated())


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The folder of public recordings, which are too large for the repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip(f"the public recordings are not at {SHARED_DATA}")
    return SHARED_DATA
