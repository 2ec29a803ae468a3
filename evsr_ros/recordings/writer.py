"""Opens an output. It appears whole when the `with` block ends, and not at all after a failure.

Nothing is replaced without `overwrite`, and never `source`, the input that it is made from.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from evsr_ros.errors import OutputError
from evsr_ros.frames.types import Frame
from evsr_ros.recordings.bag_writer import CameraBag, FrameBag, open_bag
from evsr_ros.recordings.png_writer import open_pngs
from evsr_ros.recordings.video_writer import open_video

__all__ = ["Writer", "is_bag_name", "open_camera_bag", "open_video", "open_writer"]


class Writer(Protocol):
    def write(self, frame: Frame) -> None:
        """The frame's arrays are not used after this returns."""


@contextmanager
def open_writer(
    path: Path | str, *, overwrite: bool = False, source: Path | str | None = None, fps: float = 30
) -> Iterator[Writer]:
    """A ROS 2 bag if `path` has no suffix, an `.mp4` video at `fps`, or numbered `.png` files."""
    path = Path(path)
    if path.suffix.lower() == ".mp4":
        with open_video(path, overwrite=overwrite, source=source, fps=fps) as video:
            yield video
    elif path.suffix.lower() == ".png":
        with open_pngs(path, overwrite, source) as pngs:
            yield pngs
    elif is_bag_name(path):
        with open_bag(path, overwrite, source) as bag:
            yield FrameBag(bag)
    else:
        raise OutputError(
            f"cannot write {path}: give a name with no suffix for a bag, or one ending in "
            ".mp4 or .png"
        )


@contextmanager
def open_camera_bag(
    path: Path | str, *, overwrite: bool = False, source: Path | str | None = None
) -> Iterator[CameraBag]:
    """A ROS 2 bag of packets, keyframes and calibration, as if recorded from a driver."""
    path = Path(path)
    if not is_bag_name(path):
        raise OutputError(f"cannot write {path}: a bag is a folder, so give a name with no suffix")
    with open_bag(path, overwrite, source) as bag:
        yield CameraBag(bag)


def is_bag_name(path: Path) -> bool:
    """The end of a name such as `scale_1.5` is no suffix."""
    return path.name not in ("", "..") and not path.suffix[1:2].isalpha()
