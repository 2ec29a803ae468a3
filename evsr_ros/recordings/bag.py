"""A ROS 1 or ROS 2 bag, in one file or several, as a stream of messages."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml
import zstandard

from evsr_ros.errors import InputError
from evsr_ros.events.messages import ros2_type_name
from evsr_ros.recordings import mcap_storage, ros1_storage, sqlite_storage
from evsr_ros.recordings.storage import DAMAGED, Message, Storage, decompress, in_logged_order
from evsr_ros.recordings.topics import Topic

METADATA = "metadata.yaml"
BAG_FILE = re.compile(r"([^.].*)\.(?:mcap|db3|bag)(?:\.zstd|\.active)?")

_STORAGES: dict[bytes, Callable[[Path], Storage]] = {
    mcap_storage.MAGIC: mcap_storage.McapStorage,
    sqlite_storage.MAGIC: sqlite_storage.SqliteStorage,
    ros1_storage.MAGIC: ros1_storage.Ros1Storage,
}


class Bag:
    """The files describe themselves, so `metadata.yaml` only says which of them belong."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._problems: list[str] = []
        self._storages: dict[str, Storage] = {}
        files = self._files(path) if path.is_dir() else [path]
        for file in files:
            try:
                self._storages[file.name] = _open(file, cleanup)
            except InputError as error:
                if not self._storages and file == files[-1]:
                    raise
                self._problems.append(f"{error}; it is skipped")
        counts: Counter[tuple[str, str]] = Counter()
        for storage in self._storages.values():
            for source, count in storage.counts.items():
                counts[source.topic, ros2_type_name(source.type_name)] += count
        self.topics = [Topic(*key, count) for key, count in sorted(counts.items())]

    @property
    def problems(self) -> list[str]:
        return self._problems + [
            f"{name} is {fault}"
            for name, storage in self._storages.items()
            for fault in sorted(storage.faults)
        ]

    def messages(self, topics: Collection[str | None]) -> Iterator[Message]:
        storages = self._storages.values()
        wanted = {source for each in storages for source in each.counts if source.topic in topics}
        blocks = (block for storage in storages for block in storage.blocks)
        for message in in_logged_order(blocks if wanted else (), wanted):
            # CDR begins with a zero, so a message that was compressed on its own shows it.
            if not message.source.ros1 and message.data.startswith(zstandard.FRAME_HEADER):
                message = message._replace(data=decompress(message.data, "zstd"))
            yield message

    def _files(self, folder: Path) -> list[Path]:
        found: dict[str, Path] = {}
        # Where a file is there both plain and compressed, the plain one sorts first and is whole.
        for file in sorted(folder.iterdir()):
            if (match := BAG_FILE.fullmatch(file.name)) and file.is_file():
                found.setdefault(match[1], file)
        if not found:
            raise InputError(f"{folder} is not a bag: it holds no .mcap, .db3 or .bag file")
        listed = _listed(folder / METADATA)
        if any(stem in found for stem in listed):
            self._problems += [
                f"{name} is missing from the bag" for s, name in listed.items() if s not in found
            ]
            return [found[stem] for stem in listed if stem in found]
        if len(found) == 1:
            return list(found.values())
        # The parts of a split bag end in their number; ROS 1 puts each part's date before it.
        parts = [re.fullmatch(r"(.*?)[-\d]*_(\d+)", stem) for stem in found]
        numbered = {int(part[2]): found[part[0]] for part in parts if part}
        if len(numbered) < len(found) or len({part[1] for part in parts if part}) > 1:
            names = ", ".join(file.name for file in list(found.values())[:8])
            raise InputError(f"{folder} holds several recordings: name one of {names}")
        return [numbered[number] for number in sorted(numbered)]


def _listed(metadata: Path) -> dict[str, str]:
    """The names of the files in `metadata`, by stem; none if it is missing or damaged."""
    try:
        information = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]
        names = [Path(name).name for name in information["relative_file_paths"]]
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        return {}
    return {match[1]: name for name in names if (match := BAG_FILE.fullmatch(name))}


def _open(path: Path, cleanup: ExitStack) -> Storage:
    def temporary() -> Path:
        return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="evsr-")), path.name)

    plain, is_whole = path, True
    if _start(path).startswith(zstandard.FRAME_HEADER):
        plain, is_whole = temporary(), False
        with path.open("rb") as source, plain.open("wb") as target, suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(source, target)
            is_whole = True
    start, size = _start(plain), plain.stat().st_size
    if start.startswith(sqlite_storage.MAGIC):
        usable = sqlite_storage.bytes_in_whole_pages(start, size)
        if usable < size:
            plain = shutil.copyfile(plain, temporary())
            os.truncate(plain, usable)
    for magic, kind in _STORAGES.items():
        if start.startswith(magic):
            storage = kind(plain)
            if not is_whole:
                storage.faults.add(DAMAGED)
            return storage
    raise InputError(f"{path} is {'not a bag or an .aedat4 file' if start else 'empty'}")


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)
