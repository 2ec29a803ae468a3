"""Writes ROS 2 bags: of the pipeline's frames, and of a camera's streams."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from evsr_ros.errors import OutputError
from evsr_ros.events.types import Packet
from evsr_ros.frames.images import to_samples
from evsr_ros.frames.types import CameraInfo, Frame
from evsr_ros.recordings.bag import BAG_FILE, METADATA
from evsr_ros.recordings.definitions import typestore
from evsr_ros.recordings.mcap_writer import McapWriter
from evsr_ros.recordings.messages import (
    CAMERA_INFO_TYPE,
    IMAGE_TYPE,
    PACKET_TYPE,
    camera_info_bytes,
    image_parts,
    packet_parts,
)
from evsr_ros.recordings.recording import Item
from evsr_ros.recordings.staging import closing_output, staged, writing

_METADATA_VERSION = 5
"""Humble's: later releases read it, and Humble cannot read theirs."""


class BagWriter:
    def __init__(self, path: Path, mcap: McapWriter) -> None:
        self._path, self._mcap = path, mcap
        self._channels: dict[tuple[str, str], int] = {}

    @property
    def last_ns(self) -> int:
        return self._mcap.last_ns

    def write(self, topic: str, type_name: str, log_ns: int, *parts: bytes | memoryview) -> None:
        """Readers sort by log time, so it is kept from falling."""
        with writing(self._path):
            if (topic, type_name) not in self._channels:
                definition, _ = typestore().generate_msgdef(type_name, ros_version=2)
                channel = self._mcap.add_channel(topic, type_name, definition)
                self._channels[topic, type_name] = channel
            self._mcap.write(self._channels[topic, type_name], max(log_ns, self.last_ns), *parts)

    def metadata(self, file_name: str) -> dict[str, Any]:
        mcap = self._mcap

        def extent() -> dict[str, Any]:  # Made anew, or YAML would write the second as an alias.
            return {
                "starting_time": {"nanoseconds_since_epoch": mcap.first_ns},
                "duration": {"nanoseconds": mcap.last_ns - mcap.first_ns},
                "message_count": mcap.counts.total(),
            }

        topics = [
            {
                "topic_metadata": {
                    "name": topic,
                    "type": type_name,
                    "serialization_format": "cdr",
                    "offered_qos_profiles": "",
                },
                "message_count": mcap.counts[channel],
            }
            for (topic, type_name), channel in self._channels.items()
        ]
        return {
            "version": _METADATA_VERSION,
            "storage_identifier": "mcap",
            **extent(),
            "topics_with_message_count": topics,
            "compression_format": "",
            "compression_mode": "",
            "relative_file_paths": [file_name],
            "files": [{"path": file_name, **extent()}],
        }


class FrameBag:
    """The pipeline's frames, each logged at its stamp until the stamps start again."""

    def __init__(self, bag: BagWriter) -> None:
        self._bag = bag
        self._offset_ns = 0

    def write(self, frame: Frame) -> None:
        stamp_ns, frame_id = int(frame.stamp_ns), frame.frame_id
        self._offset_ns = max(self._offset_ns, self._bag.last_ns - stamp_ns)
        log_ns = stamp_ns + self._offset_ns
        if frame.camera_info is not None:
            info = camera_info_bytes(stamp_ns, frame_id, frame.camera_info)
            self._bag.write("/evsr/camera_info", CAMERA_INFO_TYPE, log_ns, info)
        images = {"image_raw": frame.image, "flow": frame.flow, "confidence": frame.confidence}
        for name, image in images.items():
            if image is not None:
                parts = image_parts(stamp_ns, frame_id, image)
                self._bag.write(f"/evsr/{name}", IMAGE_TYPE, log_ns, *parts)


class CameraBag:
    """A camera's streams under the drivers' topic names, read back in the order written."""

    def __init__(self, bag: BagWriter) -> None:
        self._bag = bag
        self._info: CameraInfo | None = None

    def write(self, item: Item, log_ns: int | None = None) -> None:
        """`log_ns` is the stamp by default. A `CameraInfo` goes out with every later keyframe."""
        if isinstance(item, CameraInfo):
            self._info = item
            return
        log_ns = int(item.stamp_ns if log_ns is None else log_ns)
        if isinstance(item, Packet):
            topic = "trigger" if item.encoding == "trigger" else "events"
            self._bag.write(f"/event_camera/{topic}", PACKET_TYPE, log_ns, *packet_parts(item))
            return
        if self._info is not None:
            info = camera_info_bytes(item.stamp_ns, item.frame_id, self._info)
            self._bag.write("/event_camera/camera_info", CAMERA_INFO_TYPE, log_ns, info)
        parts = image_parts(item.stamp_ns, item.frame_id, to_samples(item))
        self._bag.write("/event_camera/image_raw", IMAGE_TYPE, log_ns, *parts)


@contextmanager
def open_bag(path: Path, overwrite: bool, source: Path | str | None) -> Iterator[BagWriter]:
    def in_the_way() -> list[Path]:
        if path.is_dir() and not all(map(_is_part_of_bag, path.iterdir())):
            raise OutputError(f"{path} exists and holds more than a bag: choose another name")
        return [path]

    with staged(path, in_the_way, overwrite, source) as stage:
        target = stage / path.name / f"{path.name}_0.mcap"
        with writing(path):
            target.parent.mkdir()
        with (
            closing_output(path, lambda: target.open("wb")) as file,
            closing_output(path, lambda: tempfile.TemporaryFile(dir=stage)) as scratch,
        ):
            bag = BagWriter(path, mcap := McapWriter(file, scratch))
            yield bag
            metadata = {"rosbag2_bagfile_information": bag.metadata(target.name)}
            with writing(path):
                mcap.finish()
                (target.parent / METADATA).write_text(yaml.safe_dump(metadata, sort_keys=False))


def _is_part_of_bag(path: Path) -> bool:
    return path.is_file() and (path.name == METADATA or bool(BAG_FILE.fullmatch(path.name)))
