"""The Fast DDS profile without which large images do not reach best-effort subscribers.

Fast DDS passes samples through a shared-memory segment of the publisher's, 512 KiB by default.
A larger image overwrites its own start before it is read. Only the publisher needs the cure.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")
LARGEST_SEGMENT_BYTES = 64 << 20
SMALLEST_SEGMENT_BYTES = 1 << 20
PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")

_DEFAULT_FILES = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")
_PREFIX = "evsr_ros_"
# Major versions of rclpy. ROS_DISTRO is not set where ROS comes from wheels.
_HUMBLE, _KILTED = 3, 9

_PROFILE = """<?xml version="1.0" encoding="UTF-8"?>
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>evsr_shm</transport_id>
      <type>SHM</type>
      <segment_size>{segment_bytes}</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>evsr_udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="evsr" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>evsr_shm</transport_id>{udp}</userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
{endpoints}</profiles>
"""
# ROS has a subscription keep each slot of its queue at the largest size that it ever held, so a
# burst of events would cost hundreds of megabytes for good. The rest is as ROS sets it.
_OWN_ENDPOINTS = "RMW_FASTRTPS_USE_QOS_FROM_XML"
_ENDPOINTS = """\
  <data_reader profile_name="evsr_reader" is_default_profile="true">
    <qos><data_sharing><kind>OFF</kind></data_sharing></qos>
    <historyMemoryPolicy>DYNAMIC</historyMemoryPolicy>
  </data_reader>
  <data_writer profile_name="evsr_writer" is_default_profile="true">
    <qos>
      <publishMode><kind>SYNCHRONOUS</kind></publishMode>
      <data_sharing><kind>OFF</kind></data_sharing>
    </qos>
    <historyMemoryPolicy>PREALLOCATED_WITH_REALLOC</historyMemoryPolicy>
  </data_writer>
"""


@contextmanager
def large_image_profile() -> Iterator[str]:
    """Apply the profile to nodes made in the block, where it is wanted and there is room.

    Yields a few words on what is in force.
    """
    from rclpy.utilities import get_rmw_implementation_identifier

    if reason := reason_to_keep_out(get_rmw_implementation_identifier()):
        yield reason
        return
    remove_orphans(SHARED_MEMORY)
    size = segment_bytes(shutil.disk_usage(SHARED_MEMORY).free)
    if size < SMALLEST_SEGMENT_BYTES:
        yield f"Fast DDS's defaults, which lose large images, because {SHARED_MEMORY} is full"
        return
    release = int(version("rclpy").split(".")[0])
    variable = PROFILE_VARIABLES[0 if release >= _KILTED else 1]
    # Beside the segments, because no other folder need be writable.
    with tempfile.NamedTemporaryFile("w", prefix=_PREFIX, suffix=".xml", dir=SHARED_MEMORY) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(profile_xml(size, release, _ENDPOINTS))
        file.flush()
        os.environ.update({variable: file.name, _OWN_ENDPOINTS: "1"})
        try:
            yield f"Fast DDS with {size >> 20} MiB of shared memory"
        finally:
            del os.environ[variable], os.environ[_OWN_ENDPOINTS]


def reason_to_keep_out(middleware: str) -> str | None:
    """What decides the transport in the profile's place, if anything does."""
    if "fastrtps" not in middleware and "fastdds" not in middleware:
        return f"{middleware} as configured"
    for name in (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"):
        if os.environ.get(name):
            return f"Fast DDS as {name} configures it"
    for name in _DEFAULT_FILES:
        if Path(name).is_file():
            return f"Fast DDS as {name} configures it"
    if not os.access(SHARED_MEMORY, os.W_OK):
        return f"Fast DDS's defaults, because {SHARED_MEMORY} cannot be written"
    return None


def segment_bytes(free_bytes: int) -> int:
    """A third of what is free, which leaves room to the camera and the planner.

    Fast DDS touches the whole segment at once, and dies of SIGBUS if it does not fit.
    """
    return min(LARGEST_SEGMENT_BYTES, free_bytes // 3 >> 20 << 20)


def profile_xml(size_bytes: int, rclpy_release: int, endpoints: str = "") -> str:
    """Where ROS is confined to localhost it adds a UDP transport itself; ours could leak."""
    confined = (rclpy_release < _KILTED and os.environ.get("ROS_LOCALHOST_ONLY") == "1") or (
        rclpy_release > _HUMBLE and os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    )
    udp = "" if confined else "<transport_id>evsr_udp</transport_id>"
    return _PROFILE.format(segment_bytes=size_bytes, udp=udp, endpoints=endpoints)


def remove_orphans(folder: Path) -> None:
    """Free this user's large segments, and our profiles, whose processes were killed.

    A living owner holds a lock: on the profile itself, or on the `_el` file beside a segment.
    """
    profiles = [(path, path) for path in folder.glob(f"{_PREFIX}*.xml")]
    segments = [(lock, lock.with_name(lock.name[:-3])) for lock in folder.glob("fast*_el")]
    for lock, path in profiles + segments:
        least_bytes = 1 if path == lock else SMALLEST_SEGMENT_BYTES
        with suppress(OSError):
            stat = path.stat()
            if stat.st_uid == os.getuid() and stat.st_size >= least_bytes:
                with lock.open() as held:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
                    lock.unlink(missing_ok=True)
