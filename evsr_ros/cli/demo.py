"""`evsr demo`."""

from __future__ import annotations

from itertools import count
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from evsr_ros.cli.console import progress, say
from evsr_ros.cli.options import Overwrite, with_settings
from evsr_ros.errors import EvsrError
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros.require import require_ros

if TYPE_CHECKING:
    from evsr_ros.recordings.video_writer import VideoWriter
    from evsr_ros.ros.trials.trial import Outcome, Trial

_WIDTH, _HEIGHT = 320, 180
_TAPE_INTERVALS = 40
_VIDEO_FROM_NS = 400_000_000
"""By then the model has fitted the sensor's thresholds."""
_VIDEO_FRAMES, _VIDEO_BYTES, _VIDEO_FPS = 240, 400_000_000, 30


@with_settings("mode", "scale", "factor", "rate", "model", "device", "threads")
def demo(
    settings: Settings,
    output: Annotated[
        Path | None,
        typer.Option(help="The video, an .mp4 file.", show_default="a new evsr_demo*.mp4"),
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, max=3600, help="How long to play.")] = 5,
    overwrite: Overwrite = False,
) -> None:
    """Play a generated scene through the node over DDS, measure it, and save a video."""
    require_ros()
    from evsr_ros.recordings.video_writer import open_video
    from evsr_ros.ros.trials.tape import KEYFRAME_RATE_HZ, make_tape
    from evsr_ros.ros.trials.trial import Trial

    height, width = settings.output_size(_HEIGHT, _WIDTH)
    output = output or _unused_name()
    with open_video(output, overwrite=overwrite, fps=_VIDEO_FPS) as video:
        intervals = min(_TAPE_INTERVALS, round(seconds * KEYFRAME_RATE_HZ))
        with progress("Filming the scene", intervals + 1) as advance:
            tape = make_tape(_WIDTH, _HEIGHT, intervals, advance)
        trial = Trial(tape, settings, seconds)
        say("Starting the node. Its first start compiles code, and takes longer.")
        outcome, kept = _play(trial, min(_VIDEO_FRAMES, _VIDEO_BYTES // (3 * width * height)))
        held_db, ours_db = _save(video, trial, kept, (width, height))

    frames = trial.frames_in_span(outcome.arrivals)
    rate_hz = len(frames) / trial.span_s
    print(
        f"input   {_WIDTH}x{_HEIGHT} at {KEYFRAME_RATE_HZ} frames/s, "
        f"and {tape.events_per_s / 1e6:.1f} million events/s\n"
        f"output  {width}x{height} from {settings.model}, in {settings.mode} mode\n"
        f"rate    {rate_hz:.1f} frames/s received, of {trial.rate_hz:g} asked for\n"
        f"age     {frames.age_ms(50):.1f} ms median, {frames.age_ms(99):.1f} ms at the 99th "
        "percentile, from the instant shown to its arrival\n"
        f"PSNR    {ours_db:.2f} dB over {len(kept)} frames; "
        f"the input, held and enlarged, scores {held_db:.2f} dB\n"
        f"video   {output}"
    )


def _unused_name() -> Path:
    names = (Path(f"evsr_demo{f'_{n}' if n > 1 else ''}.mp4") for n in count(1))
    return next(name for name in names if not name.exists())


def _play(trial: Trial, most_frames: int) -> tuple[Outcome, list[tuple[int, bytes]]]:
    """Scoring waits until afterwards, so that it takes no time from the node."""
    from evsr_ros.ros.trials.trial import run_trial

    kept: list[tuple[int, bytes]] = []

    def keep(since_ns: int, raw: bytes) -> None:
        if _VIDEO_FROM_NS <= since_ns < trial.span_s * 1e9 and len(kept) < most_frames:
            kept.append((since_ns, raw))

    with progress("Playing", trial.seconds) as advance:
        outcome = run_trial(trial, keep, advance)
    if not kept:
        raise EvsrError(
            "no frames came in time to be scored: this computer is too slow or too busy for these "
            "settings; try a lower --scale or --factor, or --model physics"
        )
    return outcome, kept


def _save(
    video: VideoWriter, trial: Trial, kept: list[tuple[int, bytes]], size: tuple[int, int]
) -> tuple[float, float]:
    """Returns the mean PSNR of the held input and of the node's frames."""
    from evsr_ros.ros.trials.comparison import compare
    from evsr_ros.ros.trials.listener import picture_of
    from evsr_ros.ros.trials.tape import KEYFRAME_RATE_HZ

    captions = (
        f"input: {_WIDTH}x{_HEIGHT}, {KEYFRAME_RATE_HZ} Hz",
        f"evsr: {size[0]}x{size[1]}, {trial.rate_hz:g} Hz",
        "truth",
    )
    scores = []
    with progress("Saving the video", len(kept)) as advance:
        for comparison in compare(trial.tape, ((ns, picture_of(raw)) for ns, raw in kept)):
            scores.append(comparison.psnr)
            video.write_picture(comparison.side_by_side(captions))
            advance()
    held_db, ours_db = map(fmean, zip(*scores, strict=True))
    return held_db, ours_db
