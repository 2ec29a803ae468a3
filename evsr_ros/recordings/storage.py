"""What every kind of bag file comes down to: topics, and blocks of messages read one at a time.

The bag libraries refuse a file that a crash left without its index, and stop at the first damaged
chunk. Reading block by block serves whole and damaged files alike.
"""

from __future__ import annotations

import bz2
import heapq
import io
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame
import zstandard

BLOCK_BYTES = 2**20
"""The size of a block, where the file does not set it."""
MAX_BLOCK_BYTES = 2**30

CUT_SHORT = "cut short, as by a crash: the messages before the cut are used"
DAMAGED = "damaged in places: the messages there are skipped"

_MAX_HELD_BYTES = 2**29
_DECOMPRESSORS: dict[str, Callable[[io.BytesIO], Any]] = {
    "bz2": bz2.open,
    "lz4": lz4.frame.open,
    "zstd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
}


class Source(NamedTuple):
    """A topic as one file declares it."""

    topic: str
    type_name: str
    ros1: bool = False


class Message(NamedTuple):
    log_ns: int
    source: Source
    data: bytes


class Block(NamedTuple):
    start_ns: int
    """No message in the block was logged before this."""
    read: Callable[[Collection[Source]], Iterable[Message]]


@dataclass
class Storage:
    """One file. Subclasses fill it in when they are made."""

    path: Path
    counts: Counter[Source] = field(default_factory=Counter)
    blocks: list[Block] = field(default_factory=list)
    faults: set[str] = field(default_factory=set)
    """Grows as the blocks are read."""

    def read_span(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(min(size, MAX_BLOCK_BYTES, self.path.stat().st_size))


def decompress(data: bytes, compression: str, size: int = MAX_BLOCK_BYTES) -> bytes:
    """As much as can be had of `size` bytes: less if the data is cut short or damaged."""
    if compression in ("", "none"):
        return data
    result = io.BytesIO()
    # Each library has its own errors; KeyError is a compression that none of them has.
    with suppress(KeyError, OSError, EOFError, RuntimeError, zstandard.ZstdError):
        stream = _DECOMPRESSORS[compression](io.BytesIO(data))
        while result.tell() < min(size, MAX_BLOCK_BYTES) and (piece := stream.read1(2**16)):
            result.write(piece)
    return result.getvalue()


def in_logged_order(blocks: Iterable[Block], wanted: Collection[Source]) -> Iterator[Message]:
    """Merge the blocks' messages, reading each block only when its time has come."""
    held: list[tuple[int, int, Message]] = []
    held_bytes = position = 0
    for block in sorted(blocks, key=attrgetter("start_ns")):
        # Wild log times can make every block overlap every other: then order gives way to memory.
        while held and (held[0][0] <= block.start_ns or held_bytes > _MAX_HELD_BYTES):
            message = heapq.heappop(held)[2]
            held_bytes -= len(message.data)
            yield message
        for message in block.read(wanted):
            heapq.heappush(held, (message.log_ns, position, message))
            held_bytes += len(message.data)
            position += 1
    while held:
        yield heapq.heappop(held)[2]
