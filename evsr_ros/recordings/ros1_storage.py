"""Reads a ROS 1 bag, by its index where it has one and from the start where not."""

from __future__ import annotations

import io
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from evsr_ros.recordings.storage import (
    CUT_SHORT,
    DAMAGED,
    MAX_BLOCK_BYTES,
    Block,
    Message,
    Source,
    Storage,
    decompress,
)

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CHUNK_INFO, _CONNECTION = 2, 5, 6, 7
_MAX_HEADER_BYTES = 2**16


class _Record(NamedTuple):
    start: int
    fields: dict[bytes, bytes]
    data_start: int
    data_size: int

    def number(self, name: bytes) -> int:
        return int.from_bytes(self.fields.get(name, b"")[:8], "little")

    def time_ns(self, name: bytes) -> int:
        nanoseconds, seconds = divmod(self.number(name), 2**32)
        return seconds * 10**9 + nanoseconds


class Ros1Storage(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._size = path.stat().st_size
        self._sources: dict[int, Source] = {}
        with path.open("rb") as file:
            if not self._read_index(file):
                self.faults.add(CUT_SHORT)
                self._scan(file)

    def _read_index(self, file: BinaryIO) -> bool:
        header = next(_records(file, len(MAGIC)), None)
        if header is None or not 0 < header.number(b"index_pos") <= self._size:
            return False
        blocks = []
        counts: Counter[int] = Counter()
        for record in _records(file, header.number(b"index_pos")):
            data = file.read(min(record.data_size, self._size))
            if len(data) < record.data_size:
                return False
            if record.number(b"op") == _CONNECTION:
                self._declare(record, data)
            elif record.number(b"op") == _CHUNK_INFO and len(data) % 8 == 0:
                counts.update(dict(struct.iter_unpack("<II", data)))
                offset = min(record.number(b"chunk_pos"), self._size)
                blocks.append(Block(record.time_ns(b"start_time"), partial(self._read, offset)))
        if len(blocks) != header.number(b"chunk_count") or not counts.keys() <= set(self._sources):
            return False
        self.blocks = blocks
        for connection, source in self._sources.items():
            self.counts[source] += counts[connection]
        return True

    def _scan(self, file: BinaryIO) -> None:
        for record in _records(file, len(MAGIC)):
            if record.number(b"op") == _CHUNK:
                messages = list(self._read(record.start, None))
                self.counts.update(message.source for message in messages)
                if messages:
                    start_ns = min(message.log_ns for message in messages)
                    self.blocks.append(Block(start_ns, partial(self._read, record.start)))
                if record.data_size == 0:
                    return

    def _read(self, offset: int, wanted: Collection[Source] | None) -> Iterator[Message]:
        """`wanted` is None on the scan, which also learns the topics."""
        data, size = self._unpack_chunk(offset)
        end = 0
        for record in _records(io.BytesIO(data), 0):
            if (stop := record.data_start + record.data_size) > len(data):
                break
            end = stop
            if record.number(b"op") == _MESSAGE:
                source = self._sources.get(record.number(b"conn"))
                if source is None:
                    self.faults.add(DAMAGED)
                elif wanted is None or source in wanted:
                    yield Message(record.time_ns(b"time"), source, data[record.data_start : end])
            elif record.number(b"op") == _CONNECTION and wanted is None:
                self._declare(record, data[record.data_start : end])
        if end != size and CUT_SHORT not in self.faults:
            self.faults.add(DAMAGED)

    def _unpack_chunk(self, offset: int) -> tuple[bytes, int]:
        """The chunk's records, and the size that they should have."""
        with self.path.open("rb") as file:
            chunk = next(_records(file, offset), None)
        if chunk is None:
            return b"", MAX_BLOCK_BYTES
        # The recorder fills in a chunk's sizes when it closes it, so a crash leaves zeros.
        size = chunk.number(b"size") or MAX_BLOCK_BYTES
        data = self.read_span(chunk.data_start, chunk.data_size or self._size)
        compression = chunk.fields.get(b"compression", b"").decode(errors="replace")
        return decompress(data, compression, size), size

    def _declare(self, record: _Record, data: bytes) -> None:
        topic, type_name = record.fields.get(b"topic", b""), _fields(data).get(b"type", b"")
        source = Source(topic.decode(errors="replace"), type_name.decode(errors="replace"), True)
        self._sources[record.number(b"conn")] = source


def _records(file: BinaryIO, start: int) -> Iterator[_Record]:
    """The records from `start` on. Each is yielded with the file standing at its data."""
    while True:
        file.seek(start)
        header_size = int.from_bytes(file.read(4), "little")
        if not 0 < header_size <= _MAX_HEADER_BYTES:
            return
        header = file.read(header_size + 4)
        if len(header) < header_size + 4:
            return
        data_start, data_size = file.tell(), int.from_bytes(header[-4:], "little")
        yield _Record(start, _fields(header[:-4]), data_start, data_size)
        start = data_start + data_size


def _fields(header: bytes) -> dict[bytes, bytes]:
    fields, start = {}, 0
    while start < len(header):
        end = start + 4 + int.from_bytes(header[start : start + 4], "little")
        name, _, value = header[start + 4 : end].partition(b"=")
        fields[name], start = value, end
    return fields
