"""`evsr simulate`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from evsr_ros.cli.console import progress, say
from evsr_ros.cli.options import Overwrite
from evsr_ros.errors import InputError

_PACKET_EVENTS = 100_000


def _sensor(text: str, lowest: float, highest: float) -> Any:
    return typer.Option(help=text, min=lowest, max=highest, rich_help_panel="Sensor")


def simulate(
    video: Annotated[Path, typer.Argument(help="A video, or a folder of numbered frames.")],
    output: Annotated[Path, typer.Argument(help="The ROS 2 bag to write.")],
    factor: Annotated[int, typer.Option(min=1, help="Keep every Nth frame as an image.")] = 8,
    scale: Annotated[float, typer.Option(min=1, max=12, help="Shrink the frames by this.")] = 1,
    rate: Annotated[
        float | None,
        typer.Option(min=1, max=100_000, help="The footage's frames per second, if not as stated."),
    ] = None,
    encoding: Literal["libcaer", "libcaer_cmp", "mono", "evt3"] = "libcaer",
    threshold: Annotated[float, _sensor("Change of log brightness per event.", 0.02, 2)] = 0.22,
    mismatch: Annotated[float, _sensor("The thresholds' spread, as a share.", 0, 0.5)] = 0.1,
    refractory_us: Annotated[float, _sensor("Blind time after an event.", 0, 1e5)] = 100,
    lag_us: Annotated[float, _sensor("A white pixel's time constant.", 0, 1e5)] = 300,
    leak_hz: Annotated[float, _sensor("ON events of a still pixel.", 0, 100)] = 0.1,
    shot_hz: Annotated[float, _sensor("Random events of a pixel.", 0, 100)] = 0.3,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For the sensor's noise.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Turn fast footage into the bag that a camera with frames and events would have recorded."""
    from evsr_ros.evaluation.clips import shrink
    from evsr_ros.evaluation.footage import even_stamps, from_sequence
    from evsr_ros.events.encoder import Encoder
    from evsr_ros.frames.types import Keyframe
    from evsr_ros.recordings.sequences import find_sequences
    from evsr_ros.recordings.writer import open_camera_bag
    from evsr_ros.training.simulator import SensorModel, film

    flaws = mismatch, refractory_us * 1e-6, lag_us * 1e-6, leak_hz, shot_hz
    sequence, *others = find_sequences(video)
    if others:
        raise InputError(
            f"{video} holds {1 + len(others)} clips: name one, such as {sequence.path}"
        )
    if not (rate := rate or sequence.rate_hz):
        raise InputError(f"{video} states no frame rate: give --rate")
    footage = from_sequence(sequence, even_stamps(rate))
    if len(footage.stamps_ns) <= factor:
        count = len(footage.stamps_ns)
        raise InputError(f"{video} has {count} frames; factor {factor} needs {factor + 1}")
    height, width = (max(round(side / scale), 1) for side in footage.shape[:2])
    encoder, images, events = Encoder(encoding), 0, 0

    with (
        open_camera_bag(output, overwrite=overwrite, source=video) as bag,
        progress("Simulating", len(footage.stamps_ns)) as advance,
    ):

        def frames() -> Iterator[Keyframe]:
            for frame in footage.frames():
                yield Keyframe(frame.stamp_ns, shrink(frame, (height, width)).image, "camera")
                advance()

        for item in film(frames(), factor, SensorModel(threshold, threshold, *flaws), seed):
            if isinstance(item, Keyframe):
                bag.write(item)
                images += 1
                continue
            for start in range(0, len(item), _PACKET_EVENTS):
                batch = item[start : start + _PACKET_EVENTS]
                bag.write(encoder.encode(batch, int(batch.t_ns[-1])))
            events += len(item)
    say(f"{output}: {images} images of {width}x{height} at {rate / factor:g} Hz, {events} events")
