"""ffmpeg's `minterpolate`, then Lanczos: the peer that most users already have installed."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from evsr_ros.errors import InputError, ModelError
from evsr_ros.evaluation.clips import Clip
from evsr_ros.evaluation.footage import Item
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Frame, Keyframe

VARIANTS = {"ffmpeg": "bilat", "ffmpeg-bidir": "bidir"}
"""By `me_mode`: the filter's default, and a slower one that is better at large motion."""

_PADDING = 2
"""The filter holds back its last two inputs, so the last keyframe is repeated."""


def find_ffmpeg() -> str:
    if not (program := shutil.which("ffmpeg")):
        raise ModelError("ffmpeg is not installed")
    return program


def write_keyframes(items: Iterable[Item], file: IO[bytes]) -> tuple[int, ...]:
    """Write the keyframes among `items` as ffmpeg's input. Returns their shape."""
    for item in items:
        if isinstance(item, Keyframe):
            file.write(picture := to_uint8(item.image))  # type: ignore[call-overload]
    file.writelines([picture.tobytes()] * _PADDING)
    file.seek(0)
    return picture.shape


def command(
    shape: tuple[int, ...], factor: int, size: tuple[int, ...], frames: int, variant: str = "ffmpeg"
) -> list[str]:
    """Raw keyframes on standard input, and the first `frames` raw frames on standard output."""
    height, width, channels = shape
    raw = ["-f", "rawvideo", "-pix_fmt", "gray" if channels == 1 else "rgb24"]
    filters = (
        f"minterpolate=fps={25 * factor}:mi_mode=mci:mc_mode=aobmc:vsbmc=1:scd=none:"
        f"me_mode={VARIANTS[variant]},scale={size[1]}:{size[0]}:flags=lanczos"
    )
    return [
        *(find_ffmpeg(), "-hide_banner", "-nostats", *raw, "-s", f"{width}x{height}", "-r", "25"),
        *("-i", "pipe:0", "-vf", filters, "-frames:v", str(frames), *raw, "pipe:1"),
    ]


def failure(log: bytes) -> InputError:
    """ffmpeg gives the cause first and its consequences after."""
    lines = log.decode(errors="replace").splitlines() or ["it gave no reason"]
    causes = [line for line in lines if line.startswith("[Parsed")] or lines[-1:]
    return InputError(f"ffmpeg failed: {causes[0].split('] ')[-1]}")


class Minterpolate:
    """Has the methods of a `Pipeline`, but reads the clip itself, since ffmpeg looks ahead."""

    def __init__(self, variant: str, clip: Clip) -> None:
        self._frames = _run(variant, clip)

    def push(self, item: Item) -> None:
        pass

    def frames(self) -> Iterator[Frame]:
        return self._frames

    def finish(self) -> Iterator[Frame]:
        return self._frames


def _run(variant: str, clip: Clip) -> Iterator[Frame]:
    """The filter takes keyframes as evenly spaced; each moment gets its nearest output frame."""
    factor = max(Counter(moment.interval for moment in clip.moments).values())
    numbers = [round((moment.interval + moment.phase) * factor) for moment in clip.moments]
    with tempfile.TemporaryFile() as keyframes, tempfile.TemporaryFile() as log:
        shape = write_keyframes(clip.inputs(), keyframes)
        arguments = command(shape, factor, clip.output_size, numbers[-1] + 1, variant)
        with subprocess.Popen(
            arguments, stdin=keyframes, stdout=subprocess.PIPE, stderr=log
        ) as run:
            read = 0
            for moment, number in zip(clip.moments, numbers, strict=True):
                while read <= number:
                    image = np.empty((*clip.output_size, shape[2]), np.uint8)
                    if run.stdout.readinto(image) < image.size:  # type: ignore[union-attr]
                        run.wait()
                        log.seek(0)
                        raise failure(log.read())
                    read += 1
                yield Frame(moment.stamp_ns, image, is_keyframe=moment.is_keyframe)
