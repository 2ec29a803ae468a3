"""Finds and reads plain footage: videos and folders of numbered frames.

It knows the GoPro, Adobe240, Vimeo90K and Middlebury layouts. PyAV is imported only for videos, so
that numbered frames train on a machine without the recording libraries.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError

Split = Literal["train", "test"]

VIDEO_SUFFIXES = frozenset({".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".webm"})
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff"})

_SPLIT_FOLDERS = {"train": {"train", "3_training"}, "test": {"test", "1_test"}}
# GoPro's deblurring inputs and Middlebury's answers are not footage of their own.
_NOT_FOOTAGE = {"blur", "blur_gamma", "other-gt-interp", "other-gt-flow", "other-data-gray"}
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")


@dataclass(frozen=True)
class FrameSequence:
    """A video, or the numbered frames of one folder."""

    name: str
    path: Path
    files: tuple[Path, ...] = ()
    """The frames in order; empty for a video."""

    @property
    def rate_hz(self) -> float | None:
        """The frame rate that a video states. Numbered frames have none."""
        if self.files:
            return None
        with _open_video(self.path) as video:
            return float(video.average_rate or 0) or None

    def count(self) -> int:
        """The number of frames. For a video it is the container's, which may be a few out."""
        if self.files:
            return len(self.files)
        with _open_video(self.path) as video:
            return video.frames or sum(packet.size > 0 for packet in video.container.demux(video))

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[NDArray[np.uint8]]:
        """Frames `start` to `stop`, one at a time, as (height, width, 1 or 3) grey or RGB."""
        if self.files:
            yield from map(read_picture, self.files[start:stop])
            return
        with _open_video(self.path) as video:
            # Seeking can land on the wrong frame, so decode from the beginning.
            for frame in islice(video.container.decode(video), start, stop):
                upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield np.ascontiguousarray(upright, np.uint8)


def find_sequences(root: Path | str, split: Split | None = None) -> list[FrameSequence]:
    """Every video and folder of numbered frames at or under `root`, in a fixed order.

    Where the data set has splits (folders named for them, or Vimeo90K's lists), `split` keeps one.
    """
    root = Path(root)
    if not root.exists():
        raise InputError(f"{root} does not exist")
    if root.is_file():
        return [FrameSequence(root.name, root)]
    found = _listed(root, split) or [
        sequence for folder in walk(root, split) for sequence in _inside(folder, root)
    ]
    if not found:
        raise InputError(f"{root} holds no videos or numbered frames")
    return found


def walk(root: Path, split: Split | None = None) -> Iterator[Path]:
    """`root` and the folders under it, each once, leaving out hidden ones and other splits."""
    seen: set[Path] = set()
    for folder, children, _ in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:
            children.clear()
            continue
        seen.add(real)
        usable = sorted(n for n in children if n not in _NOT_FOOTAGE and not n.startswith("."))
        chosen = [n for n in usable if split and n.lower() in _SPLIT_FOLDERS[split]]
        children[:] = chosen or usable
        yield Path(folder)


def name_under(root: Path, path: Path) -> str:
    """What a sequence at `path` is called in the data set at `root`."""
    return root.resolve().name if path == root else path.relative_to(root).as_posix()


def numbered_files(folder: Path, suffixes: Iterable[str] = IMAGE_SUFFIXES) -> tuple[Path, ...]:
    """The largest set of files in `folder` whose names differ only by a number, in its order."""
    series: dict[tuple[str, str, str], list[tuple[int, Path]]] = defaultdict(list)
    for path in _files(folder, suffixes):
        if match := _NUMBERED.fullmatch(path.stem):
            series[match[1], match[3], path.suffix].append((int(match[2]), path))
    longest: list[tuple[int, Path]] = max(series.values(), key=len, default=[])
    return tuple(path for _, path in sorted(longest))


def read_picture(path: Path) -> NDArray[np.uint8]:
    """An image file as (height, width, 1 or 3) grey or RGB."""
    try:
        data = np.fromfile(path, np.uint8)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    image = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR) if data.size else None
    if image is None:
        raise InputError(f"{path} is not a readable picture")
    return _rgb(image)


def _listed(root: Path, split: Split | None) -> list[FrameSequence]:
    """The clips that Vimeo90K's `tri_testlist.txt`, `sep_trainlist.txt` and so on name."""
    found = []
    for listing in sorted(root.glob(f"???_{split or '*'}list.txt")):
        for name in listing.read_text(encoding="utf-8-sig", errors="replace").split():
            folder = root / "sequences" / name
            if not folder.is_dir() or not (files := numbered_files(folder)):
                raise InputError(f"{listing} names {name}, but {folder} holds no frames")
            found.append(FrameSequence(name, folder, files))
    return found


def _inside(folder: Path, root: Path) -> Iterator[FrameSequence]:
    for video in _files(folder, VIDEO_SUFFIXES):
        yield FrameSequence(name_under(root, video), video)
    files = numbered_files(folder)
    if len(files) == 2:  # Middlebury keeps the middle of its pairs in a folder apart.
        middle = folder.resolve().parent.parent / "other-gt-interp" / folder.name / "frame10i11.png"
        files = (files[0], middle, files[1]) if middle.is_file() else files
    if len(files) >= 2:
        yield FrameSequence(name_under(root, folder), folder, files)


def _files(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    wanted = set(suffixes)
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in wanted and not path.name.startswith(".") and path.is_file()
    )


def _rgb(image: np.ndarray) -> np.ndarray:
    return image[..., None] if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


@contextmanager
def _open_video(path: Path) -> Iterator[Any]:
    """Its first video stream. OpenCV 4 would decode BT.709 colours as BT.601."""
    import av

    try:
        with av.open(str(path.absolute())) as container:
            if not container.streams.video:
                raise InputError(f"{path} is not a readable video: it has no pictures")
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a readable video: {error.strerror}") from error
