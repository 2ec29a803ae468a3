"""Turns footage into a test: the input that a method gets, and the frames it has to match."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evsr_ros.errors import InputError
from evsr_ros.evaluation.footage import Footage, Item, to_keyframe
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Keyframe

_SAME_MOMENT_NS = 50_000
"""A true frame this near a keyframe is taken to show it."""
_ASPECT_TOLERANCE = 0.02


class TooShortError(InputError):
    """The footage does not fill one keyframe interval."""


@dataclass(frozen=True)
class Moment:
    """An instant with a true frame, and its place between the keyframes."""

    stamp_ns: int
    interval: int
    """The number of the keyframe at or before it."""
    phase: float
    """0 on a keyframe, approaching 1 just before the next."""
    in_average: bool
    """The papers' "Average" takes every frame but the keyframe that ends the clip."""
    in_center: bool
    """The papers' "Center" takes each interval's first keyframe and its middle frame."""

    @property
    def is_keyframe(self) -> bool:
        return self.phase == 0


@dataclass(frozen=True)
class Clip:
    """One test. `inputs` and `truths` each start a fresh pass over the footage."""

    name: str
    moments: Sequence[Moment]
    inputs: Callable[[], Iterator[Item]]
    truths: Callable[[], Iterator[NDArray[np.uint8]]]
    """One picture for each moment."""
    input_size: tuple[int, int]
    """(height, width), as are the other sizes."""
    output_size: tuple[int, int]
    event_size: tuple[int, int] | None
    is_shrunk: bool = False
    """Whether the keyframes were shrunk while the events are still at their recorded size."""
    problems: tuple[str, ...] = ()


def hold_back(footage: Footage, factor: int, scale: float) -> Clip:
    """Keep every `factor`th frame, shrunk by `scale`; all the frames are the truth.

    Plain footage gets events simulated from all of its shrunk frames.
    """
    intervals = (len(footage.stamps_ns) - 1) // factor
    if intervals < 1:
        count = len(footage.stamps_ns)
        raise TooShortError(
            f"{footage.name} has {count} frames; factor {factor} needs {factor + 1}"
        )
    stamps_ns = footage.stamps_ns[: intervals * factor + 1]
    keyframes_ns = set(stamps_ns[::factor])
    height, width = footage.shape[:2]
    size = max(round(height / scale), 1), max(round(width / scale), 1)

    def recorded() -> Iterator[Item]:
        for item in footage.items():
            if not isinstance(item, Keyframe):
                yield item
            elif item.stamp_ns in keyframes_ns:
                yield shrink(item, size)

    def simulated() -> Iterator[Item]:
        from evsr_ros.training.simulator import film

        frames = islice(footage.frames(), len(stamps_ns))
        return film((shrink(frame, size) for frame in frames), factor)

    return Clip(
        footage.name,
        _moments(stamps_ns, stamps_ns[::factor]),
        simulated if footage.is_plain else recorded,
        lambda: _pictures(footage, 0, len(stamps_ns)),
        input_size=size,
        output_size=(height, width),
        event_size=size if footage.is_plain else footage.event_size,
        is_shrunk=not footage.is_plain and size != (height, width),
        problems=footage.problems,
    )


def against_truth(recording: Footage, truth: Footage, offset_ns: int = 0) -> Clip:
    """Every frame of `recording` is a keyframe; `offset_ns` is added to the stamps of `truth`."""
    keyframes_ns = recording.stamps_ns
    if len(keyframes_ns) < 2:
        raise TooShortError(f"{recording.name} has one frame; at least two are needed")
    (height, width), (true_height, true_width) = recording.shape[:2], truth.shape[:2]
    stretch = true_width / width / (true_height / height)
    if true_width < width or true_height < height or abs(stretch - 1) > _ASPECT_TOLERANCE:
        raise InputError(
            f"the ground truth's {true_width}x{true_height} frames are not the same size as, or "
            f"an enlargement of, the recording's {width}x{height}"
        )
    stamps_ns = [_snapped(stamp_ns + offset_ns, keyframes_ns) for stamp_ns in truth.stamps_ns]
    first, stop = (bisect_left(stamps_ns, t) for t in (keyframes_ns[0], keyframes_ns[-1] + 1))
    if first == stop:
        apart_ms = (keyframes_ns[0] - stamps_ns[0]) / 1e6
        raise InputError(
            f"no true frame lies between the keyframes, which begin {apart_ms:.1f} ms after the "
            "ground truth; see --truth-offset-ms"
        )
    return Clip(
        recording.name,
        _moments(stamps_ns[first:stop], keyframes_ns),
        recording.items,
        lambda: _pictures(truth, first, stop),
        input_size=(height, width),
        output_size=(true_height, true_width),
        event_size=recording.event_size,
        problems=tuple(dict.fromkeys(recording.problems + truth.problems)),
    )


def without_events(clip: Clip) -> Clip:
    """The same test with the events withheld."""
    return replace(
        clip,
        inputs=lambda: (item for item in clip.inputs() if isinstance(item, Keyframe)),
        event_size=None,
    )


def subdivide(keyframes_ns: Sequence[int], factor: int) -> list[int]:
    """`factor` evenly spaced stamps in each interval, and the last keyframe's."""
    inner = [a + i * (b - a) // factor for a, b in pairwise(keyframes_ns) for i in range(factor)]
    return [*inner, keyframes_ns[-1]]


def shrink(frame: Keyframe, size: tuple[int, int]) -> Keyframe:
    """Shrink to (height, width) with an antialiased bicubic filter, as the papers do."""
    if frame.image.shape[:2] == size:
        return frame
    image = to_uint8(frame.image)
    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
    small = picture.resize(size[::-1], Image.Resampling.BICUBIC)
    return to_keyframe(frame.stamp_ns, np.atleast_3d(np.asarray(small)))


def _pictures(footage: Footage, first: int, stop: int) -> Iterator[NDArray[np.uint8]]:
    return (to_uint8(frame.image) for frame in islice(footage.frames(), first, stop))


def _snapped(stamp_ns: int, keyframes_ns: Sequence[int]) -> int:
    index = bisect_left(keyframes_ns, stamp_ns - _SAME_MOMENT_NS)
    near = index < len(keyframes_ns) and keyframes_ns[index] <= stamp_ns + _SAME_MOMENT_NS
    return keyframes_ns[index] if near else stamp_ns


def _moments(stamps_ns: Sequence[int], keyframes_ns: Sequence[int]) -> list[Moment]:
    moments = []
    for interval, (start_ns, end_ns) in enumerate(pairwise(keyframes_ns)):
        inside = stamps_ns[bisect_left(stamps_ns, start_ns) : bisect_left(stamps_ns, end_ns)]
        for index, stamp_ns in enumerate(inside):
            phase = (stamp_ns - start_ns) / (end_ns - start_ns)
            in_center = phase == 0 or index == len(inside) // 2
            moments.append(Moment(stamp_ns, interval, phase, True, in_center))
    if stamps_ns[-1] == keyframes_ns[-1]:
        moments.append(Moment(stamps_ns[-1], len(keyframes_ns) - 1, 0.0, False, False))
    return moments
