"""A bag's messages as packets, keyframes and calibrations."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rosbags.serde import SerdeError

from evsr_ros.errors import InputError
from evsr_ros.events.messages import EVENT_TYPES, packet_from_bytes, ros2_type_name
from evsr_ros.frames import camera_info
from evsr_ros.frames.images import ImageReader
from evsr_ros.recordings.bag import Bag
from evsr_ros.recordings.definitions import typestore
from evsr_ros.recordings.messages import CAMERA_INFO_TYPE, COMPRESSED_IMAGE_TYPE, IMAGE_TYPE
from evsr_ros.recordings.recording import Item, Recording
from evsr_ros.recordings.storage import Message
from evsr_ros.recordings.topics import Choice, Topic, calibration_of, choose, nearest

_IMAGE_TYPES = (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)


class BagRecording(Recording):
    def __init__(self, path: Path, bits: int, cleanup: ExitStack) -> None:
        self._bag, self._bits = Bag(path, cleanup), bits
        super().__init__(path, self._bag.topics)

    def select(self, topics: list[Topic], image_topic: str | None, event_topic: str | None) -> None:
        def of(types: Collection[str]) -> list[Topic]:
            return [topic for topic in topics if topic.type_name in types]

        images, streams = of(_IMAGE_TYPES), of(EVENT_TYPES)
        triggers = [t.name for t in streams if len(streams) > 1 and self._holds_triggers(t)]
        streams = [topic for topic in streams if topic.name not in triggers]
        named_image = choose(images, "image", image_topic) if image_topic else None
        events = choose(streams, "event", event_topic, named_image)
        image = named_image or choose(images, "image", None, event_topic)
        triggers = nearest(triggers, events) if events else []
        infos = [topic for topic in of([CAMERA_INFO_TYPE]) if topic.count]
        info = calibration_of(image, infos, images) if image else None
        self.choice = Choice(image, events, triggers[0] if len(triggers) == 1 else None, info)

    def _holds_triggers(self, topic: Topic) -> bool:
        for _, source, data in islice(self._bag.messages([topic.name]), min(topic.count, 1)):
            with suppress(InputError):
                return packet_from_bytes(source.type_name, data, source.ros1).encoding == "trigger"
        return False

    def _read(self, choice: Choice) -> Iterator[tuple[int, str, Item | InputError]]:
        images = ImageReader(self._bits)
        for message in self._bag.messages(vars(choice).values()):
            item: Item | InputError
            try:
                item = _item(message, images)
            except InputError as error:
                item = error
            yield message.log_ns, message.source.topic, item

    def _faults(self) -> list[str]:
        return self._bag.problems


def _item(message: Message, images: ImageReader) -> Item:
    type_name = ros2_type_name(message.source.type_name)
    if type_name in _IMAGE_TYPES:
        return images.keyframe(_deserialise(message, type_name))
    if type_name == CAMERA_INFO_TYPE:
        return camera_info.from_message(_deserialise(message, type_name))
    return packet_from_bytes(type_name, message.data, message.source.ros1)


def _deserialise(message: Message, type_name: str) -> Any:
    store = typestore(message.source.ros1)
    parse = store.deserialize_ros1 if message.source.ros1 else store.deserialize_cdr
    try:
        return parse(message.data, type_name)
    except (SerdeError, AssertionError, IndexError, ValueError, struct.error) as error:
        raise InputError(f"garbled {type_name}") from error
