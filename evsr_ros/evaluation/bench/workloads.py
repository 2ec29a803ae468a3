"""What the suites run on: a generated scene, the start of a recording, or traffic at a set rate."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.evaluation.clips import Clip, against_truth, hold_back, subdivide
from evsr_ros.evaluation.evaluate import Truth
from evsr_ros.evaluation.footage import FIRST_STAMP_NS, Footage, Item, Selection, to_keyframe
from evsr_ros.events.encoder import Encoder
from evsr_ros.events.types import Events, Packet
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Keyframe
from evsr_ros.pipeline.settings import Settings
from evsr_ros.training.showcase import Showcase, record

HEIGHT, WIDTH = 180, 320
PERIOD_NS = 40_000_000
SCORED_INTERVALS = 6
ENCODING = "libcaer_cmp"
"""What a DAVIS sends, whose events share the frames' clock."""

_PACKET_NS = 2_000_000
_MOST_PACKET_BYTES = 200_000_000


@dataclass(frozen=True)
class Workload:
    """Input to time, and a test with true frames to score."""

    footage: Footage
    make_clip: Callable[[], Clip]

    @cached_property
    def clip(self) -> Clip:
        return self.make_clip()


def generated(settings: Settings, intervals: int, seed: int = 0) -> Workload:
    """The generated scene at 320x180 and 25 Hz. Its truth is drawn at the output's size."""
    duration_s = intervals * PERIOD_NS / 1e9
    items = list(packed(record(WIDTH, HEIGHT, duration_s=duration_s, seed=seed)))

    def make_clip() -> Clip:
        ends = [index for index, item in enumerate(items) if isinstance(item, Keyframe)]
        start = held("generated scene", items[: ends[: SCORED_INTERVALS + 1][-1] + 1])
        height, width = settings.output_size(HEIGHT, WIDTH)
        scene = Showcase(width, height, seed)
        stamps_ns = subdivide(start.stamps_ns, settings.factor)

        @cache
        def picture(stamp_ns: int) -> np.ndarray:
            return to_uint8(scene.image((stamp_ns - FIRST_STAMP_NS) / 1e9))

        def frames() -> Iterator[Keyframe]:
            return (to_keyframe(stamp_ns, picture(stamp_ns)) for stamp_ns in stamps_ns)

        truth = Footage("truth", stamps_ns, (height, width, 3), None, frames, frames)
        return against_truth(start, truth)

    return Workload(held("generated scene", items), make_clip)


def recorded(
    opener: Callable[[int], Footage], settings: Settings, intervals: int, truth: Truth | None
) -> Workload:
    """`opener` gives a recording's first frames. With no truth, frames are held back to score."""

    def make_clip() -> Clip:
        if truth:
            return truth.clip(opener(SCORED_INTERVALS + 1))
        return hold_back(opener(intervals * settings.factor + 1), settings.factor, settings.scale)

    return Workload(opener(intervals + 1), make_clip)


def held(name: str, items: list[Item]) -> Footage:
    """Footage that lies in memory, from a camera whose events are on the frames' grid."""
    keyframes = [item for item in items if isinstance(item, Keyframe)]
    shape = keyframes[0].image.shape
    stamps_ns = [keyframe.stamp_ns for keyframe in keyframes]
    return Footage(name, stamps_ns, shape, shape[:2], keyframes.__iter__, items.__iter__)


def packed(items: Iterable[Keyframe | Events], encoding: str = ENCODING) -> Iterator[Item]:
    """Events as a driver sends them."""
    encoder = Encoder(encoding)
    for item in items:
        if isinstance(item, Keyframe):
            yield item
        elif len(item):
            yield encoder.encode(item, int(item.t_ns[-1]))


def traffic(size: tuple[int, int], events_per_s: float, intervals: int) -> list[Keyframe | Events]:
    """The generated scene at (height, width), with exactly this many events.

    They fall where the keyframes differ, with the sign of the difference, as a sensor's would.
    """
    height, width = size
    scene, random = Showcase(width, height), np.random.default_rng(0)
    keyframes = [
        Keyframe(FIRST_STAMP_NS + number * PERIOD_NS, scene.image(number * PERIOD_NS / 1e9))
        for number in range(intervals + 1)
    ]
    items: list[Keyframe | Events] = [keyframes[0]]
    count = round(events_per_s * PERIOD_NS / 1e9)
    for before, after in pairwise(keyframes):
        change = np.log((after.image[..., 1] + 0.02) / (before.image[..., 1] + 0.02)).ravel()
        weights = np.abs(change, dtype=np.float64) + 1e-3
        pixels = np.repeat(
            np.arange(len(change)), random.multinomial(count, weights / weights.sum())
        )
        since_us = random.integers(1, PERIOD_NS // 1000, count, np.uint16, endpoint=True)
        order = np.argsort(since_us, kind="stable")
        pixels, t_ns = pixels[order], before.stamp_ns + since_us[order].astype(np.int64) * 1000
        y, x = (column.astype(np.uint16) for column in np.divmod(pixels, width))
        events = Events(width, height, t_ns, x, y, (change[pixels] > 0).astype(np.uint8))
        cuts = t_ns.searchsorted(range(before.stamp_ns, after.stamp_ns + 1, _PACKET_NS), "right")
        items += [*(events[start:stop] for start, stop in pairwise(cuts)), after]
    return items


def first_packets(path: Path, selection: Selection) -> list[Packet]:
    """A recording's packets, as far as they are worth holding in memory."""
    packets, size = [], 0
    with selection.open(path) as recording:
        for item in recording:
            if isinstance(item, Packet):
                packets.append(item)
                if (size := size + len(item.data)) > _MOST_PACKET_BYTES:
                    break
    if not packets:
        raise InputError(f"{path} has no events")
    return packets


def packets_of(items: Iterable[object]) -> list[Packet]:
    return [item for item in items if isinstance(item, Packet)]
