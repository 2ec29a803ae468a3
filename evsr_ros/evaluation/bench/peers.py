"""The suite `peers`: models, ffmpeg and DIS flow on the same input, in turns, in one run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from evsr_ros.errors import InputError, OutputError
from evsr_ros.evaluation import ffmpeg
from evsr_ros.evaluation.bench import contenders
from evsr_ros.evaluation.bench.contenders import Job, Timing
from evsr_ros.evaluation.bench.sections import Check, Row, Section
from evsr_ros.evaluation.bench.workloads import HEIGHT, WIDTH, Workload
from evsr_ros.evaluation.clips import TooShortError
from evsr_ros.evaluation.evaluate import evaluate
from evsr_ros.evaluation.footage import Footage
from evsr_ros.evaluation.methods import Method, load_methods, model_method
from evsr_ros.evaluation.protocols import Protocol
from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.models.interface import Model
from evsr_ros.pipeline.settings import Settings
from evsr_ros.recordings.writer import open_camera_bag

STAGES = ("read", "events", "keyframe", "render", "enlarge", "write")

_SHARE_OF_FFMPEG = {"fast": 0.5, "fine": 3.0}
"""The most time that a model may take, from 320x180 to 1280x720 at factor 8."""
_WARM_UP_KEYFRAMES = 4


@dataclass
class _Contender:
    method: Method
    settings: Settings
    run: Callable[[Job], Timing]
    run_in_stages: Callable[[Job], Timing]
    timings: list[Timing] = field(default_factory=list)
    stages_ms: dict[str, float] = field(default_factory=dict)

    @property
    def ms_per_frame(self) -> list[float]:
        return [1e3 * timing.seconds / timing.frames for timing in self.timings]


def peers(
    models: Sequence[Model], settings: Settings, workload: Workload, rounds: int, scratch: Path
) -> list[Section]:
    """Time, quality and memory, and then time by stage. Outputs go to a folder in `scratch`."""
    footage = workload.footage
    if len(footage.stamps_ns) < 2:
        raise InputError(f"{footage.name} has one frame; at least two are needed")
    entries = _enter(models, settings)
    notes = [] if shutil.which("ffmpeg") else ["ffmpeg is not installed, so it is left out."]
    if not scratch.is_dir():
        raise OutputError(f"{scratch} is not a folder; --scratch names a RAM disk")
    with TemporaryDirectory(prefix="evsr-bench-", dir=scratch) as folder:
        job = _prepare(footage, len(footage.stamps_ns), settings, Path(folder) / "timed")
        warm_up = _prepare(footage, _WARM_UP_KEYFRAMES, settings, Path(folder) / "warm-up")
        _race(entries, warm_up, job, rounds)
    quality = _quality([entry.method for entry in entries], workload, notes)

    times_ms = {entry.method.name: median(entry.ms_per_frame) for entry in entries}
    shares = {
        name: ms / times_ms["ffmpeg"] for name, ms in times_ms.items() if "ffmpeg" in times_ms
    }
    rows: list[Row] = [
        {
            "method": (name := entry.method.name),
            "ms/frame": times_ms[name],
            "fastest": min(entry.ms_per_frame),
            "slowest": max(entry.ms_per_frame),
            "of ffmpeg": shares.get(name),
            **quality.get(name, {}),
            "peak MB": max(timing.memory_mb for timing in entry.timings),
        }
        for entry in entries
    ]
    has_targets = (job.shape, settings.scale, settings.factor) == ((HEIGHT, WIDTH, 3), 4, 8)
    checks = [
        Check(f"{name}, time over ffmpeg's", shares[name], "at most", limit)
        for name, limit in _SHARE_OF_FFMPEG.items()
        if has_targets and name in shares
    ]
    title = (
        f"{footage.name}: {job.shape[1]}x{job.shape[0]} to {job.size[1]}x{job.size[0]} at factor "
        f"{settings.factor}; median of {rounds} runs of {job.frames} frames; models on "
        f"{models[0].device}, {len(os.sched_getaffinity(0))} cores"
    )
    stages: list[Row] = [
        {"method": entry.method.name, **{stage: entry.stages_ms.get(stage) for stage in STAGES}}
        for entry in entries
    ]
    return [Section(title, rows, checks, notes), Section("Stages, in ms per output frame", stages)]


def _enter(models: Sequence[Model], settings: Settings) -> list[_Contender]:
    ours = contenders.run_model, contenders.run_model_in_stages
    others = {"dis": (contenders.run_dis, contenders.run_dis)}
    if shutil.which("ffmpeg"):
        others = {"ffmpeg": (contenders.run_ffmpeg, contenders.run_ffmpeg_in_stages), **others}
    return [
        *(
            _Contender(model_method(m, settings), settings.changed(model=m.name), *ours)
            for m in models
        ),
        *(_Contender(m, settings, *others[m.name]) for m in load_methods(others, settings)),
    ]


def _prepare(footage: Footage, keyframes: int, settings: Settings, folder: Path) -> Job:
    """Write the first keyframes and their events in the form that each contender reads."""
    stamps_ns = footage.stamps_ns[:keyframes]
    job = Job(
        settings, folder / "bag", folder / "raw", footage.shape, len(stamps_ns), folder / "out"
    )
    needed_mb = 1.2 * job.frames * job.size[0] * job.size[1] * job.shape[2] / 1e6
    if needed_mb > (free_mb := shutil.disk_usage(folder.parent).free / 1e6):
        raise OutputError(
            f"the frames need {needed_mb:.0f} MB and {folder.parent.parent} has {free_mb:.0f} MB "
            "free; name another RAM disk with --scratch, or lower --intervals"
        )
    folder.mkdir()
    with open_camera_bag(job.bag) as bag:
        for item in footage.items():
            if isinstance(item, Keyframe) and item.stamp_ns > stamps_ns[-1]:
                break
            assert not isinstance(item, Events)  # A recording holds packets.
            bag.write(item)
    with job.raw.open("wb") as raw:
        ffmpeg.write_keyframes(footage.frames(), raw)
    return job


def _race(entries: Sequence[_Contender], warm_up: Job, job: Job, rounds: int) -> None:
    """The contenders take turns, so that a change in the machine's speed reaches them all."""

    def once(index: int, run: Callable[[Job], Timing], job: Job) -> Timing:
        with TemporaryDirectory(dir=job.output.parent) as folder:
            own = replace(job, settings=entries[index].settings, output=Path(folder) / "out")
            return workers[index].submit(run, own).result()

    with ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for _ in entries
        ]
        for index, entry in enumerate(entries):
            once(index, entry.run, warm_up)
        for _ in range(rounds):
            for index, entry in enumerate(entries):
                entry.timings.append(once(index, entry.run, job))
        for index, entry in enumerate(entries):
            staged = once(index, entry.run_in_stages, job)
            entry.stages_ms = {name: 1e3 * s / staged.frames for name, s in staged.stages_s.items()}


def _quality(methods: Sequence[Method], workload: Workload, notes: list[str]) -> dict[str, Row]:
    try:
        clip = workload.clip
    except TooShortError as error:
        notes.append(f"No quality is given: {error}. See --truth.")
        return {}
    run = evaluate([clip], methods, Protocol("bench", None, 1, "interpolate", "recorded"))
    means = {name: run.summary(scores)["between"] for name, scores in run.scores.items()}
    (height, width), (true_height, true_width) = clip.input_size, clip.output_size
    notes.append(
        f"Quality: luma of {means[methods[0].name]['frames']} frames between keyframes, from "
        f"{width}x{height} to {true_width}x{true_height}."
    )
    notes += run.problems
    return {name: {"PSNR dB": mean["psnr"], "SSIM": mean["ssim"]} for name, mean in means.items()}
