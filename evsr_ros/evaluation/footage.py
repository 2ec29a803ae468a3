"""What there is to score: frames with stamps and, where they were recorded, events."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError
from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.types import Keyframe
from evsr_ros.recordings.reader import Recording, open_recording
from evsr_ros.recordings.sequences import FrameSequence

Item = Keyframe | Packet | Events

FIRST_STAMP_NS = 10**9
"""Where footage without stamps begins."""


class Selection(NamedTuple):
    """Which of a bag's topics to read. Those not named are found by their type."""

    image: str | None = None
    events: str | None = None
    bits: int = 0
    """How many of a 16-bit image's bits are used; 0 finds that out."""
    ignored: str | None = None

    def open(self, path: Path) -> AbstractContextManager[Recording]:
        return open_recording(path, self.image, self.events, bits=self.bits, ignore=[self.ignored])


BY_TYPE = Selection()


@dataclass(frozen=True)
class Footage:
    """A stream that can be read again and again, so that it is never held in memory."""

    name: str
    stamps_ns: Sequence[int]
    """Of the frames, strictly increasing."""
    shape: tuple[int, ...]
    """(height, width, channels) of the frames."""
    event_size: tuple[int, int] | None
    """(height, width) of the event sensor; None where no events were recorded."""
    frames: Callable[[], Iterator[Keyframe]]
    items: Callable[[], Iterator[Item]]
    """The frames and the events, in recorded order."""
    problems: tuple[str, ...] = ()
    is_plain: bool = False
    """True for a video or numbered frames, whose events have to be simulated."""


def to_keyframe(stamp_ns: int, image: NDArray[np.uint8]) -> Keyframe:
    """An 8-bit (height, width, channels) picture in the form of the pipeline's input."""
    return Keyframe(stamp_ns, np.divide(image, 255, dtype=np.float32))


def from_recording(
    path: Path, name: str, selection: Selection = BY_TYPE, limit: int | None = None
) -> Footage:
    """Read a recording through once, or up to frame `limit`, to learn its stamps and sizes."""

    stamps_ns: list[int] = []
    shapes, event_size = [], None
    with selection.open(path) as recording:
        recording.require_frames()
        for item in _up_to(limit, recording):
            if isinstance(item, Keyframe):
                stamps_ns.append(item.stamp_ns)
                shapes.append(item.image.shape)
            elif event_size is None and item.encoding != "trigger":
                event_size = item.height, item.width
        problems = list(recording.problems)
    usable = _usable(stamps_ns, shapes)
    if not all(usable):
        problems.append(f"{usable.count(False)} frames left out: out of order, or of another size")

    def items() -> Iterator[Item]:
        verdicts = iter(usable)
        with selection.open(path) as recording:
            for item in _up_to(limit, recording):
                if not isinstance(item, Keyframe) or next(verdicts, False):
                    yield item

    def frames() -> Iterator[Keyframe]:
        with selection.open(path) as recording:
            yield from compress(recording.frames(), usable)

    kept_ns = list(compress(stamps_ns, usable))
    return Footage(name, kept_ns, shapes[0], event_size, frames, items, tuple(problems))


def from_sequence(sequence: FrameSequence, stamps_ns: Sequence[int], first: int = 0) -> Footage:
    """Give these stamps to a sequence's frames from number `first` on, as far as both go."""
    if sequence.files:
        count = len(sequence.files[first : first + len(stamps_ns)])
    else:  # A container's own count can be wrong.
        count = sum(1 for _ in sequence.read(first, first + len(stamps_ns)))
    if count == 0:
        raise InputError(f"{sequence.path} has no frame {first}")
    shape = next(sequence.read(first)).shape

    def frames() -> Iterator[Keyframe]:
        for stamp_ns, image in zip(stamps_ns, sequence.read(first, first + count), strict=False):
            if image.shape != shape:
                raise InputError(f"the frames of {sequence.path} differ in size or colour")
            yield to_keyframe(stamp_ns, image)

    return Footage(sequence.name, stamps_ns[:count], shape, None, frames, frames, is_plain=True)


def even_stamps(rate_hz: float, start_ns: int = FIRST_STAMP_NS) -> range:
    """Stamps at this rate, for longer than any footage lasts."""
    return range(start_ns, start_ns + 10**16, round(1e9 / rate_hz))


def _usable(stamps_ns: list[int], shapes: list[tuple[int, ...]]) -> list[bool]:
    """Which frames form one run of the first frame's size, in time order."""
    usable, last_ns = [], -1
    for index, stamp_ns in enumerate(stamps_ns):
        # One stamp far in the future must not make every later frame seem out of order.
        following_ns = stamps_ns[index + 1 : index + 2]
        is_spike = any(last_ns < next_ns < stamp_ns for next_ns in following_ns)
        usable.append(stamp_ns > last_ns and not is_spike and shapes[index] == shapes[0])
        last_ns = stamp_ns if usable[-1] else last_ns
    return usable


def _up_to(limit: int | None, recording: Recording) -> Iterator[Keyframe | Packet]:
    """Packets lag behind frames, so those that come before the next frame are kept too."""
    count = 0
    for item in recording:
        count += isinstance(item, Keyframe)
        if limit is not None and count > limit:
            return
        if isinstance(item, Keyframe | Packet):
            yield item
