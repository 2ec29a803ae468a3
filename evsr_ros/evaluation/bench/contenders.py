"""One timed run of each contender, from a file of input to a file of output.

Each runs in a process of its own, which imports only what it needs, so that its memory is its own.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evsr_ros.evaluation import ffmpeg
from evsr_ros.evaluation.baselines import dis_flow, lanczos
from evsr_ros.evaluation.bench.timing import Stopwatch, peak_memory_mb, timed_model
from evsr_ros.pipeline.settings import Settings
from evsr_ros.recordings.reader import open_recording
from evsr_ros.recordings.writer import open_writer

if TYPE_CHECKING:
    from evsr_ros.models.interface import Model

_POLL_S = 0.05


@dataclass(frozen=True)
class Job:
    """The same keyframes as a camera's bag and as raw video, and where the frames go."""

    settings: Settings
    bag: Path
    raw: Path
    shape: tuple[int, ...]
    keyframes: int
    output: Path

    @property
    def size(self) -> tuple[int, int]:
        return self.settings.output_size(*self.shape[:2])

    @property
    def frames(self) -> int:
        return (self.keyframes - 1) * self.settings.factor + 1


@dataclass(frozen=True)
class Timing:
    seconds: float
    frames: int
    """As made, not as planned."""
    memory_mb: float
    stages_s: dict[str, float] = field(default_factory=dict)


def run_model(job: Job) -> Timing:
    """The body of `evsr process`, once the model is loaded."""
    from evsr_ros.pipeline.core import Pipeline
    from evsr_ros.pipeline.replay import replay

    pipeline = Pipeline(job.settings, model=_loaded(job.settings))
    began_s = time.perf_counter()
    with open_recording(job.bag) as recording, open_writer(job.output) as writer:
        replay(pipeline, recording, writer.write)
    return Timing(time.perf_counter() - began_s, pipeline.status().frames, peak_memory_mb())


def run_model_in_stages(job: Job) -> Timing:
    """The same reader, pipeline and writer, taking turns on one core so that each can be timed."""
    from evsr_ros.pipeline.core import Pipeline

    watch = Stopwatch()
    model = _loaded(job.settings.changed(threads=1))
    pipeline = Pipeline(job.settings, model=timed_model(model, watch))
    with watch.stage("write"), open_recording(job.bag) as recording, open_writer(job.output) as out:
        for frame in watch.iterating("events", pipeline.run(watch.iterating("read", recording))):
            out.write(frame)
    return _timing(watch, pipeline.status().frames)


def run_dis(job: Job) -> Timing:
    watch, factor = Stopwatch(), job.settings.factor
    keyframes = np.memmap(job.raw, np.uint8, "r", shape=(job.keyframes, *job.shape))
    enlarge = watch.calling("enlarge", lanczos)
    with watch.stage("write"), job.output.open("wb") as output:
        output.write(enlarge(keyframes[0], job.size).data)
        for first, second in pairwise(keyframes):
            at = watch.calling("render", watch.calling("keyframe", dis_flow)(first, second))
            for step in range(1, factor + 1):
                output.write(enlarge(at(step / factor) if step < factor else second, job.size).data)
    return _timing(watch, _frames_written(job))


def run_ffmpeg(job: Job) -> Timing:
    with job.output.open("wb") as output:
        seconds, memory_mb = _ffmpeg(job, job.size, output.fileno())
    return Timing(seconds, _frames_written(job), memory_mb)


def run_ffmpeg_in_stages(job: Job) -> Timing:
    """ffmpeg does not time its filters, so each stage is what adding it adds."""
    small_s, large_s = (_ffmpeg(job, s, subprocess.DEVNULL)[0] for s in (job.shape[:2], job.size))
    whole = run_ffmpeg(job)
    stages_s = {
        "render": small_s,
        "enlarge": max(large_s - small_s, 0),
        "write": max(whole.seconds - large_s, 0),
    }
    return Timing(whole.seconds, whole.frames, whole.memory_mb, stages_s)


def _ffmpeg(job: Job, size: tuple[int, ...], output: int) -> tuple[float, float]:
    """Seconds by ffmpeg's own clock, which leaves out its start-up, and peak memory in MB."""
    arguments = [*ffmpeg.command(job.shape, job.settings.factor, size, job.frames), "-benchmark"]
    memory_mb = 0.0
    with job.raw.open("rb") as keyframes, tempfile.TemporaryFile() as log:
        with subprocess.Popen(arguments, stdin=keyframes, stdout=output, stderr=log) as run:
            while run.returncode is None:
                memory_mb = peak_memory_mb(run.pid) or memory_mb
                with suppress(subprocess.TimeoutExpired):
                    run.wait(_POLL_S)
        log.seek(0)
        text = log.read()
    if run.returncode or not (found := re.search(rb"rtime=([\d.]+)s", text)):
        raise ffmpeg.failure(text)
    return float(found[1]), memory_mb


@cache
def _loaded(settings: Settings) -> Model:
    from evsr_ros.models.load import load_model

    return load_model(settings.model, settings.device, settings.threads)


def _timing(watch: Stopwatch, frames: int) -> Timing:
    return Timing(sum(watch.seconds.values()), frames, peak_memory_mb(), dict(watch.seconds))


def _frames_written(job: Job) -> int:
    return job.output.stat().st_size // (job.size[0] * job.size[1] * job.shape[2])
