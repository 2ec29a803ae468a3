"""Reads a ROS 2 bag's MCAP file, by its summary where it has one and from the start where not."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, ChunkIndex, Schema, Statistics

from evsr_ros.recordings.storage import (
    BLOCK_BYTES,
    CUT_SHORT,
    DAMAGED,
    Block,
    Message,
    Source,
    Storage,
    decompress,
)

MAGIC = b"\x89MCAP0\r\n"
RECORD = struct.Struct("<BQ")
"""Opcode and length."""
MESSAGE = struct.Struct("<HIQQ")
"""Channel, sequence number, log time and publish time."""
CHUNK = struct.Struct("<QQQII")
"""First and last log time, uncompressed size, CRC and the length of the compression's name."""

_FOOTER = struct.Struct("<BQQQI8s")
_GARBLED = (McapError, struct.error, UnicodeDecodeError)


class McapStorage(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._size = path.stat().st_size
        self._types: dict[int, str] = {}
        self._sources: dict[int, Source] = {}
        with path.open("rb") as file:
            if not self._read_summary(file):
                self._scan(file)

    def _read_summary(self, file: BinaryIO) -> bool:
        file.seek(max(self._size - _FOOTER.size, 0))
        _, _, start, _, _, magic = _FOOTER.unpack(file.read().rjust(_FOOTER.size))
        if magic != MAGIC:
            self.faults.add(CUT_SHORT)
        if magic != MAGIC or not 0 < start < self._size:
            return False
        blocks, counts, chunk_count = [], {}, -1
        try:
            for opcode, _, size in _records(file, start, self._size - _FOOTER.size):
                body = file.read(size)
                self._declare(opcode, body)
                if opcode == Opcode.CHUNK_INDEX:
                    chunk = _parse(ChunkIndex, body)
                    offset = min(chunk.chunk_start_offset, self._size)
                    blocks.append(self._block(chunk.message_start_time, offset, chunk.chunk_length))
                elif opcode == Opcode.STATISTICS:
                    statistics = _parse(Statistics, body)
                    counts, chunk_count = statistics.channel_message_counts, statistics.chunk_count
        except _GARBLED:
            return False
        typed = {channel for channel, source in self._sources.items() if source.type_name}
        if not (0 < chunk_count == len(blocks) and counts and counts.keys() <= typed):
            return False
        self.blocks = blocks
        for channel, source in self._sources.items():
            self.counts[source] += counts.get(channel, 0)
        return True

    def _scan(self, file: BinaryIO) -> None:
        start = end = len(MAGIC)
        for opcode, offset, size in _records(file, start, self._size):
            end = offset + size
            if opcode == Opcode.CHUNK or end - start >= BLOCK_BYTES:
                self._survey(start, end - start)
                start = end
            if opcode in (Opcode.DATA_END, Opcode.FOOTER):
                break
        else:
            self.faults.add(CUT_SHORT)
        self._survey(start, end - start)

    def _survey(self, offset: int, size: int) -> None:
        messages = list(self._messages(self.read_span(offset, size), None))
        self.counts.update(message.source for message in messages)
        if messages:
            self.blocks.append(self._block(min(m.log_ns for m in messages), offset, size))

    def _block(self, start_ns: int, offset: int, size: int) -> Block:
        return Block(start_ns, partial(self._read, offset, size))

    def _read(self, offset: int, size: int, wanted: Collection[Source]) -> Iterator[Message]:
        return self._messages(self.read_span(offset, size), wanted)

    def _messages(
        self, data: bytes, wanted: Collection[Source] | None, in_chunk: bool = False
    ) -> Iterator[Message]:
        """`wanted` is None on the scan, which also learns the topics."""
        end = 0
        try:
            for opcode, offset, size in _records(io.BytesIO(data), 0, len(data)):
                if opcode == Opcode.CHUNK and not in_chunk:
                    records = self._unpack_chunk(data, offset, offset + size)
                    yield from self._messages(records, wanted, in_chunk=True)
                elif RECORD.unpack_from(data, end)[1] > size:
                    break
                elif opcode == Opcode.MESSAGE:
                    channel, _, log_ns, _ = MESSAGE.unpack_from(data, offset)
                    source = self._sources.get(channel)
                    if source is None:
                        self.faults.add(DAMAGED)
                    elif wanted is None or source in wanted:
                        yield Message(log_ns, source, data[offset + MESSAGE.size : offset + size])
                elif wanted is None:
                    self._declare(opcode, data[offset : offset + size])
                end = offset + size
        except _GARBLED:
            pass
        if end < len(data) and CUT_SHORT not in self.faults:
            self.faults.add(DAMAGED)

    def _unpack_chunk(self, data: bytes, start: int, end: int) -> bytes:
        _, _, size, crc, name_size = CHUNK.unpack_from(data, start)
        name_end = start + CHUNK.size + name_size
        compression = data[start + CHUNK.size : name_end].decode()
        records = decompress(data[name_end + 8 : end], compression, size)
        if len(records) == size and crc and crc != zlib.crc32(records):
            self.faults.add(DAMAGED)
            return b""
        if len(records) != size and CUT_SHORT not in self.faults:
            self.faults.add(DAMAGED)
        return records

    def _declare(self, opcode: int, body: bytes) -> None:
        if opcode == Opcode.SCHEMA:
            schema = _parse(Schema, body)
            self._types[schema.id] = schema.name
        elif opcode == Opcode.CHANNEL:
            channel = _parse(Channel, body)
            type_name = self._types.get(channel.schema_id, "")
            ros1 = channel.message_encoding == "ros1"
            self._sources[channel.id] = Source(channel.topic, type_name, ros1)


def _records(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each record's opcode, and the offset and size of as much of its body as there is."""
    while start + RECORD.size <= end:
        file.seek(start)
        opcode, size = RECORD.unpack(file.read(RECORD.size))
        if opcode == 0:  # A power cut can leave a file that ends in zeros.
            return
        start += RECORD.size
        yield opcode, start, min(size, end - start)
        start += size


def _parse(record: Any, body: bytes) -> Any:
    return record.read(ReadDataStream(io.BytesIO(body)))
