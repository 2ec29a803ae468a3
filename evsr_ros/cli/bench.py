"""`evsr bench`: time, quality and memory, beside the peers and against the targets."""

from __future__ import annotations

import json
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from evsr_ros import __version__
from evsr_ros.cli.console import progress
from evsr_ros.cli.eval import TruthFirst, TruthPath
from evsr_ros.cli.options import EventTopic, ImageTopic, Json, with_settings
from evsr_ros.errors import SettingsError
from evsr_ros.pipeline.settings import Settings


class Suite(str, Enum):
    peers = "peers"
    pictures = "pictures"
    events = "events"
    grid = "grid"
    live = "live"
    soak = "soak"


_TAKE_INPUT = (Suite.peers, Suite.pictures, Suite.events)


@with_settings("factor", "device", "threads", "clock", "calibration", "image_bits")
def bench(
    settings: Settings,
    source: Annotated[
        Path | None,
        typer.Argument(metavar="[INPUT]", help="A recording.", show_default="a generated scene"),
    ] = None,
    suite: Annotated[
        list[Suite] | None, typer.Option(help="Repeat it to run several.", show_default="peers")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A model or a checkpoint. Repeat it for several.", show_default="fast"),
    ] = None,
    scale: Annotated[
        float | None,
        typer.Option(help="The output's size over the input's.", show_default="4; in grid, 2"),
    ] = None,
    intervals: Annotated[
        int, typer.Option(min=1, max=1000, help="Keyframe intervals to time against the peers.")
    ] = 25,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Timed runs of each thing.")] = 3,
    scratch: Annotated[Path, typer.Option(help="A RAM disk for the frames.")] = Path("/dev/shm"),
    minutes: Annotated[float, typer.Option(min=0.1, max=1e4, help="The soak's length.")] = 20,
    truth: TruthPath = None,
    truth_first: TruthFirst = 0,
    image_topic: ImageTopic = None,
    event_topic: EventTopic = None,
    as_json: Json = False,
) -> None:
    """Measure time, quality and memory beside ffmpeg and DIS flow, and against the targets."""
    from evsr_ros.evaluation.bench.suites import Bench
    from evsr_ros.evaluation.footage import Selection

    suites = list(dict.fromkeys(suite or [Suite.peers]))
    if source and (others := [each.value for each in suites if each not in _TAKE_INPUT]):
        raise SettingsError(f"the suite {others[0]} makes its own input: leave out INPUT")
    if (truth and not source) or (truth_first and not truth):
        raise SettingsError("--truth needs an INPUT, and --truth-first needs --truth")
    if settings.factor < 2:
        raise SettingsError("factor 1 leaves no frames between keyframes to measure")
    runner = Bench(
        settings.changed(mode="interpolate", rate=0, scale=4 if scale is None else scale),
        settings.scale if scale is None else scale,
        list(dict.fromkeys(model or [settings.model])),
        source,
        Selection(image_topic, event_topic, settings.image_bits),
        truth,
        truth_first,
        intervals,
        rounds,
        scratch,
        minutes,
    )
    results = {}
    for each in suites:
        with progress(f"Running {each.value}", None):
            sections = getattr(runner, each.value)()
        results[each.value] = [section.to_json() for section in sections]
        if not as_json:
            Console().print(*sections)
    if as_json:
        print(json.dumps({"version": __version__, "suites": results}, indent=2))
