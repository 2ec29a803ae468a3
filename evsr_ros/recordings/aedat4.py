"""An `.aedat4` file, as iniVation's DV software records it."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import aedat
import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.events.encoder import Encoder
from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.images import ImageReader, check_image_size
from evsr_ros.frames.types import Keyframe
from evsr_ros.recordings.recording import Item, Recording
from evsr_ros.recordings.storage import CUT_SHORT, DAMAGED
from evsr_ros.recordings.topics import Choice, Topic, choose

MAGIC = b"#!AER-DAT"
_FRAME_ID = "camera"
_MAX_FAILURES = 3
"""After this many unreadable packets in a row, the file has ended."""
_SLICE_US = 10_000
_LAYOUTS = {1: "mono", 3: "rgb", 4: "rgba"}


class AedatRecording(Recording):
    """Its topics are named by kind and stream number: `events/0`, `frame/1`."""

    def __init__(self, path: Path, bits: int) -> None:
        super().__init__(path, [])
        self._bits = bits
        self._faults_found: set[str] = set()
        try:
            streams = aedat.Decoder(path).id_to_stream()
        except BaseException as error:
            _raise_unless_damage(error)
            raise InputError(f"{path} is not a readable AEDAT 4 file: {error}") from error
        self._streams = {f"{each['type']}/{key}": each for key, each in sorted(streams.items())}
        self._names = dict(zip(sorted(streams), self._streams, strict=True))
        counts: Counter[str] = Counter()
        self._runs: Counter[str] = Counter()
        for name, run in groupby(self._packets(), itemgetter(0)):
            counts[name] += sum(1 for _ in run)
            self._runs[name] += 1
        self.topics = [
            Topic(name, each["type"], counts[name]) for name, each in self._streams.items()
        ]

    def select(self, topics: list[Topic], image_topic: str | None, event_topic: str | None) -> None:
        self.choice = Choice(
            choose([t for t in topics if t.type_name == "frame"], "image", image_topic),
            choose([t for t in topics if t.type_name == "events"], "event", event_topic),
        )

    def _read(self, choice: Choice) -> Iterator[tuple[int, str, Item | InputError]]:
        names = [name for name in (choice.events, choice.image) if name]
        if all(self._runs[name] > 1 for name in names):
            return self._items(names)
        # Converters write one stream after the other.
        return heapq.merge(*(self._items([name]) for name in names), key=itemgetter(0))

    def _faults(self) -> list[str]:
        return [f"{self.path.name} is {fault}" for fault in self._faults_found]

    def _packets(self) -> Iterator[tuple[str, Any]]:
        """Each packet's topic and content."""
        decoder, failures = aedat.Decoder(self.path), 0
        while failures < _MAX_FAILURES:
            try:
                packet = next(decoder)
            except StopIteration:
                return
            except BaseException as error:
                _raise_unless_damage(error)
                failures += 1
                self._faults_found.add(DAMAGED)
                continue
            failures, name = 0, self._names[packet["stream_id"]]
            if "events" in packet:
                yield from ((name, rows) for rows in _slices(packet["events"]))
            else:
                yield name, packet.get("frame")
        self._faults_found = {CUT_SHORT}

    def _items(self, names: list[str]) -> Iterator[tuple[int, str, Item | InputError]]:
        images, encoder = ImageReader(self._bits), Encoder("libcaer")
        log_ns = 0
        for name, content in self._packets() if names else ():
            if name not in names:
                continue
            item: Keyframe | Packet | InputError
            try:
                if isinstance(content, dict):
                    item = _keyframe(content, images)
                else:
                    events = _events(content, self._streams[name])
                    item = encoder.encode(events, int(events.t_ns[-1]))
                log_ns = item.stamp_ns
            except InputError as error:
                item = error
            yield log_ns, name, item


def _raise_unless_damage(error: BaseException) -> None:
    # Some damage makes the library's Rust code panic, with an exception that cannot be imported.
    if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
        raise error


def _slices(rows: Any) -> list[Any]:
    """Converters can put minutes of events in a packet, which would all come after their frames."""
    if not len(rows):
        return []
    t_us = np.maximum.accumulate(rows["t"])
    return np.split(rows, np.flatnonzero(np.diff((t_us - t_us[0]) // _SLICE_US)) + 1)


def _keyframe(frame: dict[str, Any], images: ImageReader) -> Keyframe:
    check_image_size(frame["width"], frame["height"])
    # Depending on the version of DV, `t` is the start of the exposure or its middle.
    start_us, end_us = frame["exposure_begin_t"], frame["exposure_end_t"]
    stamp_ns = (start_us + end_us) * 500 if 0 < start_us <= end_us else frame["t"] * 1000
    pixels = np.atleast_3d(frame["pixels"])
    return images.from_samples(stamp_ns, pixels, _LAYOUTS[pixels.shape[2]], _FRAME_ID)


def _events(rows: Any, stream: dict[str, Any]) -> Events:
    columns = rows["t"].astype(np.int64) * 1000, rows["x"], rows["y"], rows["on"].astype(np.uint8)
    return Events(stream["width"], stream["height"], *columns)
