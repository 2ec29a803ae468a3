"""When the Fast DDS profile applies, and what it holds."""

import fcntl
from xml.etree import ElementTree

import pytest

from evsr_ros.ros import dds

FAST_DDS = "rmw_fastrtps_cpp"


@pytest.fixture(autouse=True)
def plain_host(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dds, "SHARED_MEMORY", tmp_path)
    for name in ("FASTDDS_BUILTIN_TRANSPORTS", "ROS_LOCALHOST_ONLY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("middleware", ["rmw_cyclonedds_cpp", "rmw_zenoh_cpp"])
def test_another_middleware_is_left_alone(middleware):
    assert dds.reason_to_keep_out(FAST_DDS) is None
    assert dds.reason_to_keep_out(middleware) == f"{middleware} as configured"


@pytest.mark.parametrize("variable", [*dds.PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"])
def test_the_users_profile_wins(monkeypatch, variable):
    monkeypatch.setenv(variable, "theirs")
    assert variable in dds.reason_to_keep_out(FAST_DDS)


def test_so_does_a_profile_in_the_working_folder(tmp_path):
    (tmp_path / "DEFAULT_FASTDDS_PROFILES.xml").touch()
    assert "DEFAULT_FASTDDS_PROFILES.xml" in dds.reason_to_keep_out(FAST_DDS)


@pytest.mark.parametrize(("free_mib", "segment_mib"), [(8192, 64), (64, 21), (2, 0)])
def test_the_segment_leaves_room_for_others(free_mib, segment_mib):
    assert dds.segment_bytes(free_mib << 20) == segment_mib << 20


@pytest.mark.parametrize(
    ("release", "environment", "has_udp"),
    [
        (9, {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, False),
        (3, {"ROS_LOCALHOST_ONLY": "1"}, False),
        (9, {}, True),
        (3, {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, True),
    ],
)
def test_other_hosts_are_reached_unless_ros_is_confined(monkeypatch, release, environment, has_udp):
    monkeypatch.setattr(dds.os, "environ", environment)
    used = ElementTree.fromstring(dds.profile_xml(1 << 20, release)).find(".//{*}userTransports")
    assert [name.text for name in used] == ["evsr_shm", "evsr_udp"][: 1 + has_udp]


def test_only_large_segments_with_no_owner_are_removed(tmp_path):
    sizes = {"fastdds_dead": 2 << 20, "fastdds_alive": 2 << 20, "fastdds_small": 500_000}
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(bytes(size))
        (tmp_path / f"{name}_el").touch()
    (tmp_path / "evsr_ros_dead.xml").write_text("<profiles/>")
    (tmp_path / "someone_elses").write_bytes(bytes(2 << 20))
    with (tmp_path / "fastdds_alive_el").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        dds.remove_orphans(tmp_path)
    left = {path.name.removesuffix("_el") for path in tmp_path.iterdir()}
    assert left == {"fastdds_alive", "fastdds_small", "someone_elses"}
