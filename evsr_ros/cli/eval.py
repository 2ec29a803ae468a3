"""`evsr eval`: score models and baselines against true frames."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evsr_ros.cli.console import progress, say
from evsr_ros.cli.options import EventTopic, ImageTopic, Json, Overwrite, with_settings
from evsr_ros.errors import InputError, SettingsError
from evsr_ros.pipeline.settings import Settings

if TYPE_CHECKING:
    from evsr_ros.evaluation.datasets import Dataset
    from evsr_ros.evaluation.evaluate import Truth
    from evsr_ros.evaluation.gallery import Gallery
    from evsr_ros.evaluation.protocols import Protocol
    from evsr_ros.evaluation.results import Run

_OUTPUT_FILES = ("scores.json", "frames.csv", "report.html")
_TRUTH = "Separate ground truth"
_MAX_OFFSET_MS = 4e12
"""Enough to move a clock that starts at zero onto the calendar's."""

TruthPath = Annotated[
    Path | None, typer.Option(help="A video, numbered frames or a bag.", rich_help_panel=_TRUTH)
]
TruthFirst = Annotated[
    int,
    typer.Option(min=0, help="Its frame that shows the first keyframe.", rich_help_panel=_TRUTH),
]


@with_settings(
    "mode",
    "device",
    "threads",
    "clock",
    "calibration",
    "image_bits",
    "trigger_channel",
    "trigger_level",
)
def eval(
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A recording, a fast video, or a data set.")
    ],
    settings: Settings,
    factor: Annotated[
        int | None, typer.Option(help="Keep every Nth frame as a keyframe.", show_default="8")
    ] = None,
    scale: Annotated[
        float | None, typer.Option(help="Shrink frames and events by this.", show_default="1")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            help="A model, a checkpoint, a baseline or ffmpeg. Repeat it to compare several.",
            show_default="fast",
        ),
    ] = None,
    baselines: Annotated[
        bool, typer.Option(help="Also score hold, crossfade, dis and physics.")
    ] = True,
    events: Annotated[bool, typer.Option(help="--no-events withholds the events.")] = True,
    protocol: Annotated[
        str | None,
        typer.Option(help="A paper's factors and scales: evtaylor, evtaylor-unseen or proxywarp."),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(help="The rate that a video or numbered frames were shot at."),
    ] = None,
    sequences: Annotated[
        Path | None, typer.Option(help="A text file that names the sequences to use, one a line.")
    ] = None,
    max_frames: Annotated[
        int | None, typer.Option(min=2, help="Use only this many frames of each sequence.")
    ] = None,
    lpips: Annotated[bool, typer.Option("--lpips", help="Add LPIPS (an optional extra).")] = False,
    truth: TruthPath = None,
    truth_topic: Annotated[
        str | None, typer.Option(help="Its topic, in --truth or in INPUT.", rich_help_panel=_TRUTH)
    ] = None,
    truth_first: TruthFirst = 0,
    truth_offset_ms: Annotated[
        float, typer.Option(help="Added to its stamps.", rich_help_panel=_TRUTH)
    ] = 0.0,
    image_topic: ImageTopic = None,
    event_topic: EventTopic = None,
    output: Annotated[
        Path | None, typer.Option(help=f"A folder for {', '.join(_OUTPUT_FILES)}.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score models and baselines against held-back frames or separate ground truth."""
    from evsr_ros.evaluation.datasets import open_dataset
    from evsr_ros.evaluation.evaluate import Truth, evaluate, make_clips
    from evsr_ros.evaluation.footage import Selection
    from evsr_ros.evaluation.gallery import Gallery
    from evsr_ros.evaluation.methods import baseline_names, load_methods
    from evsr_ros.evaluation.perceptual import load_lpips

    settings.changed(factor=1 if factor is None else factor, scale=1 if scale is None else scale)
    if fps is not None and not 0.1 <= fps <= 1e6:
        raise SettingsError(f"fps {fps:g} is not valid: should be from 0.1 to 1000000")
    if not math.fabs(truth_offset_ms) <= _MAX_OFFSET_MS:
        raise SettingsError(f"--truth-offset-ms {truth_offset_ms:g} is not valid")
    separate = None
    if truth or truth_topic:
        separate = Truth(
            truth or source,
            truth_topic,
            truth_first,
            truth_offset_ms,
            fps,
            factor,
            None if truth else event_topic,
        )
    elif truth_first or truth_offset_ms:
        raise SettingsError("--truth-first and --truth-offset-ms need --truth or --truth-topic")
    dataset = open_dataset(
        source,
        rate_hz=fps,
        names=_read_names(sequences) if sequences else None,
        selection=Selection(
            image_topic, event_topic, settings.image_bits, None if truth else truth_topic
        ),
        limit=max_frames,
    )
    protocols = _protocols(dataset, settings, factor, scale, events, protocol, separate)
    names = [*(model or [settings.model]), *(baseline_names(settings.mode) if baselines else [])]
    methods = load_methods(names, settings)
    perceptual = load_lpips() if lpips else None

    runs, galleries = [], [Gallery(len(protocols)) for _ in protocols]
    with _staged(output, overwrite) as stage:
        with progress("Scoring", len(protocols) * len(dataset.sequences)) as advance:
            for each, gallery in zip(protocols, galleries, strict=True):
                problems: list[str] = []
                run = evaluate(
                    make_clips(dataset, each, separate, problems),
                    methods,
                    each,
                    problems=problems,
                    lpips=perceptual,
                    observe=gallery.add if stage else None,
                    advance=advance,
                )
                runs.append(run)
        _show(str(source), runs, as_json)
        if stage:
            _save(stage, str(source), runs, galleries)
    if output:
        say(f"Wrote {', '.join(_OUTPUT_FILES)} to {output}")


def _protocols(
    dataset: Dataset,
    settings: Settings,
    factor: int | None,
    scale: float | None,
    events: bool,
    paper: str | None,
    truth: Truth | None,
) -> list[Protocol]:
    from evsr_ros.evaluation.protocols import Protocol, expand

    origin = "withheld" if not events else "recorded" if dataset.has_events else "simulated"
    if paper and (factor or scale or truth):
        raise SettingsError("--protocol sets the factor, the scale and the truth itself")
    if not truth:
        factor = factor or Settings().factor
        plain = Protocol("hold-back", factor, scale or 1.0, settings.mode, origin)
        return expand(plain, paper, dataset.layout) if paper else [plain]
    if len(dataset.sequences) > 1 or not dataset.has_events:
        raise InputError("separate ground truth goes with one recording as INPUT")
    if scale:
        raise SettingsError("the size of the ground truth sets the scale: leave out --scale")
    if factor and truth.rate_hz:
        raise SettingsError("give the ground truth's --fps or its --factor, not both")
    return [Protocol("ground-truth", factor, 1.0, settings.mode, origin, truth=truth.describe())]


def _read_names(path: Path) -> set[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not (names := {line.strip() for line in lines} - {""}):
        raise InputError(f"{path} names no sequences")
    return names


def _show(source: str, runs: list[Run], as_json: bool) -> None:
    from rich.console import Console

    from evsr_ros.evaluation.results import to_json, to_table

    for problem in dict.fromkeys(problem for run in runs for problem in run.problems):
        say(problem)
    if as_json:
        print(to_json(source, runs))
    else:
        for run in runs:
            Console().print(to_table(run), "")


def _staged(folder: Path | None, overwrite: bool) -> AbstractContextManager[Path | None]:
    """Entered before the scoring, which can take hours, so that it fails before and not after."""
    from evsr_ros.recordings.staging import staged

    if folder is None:
        return nullcontext()
    files = [folder / name for name in _OUTPUT_FILES]
    return staged(files[0], files.copy, overwrite, None)


def _save(stage: Path, source: str, runs: list[Run], galleries: list[Gallery]) -> None:
    from evsr_ros.evaluation.report import render_report
    from evsr_ros.evaluation.results import to_csv, to_json
    from evsr_ros.recordings.staging import writing

    texts = to_json(source, runs), to_csv(runs), render_report(source, runs, galleries)
    for name, text in zip(_OUTPUT_FILES, texts, strict=True):
        with writing(Path(name)):
            (stage / name).write_text(text, encoding="utf-8", errors="replace")
