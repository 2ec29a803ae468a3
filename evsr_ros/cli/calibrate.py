"""`evsr calibrate`: find how the event sensor relates to the frame camera."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evsr_ros.cli.console import progress, say
from evsr_ros.cli.options import EventTopic, ImageTopic, Input, Overwrite, with_settings
from evsr_ros.errors import InputError, OutputError
from evsr_ros.pipeline.settings import Settings

if TYPE_CHECKING:
    from evsr_ros.recordings.reader import Item, Recording
    from evsr_ros.rig.calibrate.alignment import Alignment

_GOOD_PX, _GOOD_MS = 0.5, 1.0
_LENS = "camera's ROS calibration file, if its lens distorts."


@with_settings("clock")
def calibrate(
    source: Input,
    output: Annotated[
        Path,
        typer.Argument(
            metavar="OUTPUT", help="The .yaml to write. A .png to check goes beside it."
        ),
    ],
    settings: Settings,
    event_lens: Annotated[Path | None, typer.Option(help=f"The event {_LENS}")] = None,
    frame_lens: Annotated[Path | None, typer.Option(help=f"The frame {_LENS}")] = None,
    max_offset_ms: Annotated[
        int, typer.Option(min=10, max=2000, help="How far the stamps may be off, either way.")
    ] = 200,
    image_topic: ImageTopic = None,
    event_topic: EventTopic = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the homography, time offset and thresholds of a rig from a recording."""
    from evsr_ros.events.decoder import Decoder
    from evsr_ros.recordings.reader import open_recording
    from evsr_ros.recordings.staging import staged, writing
    from evsr_ros.rig.calibrate.overlay import draw_overlay
    from evsr_ros.rig.calibrate.pairs import sample_pairs
    from evsr_ros.rig.calibrate.search import STAGES, find_rig
    from evsr_ros.rig.calibration import load_lens

    if output.suffix.lower() not in (".yaml", ".yml"):
        raise OutputError(f"cannot write {output}: give a name that ends in .yaml")
    overlay, max_offset_ns, decoder = output.with_suffix(".png"), max_offset_ms * 10**6, Decoder()
    if output.resolve() in (path.resolve() for path in (event_lens, frame_lens) if path):
        raise OutputError(f"cannot write {output}: that would replace a lens file")
    lenses = [load_lens(path) if path else None for path in (event_lens, frame_lens)]
    with (
        open_recording(source, image_topic, event_topic) as recording,
        staged(output, lambda: [output, overlay], overwrite, source) as folder,
    ):
        recording.require_frames()
        if recording.event_topic is None:
            raise InputError(f"{source} holds no events")
        pairs = sample_pairs(_read(recording), settings.clock, max_offset_ns, decoder)
        for problem in (*recording.problems, *decoder.counts.problems()):
            say(problem)
        with progress("Aligning", STAGES) as advance:
            fit = find_rig(pairs, max_offset_ns, lenses[0], lenses[1], advance)
        with writing(output):
            fit.rig.save(folder / output.name)
            draw_overlay(pairs, fit.rig, max_offset_ns, folder / overlay.name)
    _report(fit, len(pairs))
    say(f"Wrote {output}. Check {overlay}, then use --calibration {shlex.quote(str(output))}")


def _read(recording: Recording) -> Iterator[Item]:
    with progress("Reading", recording.item_count) as advance:
        for item in recording:
            yield item
            advance()


def _report(fit: Alignment, pairs: int) -> None:
    contrast, error_px, error_ms = fit.rig.contrast, 2 * fit.error_px, 2 * fit.error_ms
    geometry = f"a homography, within {error_px:.2f} px" if error_px else "the same pixels"
    print(f"geometry     {geometry}")
    print(f"time offset  {fit.rig.time_offset_ms:+.2f} ms, within {error_ms:.2f} ms")
    print(f"thresholds   {f'ON {contrast.on}, OFF {contrast.off}' if contrast else 'not found'}")
    print(f"correlation  {fit.correlation:.2f}, over {pairs} pairs of frames")
    if error_px > _GOOD_PX or error_ms > _GOOD_MS:
        say("The fit is loose: record again, with strong contrast all over the view.")
