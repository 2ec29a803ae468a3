"""Small footage with known motion, and the command line, for the tests of `eval` and `bench`."""

from __future__ import annotations

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pytest

from evsr_ros.cli.main import main
from evsr_ros.evaluation.bench.workloads import packed
from evsr_ros.evaluation.clips import shrink
from evsr_ros.evaluation.footage import to_keyframe
from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.recordings.writer import open_camera_bag
from evsr_ros.training.simulator import EventSimulator, SensorModel

HEIGHT, WIDTH = 48, 64
STEP_NS = 5_000_000
START_NS = 10**9


@cache
def pictures(count: int) -> list[np.ndarray]:
    """A texture that swings back and forth, which no method can guess from keyframes alone."""
    noise = np.random.default_rng(0).random((HEIGHT, 2 * WIDTH, 3), np.float32)
    texture = (128 + 2000 * (cv2.GaussianBlur(noise, (0, 0), 2.5) - 0.5)).clip(10, 245)
    lefts = (round(20 + 8 * np.sin(0.9 * number)) for number in range(count))
    return [texture[:, left : left + WIDTH].astype(np.uint8) for left in lefts]


def filmed(count: int, every: int = 1, scale: int = 1) -> list[Keyframe | Events]:
    """Events from all of the pictures, and every so many of them as a frame."""
    simulator, items = EventSimulator(SensorModel.ideal(0.1)), []
    for number, picture in enumerate(pictures(count)):
        frame = to_keyframe(START_NS + number * STEP_NS, picture)
        frame = shrink(frame, (HEIGHT // scale, WIDTH // scale))
        items += [simulator.step(frame.image, frame.stamp_ns), *[frame][number % every :]]
    return items


def write_bag(path: Path, items: list[Keyframe | Events]) -> Path:
    with open_camera_bag(path) as bag:
        for item in packed(items):
            bag.write(item)
    return path


def write_frames(folder: Path, count: int, name: str = "{:06d}.png", first: int = 0) -> Path:
    folder.mkdir(parents=True)
    for number, picture in enumerate(pictures(count), first):
        cv2.imwrite(str(folder / name.format(number)), picture[..., ::-1])
    return folder


def write_video(path: Path, count: int, rate_hz: float = 200) -> Path:
    """Lossless."""
    path.parent.mkdir(parents=True, exist_ok=True)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), rate_hz, (WIDTH, HEIGHT))
    for picture in pictures(count):
        video.write(np.ascontiguousarray(picture[..., ::-1]))
    video.release()
    return path


def evsr(*arguments: object) -> tuple[int, str, str]:
    """The exit status, standard output and standard error."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    return int(exit_info.value.code or 0), out.getvalue(), err.getvalue()


def evsr_json(*arguments: object) -> Any:
    status, out, err = evsr(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def scores(source: Path, *arguments: object, model: str = "physics") -> Any:
    return evsr_json("eval", source, "--model", model, "--no-baselines", *arguments)


def between(result: Any) -> dict[str, float]:
    return {each["model"]: each["between"]["psnr"] for each in result["results"]}


def refusal(*arguments: object) -> str:
    """The one line with which a command fails."""
    status, out, err = evsr(*arguments)
    assert status != 0 and not out and len(err.splitlines()) == 1, err
    return err
