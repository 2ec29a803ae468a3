"""`evsr process`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import typer

from evsr_ros.cli.console import progress, say
from evsr_ros.cli.options import EventTopic, ImageTopic, Input, Overwrite, with_settings
from evsr_ros.errors import OutputError
from evsr_ros.pipeline.settings import LIVE_SETTINGS, Settings


@with_settings(*(name for name in Settings.model_fields if name not in LIVE_SETTINGS))
def process(
    source: Input,
    output: Annotated[
        Path, typer.Argument(help="A name with no suffix for a ROS 2 bag, or a .mp4 or .png file.")
    ],
    settings: Settings,
    flow: Annotated[bool, typer.Option("--flow", help="Add /evsr/flow to the bag.")] = False,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Add /evsr/confidence to the bag.")
    ] = False,
    fps: Annotated[float, typer.Option(help="The rate at which an .mp4 plays.")] = 30,
    image_topic: ImageTopic = None,
    event_topic: EventTopic = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the pipeline on a recording, with no ROS and without dropping a frame."""
    from evsr_ros.recordings.reader import open_recording
    from evsr_ros.recordings.writer import is_bag_name, open_writer

    if (flow or confidence) and not is_bag_name(output):
        raise OutputError("--flow and --confidence need a bag: give an OUTPUT with no suffix")
    with open_recording(source, image_topic, event_topic, bits=settings.image_bits) as recording:
        recording.require_frames()
        with open_writer(output, overwrite=overwrite, source=source, fps=fps) as writer:
            # Importing torch takes a second, which a mistyped path should not wait for.
            from evsr_ros.pipeline.core import Pipeline
            from evsr_ros.pipeline.replay import replay

            pipeline = Pipeline(settings)
            pipeline.with_flow, pipeline.with_confidence = flow, confidence
            if recording.event_topic is None:
                pipeline.expect_no_events()
            began_s = time.monotonic()
            with progress("Processing", recording.item_count or None) as advance:
                replay(pipeline, recording, writer.write, advance)
        status, took_s = pipeline.status(), time.monotonic() - began_s
        for problem in (*recording.problems, *status.problems):
            say(f"warning: {problem}")
    degraded = (
        f" ({status.frames_degraded:,} of lowered confidence)" if status.frames_degraded else ""
    )
    say(
        f"{output}: {status.frames:,} frames{degraded} from {status.keyframes:,} images and "
        f"{status.events:,} events, in {took_s:.1f} s"
    )
