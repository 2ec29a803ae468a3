"""Writes an indexed, uncompressed MCAP file.

The `mcap` and `rosbags` writers copy each message several times on its way into a chunk, and keep
the index in memory. Here pixels go straight to the file, and the index waits in a second one.
"""

from __future__ import annotations

import shutil
from collections import Counter, defaultdict
from typing import BinaryIO

from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

from evsr_ros.recordings.mcap_storage import CHUNK, MAGIC, MESSAGE, RECORD
from evsr_ros.recordings.storage import BLOCK_BYTES

_CHUNK_HEADER_BYTES = RECORD.size + CHUNK.size + 8


class McapWriter:
    """Log times must not fall. `scratch` is an empty file, open for writing and reading."""

    def __init__(self, file: BinaryIO, scratch: BinaryIO) -> None:
        self._file, self._chunk_indexes = file, scratch
        self._schemas: list[records.Schema] = []
        self._channels: list[records.Channel] = []
        self.counts: Counter[int] = Counter()
        self.first_ns = self.last_ns = 0
        self._chunk_count = self._chunk_offset = self._chunk_size = self._chunk_first_ns = 0
        self._index: dict[int, list[tuple[int, int]]] = defaultdict(list)
        file.write(MAGIC + _bytes(records.Header(profile="ros2", library="evsr_ros")))

    def add_channel(self, topic: str, type_name: str, definition: str) -> int:
        self._close_chunk()
        schema = next((each for each in self._schemas if each.name == type_name), None)
        if schema is None:
            key = len(self._schemas) + 1
            schema = records.Schema(key, definition.encode(), "ros2msg", type_name)
            self._schemas.append(schema)
        key = len(self._channels) + 1
        channel = records.Channel(key, topic, "cdr", {"offered_qos_profiles": ""}, schema.id)
        self._channels.append(channel)
        self._file.write(_bytes(schema, channel))
        return key

    def write(self, channel: int, log_ns: int, *parts: bytes | memoryview) -> None:
        if not self._index:
            self._chunk_offset, self._chunk_first_ns = self._file.tell(), log_ns
            self._file.write(self._chunk_header(2**62))  # To a reader: runs to the end of the file.
        size = MESSAGE.size + sum(map(len, parts))
        head = RECORD.pack(Opcode.MESSAGE, size) + MESSAGE.pack(channel, 0, log_ns, log_ns)
        self._file.writelines((head, *parts))
        self._index[channel].append((log_ns, self._chunk_size))
        self._chunk_size += RECORD.size + size
        self.first_ns, self.last_ns = self.first_ns if self.counts else log_ns, log_ns
        self.counts[channel] += 1
        if self._chunk_size >= BLOCK_BYTES:
            self._close_chunk()

    def finish(self) -> None:
        self._close_chunk()
        file = self._file
        file.write(_bytes(records.DataEnd(0)))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self.counts,
            chunk_count=self._chunk_count,
            message_count=self.counts.total(),
            message_end_time=self.last_ns,
            message_start_time=self.first_ns,
            metadata_count=0,
            schema_count=len(self._schemas),
        )
        summary_start, offsets = file.tell(), []
        for opcode, group in (
            (Opcode.SCHEMA, _bytes(*self._schemas)),
            (Opcode.CHANNEL, _bytes(*self._channels)),
            (Opcode.STATISTICS, _bytes(statistics)),
        ):
            offsets.append(records.SummaryOffset(opcode, file.tell(), len(group)))
            file.write(group)
        indexes = self._chunk_indexes
        offsets.append(records.SummaryOffset(Opcode.CHUNK_INDEX, file.tell(), indexes.tell()))
        indexes.seek(0)
        shutil.copyfileobj(indexes, file)
        file.write(_bytes(*offsets, records.Footer(summary_start, file.tell(), 0)) + MAGIC)

    def _chunk_header(self, size: int) -> bytes:
        record = RECORD.pack(Opcode.CHUNK, _CHUNK_HEADER_BYTES - RECORD.size + size)
        chunk = CHUNK.pack(self._chunk_first_ns, self.last_ns, size, 0, 0)
        return record + chunk + size.to_bytes(8, "little")

    def _close_chunk(self) -> None:
        if not self._index:
            return
        file, size, end = self._file, self._chunk_size, self._file.tell()
        file.seek(self._chunk_offset)
        file.write(self._chunk_header(size))
        file.seek(end)
        offsets = {}
        for channel, entries in self._index.items():
            offsets[channel] = file.tell()
            file.write(_bytes(records.MessageIndex(channel, entries)))
        index = records.ChunkIndex(
            chunk_length=end - self._chunk_offset,
            chunk_start_offset=self._chunk_offset,
            compression="",
            compressed_size=size,
            message_end_time=self.last_ns,
            message_index_length=file.tell() - end,
            message_index_offsets=offsets,
            message_start_time=self._chunk_first_ns,
            uncompressed_size=size,
        )
        self._chunk_indexes.write(_bytes(index))
        self._chunk_count, self._chunk_size = self._chunk_count + 1, 0
        self._index.clear()


def _bytes(*parts: records.McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in parts:
        record.write(builder)
    return builder.end()
