"""A model's frames per second, with nothing around it: `python -m evsr_ros.evaluation.throughput`.

It runs on a bare GPU machine, with no ROS and none of the recording libraries.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from itertools import cycle, islice

import numpy as np

from evsr_ros import __version__
from evsr_ros.errors import EvsrError
from evsr_ros.events.buffer import joined
from evsr_ros.events.types import Events, PixelEvents
from evsr_ros.frames.types import Keyframe
from evsr_ros.models.interface import Mode, Model, Rendered, Stream
from evsr_ros.models.load import load_model
from evsr_ros.training.showcase import record

INPUT_SIZE, OUTPUT_SIZE, FACTOR = (180, 320), (720, 1280), 8

_PERIOD_NS = 40_000_000
_WARM_UP_INTERVALS = 3


@dataclass(frozen=True)
class Interval:
    """The events since a keyframe, timed from it, and the keyframe that follows."""

    steps: list[PixelEvents]
    """One batch for each output frame."""
    image: np.ndarray


@dataclass(frozen=True)
class Throughput:
    """Wall-clock figures, with the events' and the keyframes' work included."""

    model: str
    device: str
    mode: Mode
    frames_per_s: float
    ms_per_frame: float
    events_per_s: float
    """The event rate of the scene."""
    frames: int
    version: str = __version__


def make_intervals(size: tuple[int, int] = INPUT_SIZE, count: int = 4) -> list[Interval]:
    """A generated scene played forwards and then backwards, so that it loops without a cut."""
    height, width = size
    items = list(record(width, height, duration_s=count * _PERIOD_NS / 1e9, start_ns=0))
    images = [item.image for item in items if isinstance(item, Keyframe)]
    seen = joined([item for item in items if isinstance(item, Events)])
    pixel, sign = seen.y.astype(np.int32) * width + seen.x, seen.on.astype(np.float32) * 2 - 1
    backwards = PixelEvents(2 * count * _PERIOD_NS - seen.t_ns, pixel, -sign)[::-1]
    events = PixelEvents.joined([PixelEvents(seen.t_ns, pixel, sign), backwards])
    intervals = []
    for index, image in enumerate(images[1:] + images[-2::-1]):
        since = replace(events, t_ns=events.t_ns - index * _PERIOD_NS)
        ends = np.searchsorted(since.t_ns, np.linspace(0, _PERIOD_NS, FACTOR + 1), "right")
        intervals.append(Interval([since[ends[i] : ends[i + 1]] for i in range(FACTOR)], image))
    return intervals


def measure(
    model: Model,
    mode: Mode,
    intervals: list[Interval],
    size: tuple[int, int] = OUTPUT_SIZE,
    seconds: float = 1.0,
) -> Throughput:
    """Render to host memory for about `seconds`, after a warm-up."""
    first = intervals[-1].image
    height, width, channels = first.shape
    stream = model.open(mode, (height, width, channels), size)
    stream.add_keyframe(Keyframe(0, first))
    played = _play(stream, mode, intervals)
    for _ in islice(played, _WARM_UP_INTERVALS):
        pass
    began_s, frames = time.perf_counter(), 0
    for count in played:
        frames += count
        if (elapsed_s := time.perf_counter() - began_s) >= seconds:
            break
    events = sum(len(step) for interval in intervals for step in interval.steps)
    return Throughput(
        model.name,
        model.device,
        mode,
        frames_per_s=frames / elapsed_s,
        ms_per_frame=1e3 * elapsed_s / frames,
        events_per_s=events / (len(intervals) * _PERIOD_NS / 1e9),
        frames=frames,
    )


def _play(stream: Stream, mode: Mode, intervals: list[Interval]) -> Iterator[int]:
    """Call the stream in the order that the pipeline does. Yields each interval's frame count."""
    started: deque[Future[Rendered]] = deque()
    for index, interval in enumerate(cycle(intervals)):
        start_ns = index * _PERIOD_NS
        stamps_ns = [start_ns + (step + 1) * _PERIOD_NS // FACTOR for step in range(FACTOR)]
        for stamp_ns, events in zip(stamps_ns, interval.steps, strict=True):
            stream.add_events(replace(events, t_ns=events.t_ns + start_ns))
            if stamp_ns == stamps_ns[-1]:
                stream.add_keyframe(Keyframe(stamp_ns, interval.image))
            if mode == "predict":
                started.append(stream.start(stamp_ns))
        if mode == "interpolate":
            started.extend(map(stream.start, stamps_ns))
        while len(started) > FACTOR // 2:
            started.popleft().result()
        yield len(stamps_ns)


def main(arguments: list[str] | None = None) -> None:
    """Measure each named model in each mode that it serves."""
    parser = argparse.ArgumentParser(
        "python -m evsr_ros.evaluation.throughput",
        description="Frames per second from 320x180 to 1280x720 at factor 8, to host memory.",
    )
    parser.add_argument("models", nargs="*", default=["fast"], metavar="MODEL")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N")
    parser.add_argument("--threads", type=int, default=0, help="0 takes every core")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each model and mode")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    options = parser.parse_args(arguments)
    try:
        models = [load_model(name, options.device, options.threads) for name in options.models]
        intervals = make_intervals()
        for model in models:
            for mode in model.modes:
                result = measure(model, mode, intervals, seconds=options.seconds)
                print(json.dumps(asdict(result)) if options.json else _line(result), flush=True)
    except EvsrError as error:
        sys.exit(f"throughput: {error}")


def _line(result: Throughput) -> str:
    return (
        f"{result.model:10} {result.device:7} {result.mode:12}{result.frames_per_s:8.1f} frames/s"
        f"{result.ms_per_frame:9.2f} ms/frame  at {result.events_per_s / 1e6:.1f} M events/s"
    )


if __name__ == "__main__":
    main()
