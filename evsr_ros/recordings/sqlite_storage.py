"""Reads a ROS 2 bag's SQLite file, as far as its pages can be read."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from evsr_ros.errors import InputError
from evsr_ros.recordings.storage import (
    BLOCK_BYTES,
    CUT_SHORT,
    DAMAGED,
    Block,
    Message,
    Source,
    Storage,
)

MAGIC = b"SQLite format 3\0"
_LAST_ID = 2**40


class SqliteStorage(Storage):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        page_bytes, pages = _pages(self.read_span(0, 32))
        if page_bytes * pages > path.stat().st_size:
            self.faults.add(CUT_SHORT)
        try:
            with closing(self._connect()) as database:
                topics = database.execute("SELECT id, name, type FROM topics").fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise InputError(f"{path.name} is not a readable bag: {error}") from error
        self._sources = {key: Source(str(name), str(kind)) for key, name, kind in topics}
        self.counts.update(dict.fromkeys(self._sources.values(), 0))
        self._survey()

    def _connect(self) -> sqlite3.Connection:
        # `immutable` writes nothing beside the bag, but would miss the rows that a crashed
        # recorder left in its write-ahead log.
        log = self.path.with_name(f"{self.path.name}-wal")
        mode = "mode=ro" if log.is_file() and log.stat().st_size else "immutable=1"
        database = sqlite3.connect(f"{self.path.resolve().as_uri()}?{mode}", uri=True)
        database.execute("PRAGMA writable_schema = ON")  # Or a file cut short is refused whole.
        return database

    def _survey(self) -> None:
        times: list[int] = []
        first = size = 0
        for key, source, log_ns, length in self._rows("length(data)", int, 0, _LAST_ID):
            self.counts[source] += 1
            times.append(log_ns)
            size += length + 100
            if size >= BLOCK_BYTES:
                self.blocks.append(Block(min(times), partial(self._read, first, key)))
                times, first, size = [], key + 1, 0
        if times:
            self.blocks.append(Block(min(times), partial(self._read, first, key)))

    def _read(self, first: int, last: int, wanted: Collection[Source]) -> Iterator[Message]:
        keys = ", ".join(str(key) for key, source in self._sources.items() if source in wanted)
        rows = self._rows("data", bytes, first, last, f"AND +topic_id IN ({keys})")
        return (Message(log_ns, source, data) for _, source, log_ns, data in rows)

    def _rows(
        self, column: str, kind: type, first: int, last: int, condition: str = ""
    ) -> Iterator[tuple[int, Source, int, Any]]:
        query = (
            f"SELECT id, topic_id, timestamp, {column} FROM messages "
            f"WHERE id BETWEEN ? AND ? {condition} ORDER BY id"
        )
        leap = 1
        with closing(self._connect()) as database:
            while first <= last:
                try:
                    for key, topic, log_ns, value in database.execute(query, (first, last)):
                        is_sound = isinstance(log_ns, int) and isinstance(value, kind)
                        if is_sound and topic in self._sources and key >= first:
                            first, leap = key + 1, 1
                            yield key, self._sources[topic], log_ns, value
                        else:
                            self.faults.add(DAMAGED)
                    return
                except (sqlite3.Error, UnicodeDecodeError):
                    self.faults.add(CUT_SHORT if CUT_SHORT in self.faults else DAMAGED)
                    first, leap = first + leap, leap * 2


def bytes_in_whole_pages(header: bytes, file_bytes: int) -> int:
    """SQLite would fill a page that is cut short with zeros, and give them out as data."""
    return file_bytes - file_bytes % max(_pages(header)[0], 1)


def _pages(header: bytes) -> tuple[int, int]:
    """The size of a page, and how many there should be."""
    size, count = (int.from_bytes(field, "big") for field in (header[16:18], header[28:32]))
    return 2**16 if size == 1 else size, count
