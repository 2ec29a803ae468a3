"""Writes H.264 video in the form that browsers, phones and every player take."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import OutputError
from evsr_ros.frames.types import Frame
from evsr_ros.recordings.staging import closing_output, staged, writing

MIN_FPS, MAX_FPS = 0.1, 1000.0
# OpenCV converts with BT.601's matrix; untagged, players would assume BT.709's for large pictures.
_X264_OPTIONS = {
    "crf": "16",
    "preset": "veryfast",
    "colorspace": "smpte170m",
    "color_primaries": "bt709",
    "color_trc": "iec61966-2-1",
    "color_range": "tv",
}


class VideoWriter:
    """Every picture is shown for the same time, whatever the stamps."""

    def __init__(self, path: Path, container: Any, fps: float) -> None:
        self._path, self._container = path, container
        rate = Fraction(fps).limit_denominator(1001)
        self._stream = container.add_stream("libx264", rate, _X264_OPTIONS)
        self._size = 0, 0
        self._count = 0

    def write(self, frame: Frame) -> None:
        self.write_picture(frame.image)

    def write_picture(self, image: NDArray[np.uint8]) -> None:
        """Grey or RGB. A video has one size, so later pictures are resized to the first's."""
        height, width = image.shape[:2]
        if self._count == 0:
            self._size = width, height
            self._stream.width, self._stream.height = width + width % 2, height + height % 2
            self._stream.pix_fmt = "yuv420p"
        picture: NDArray[Any] = image
        if (width, height) != self._size:
            picture = cv2.resize(picture, self._size, interpolation=cv2.INTER_CUBIC)
        if np.atleast_3d(picture).shape[2] == 1:
            picture = cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB)
        right, bottom = (side % 2 for side in self._size)
        if right or bottom:  # Colour is stored for blocks of 2x2 pixels.
            picture = cv2.copyMakeBorder(picture, 0, bottom, 0, right, cv2.BORDER_REPLICATE)
        planes: NDArray[Any] = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        frame.pts, self._count = self._count, self._count + 1
        self._encode(frame)

    def finish(self) -> None:
        if self._count == 0:
            raise OutputError(f"cannot write {self._path}: there are no frames")
        self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        with writing(self._path, av.FFmpegError):
            self._container.mux(self._stream.encode(frame))


@contextmanager
def open_video(
    path: Path | str, *, overwrite: bool = False, source: Path | str | None = None, fps: float = 30
) -> Iterator[VideoWriter]:
    target = Path(path)
    if not MIN_FPS <= fps <= MAX_FPS:
        raise OutputError(f"a video's frame rate must be from {MIN_FPS:g} to {MAX_FPS:g}")
    if target.is_dir():
        raise OutputError(f"cannot write {target}: it is a folder")

    def container() -> Any:
        # With the index at the front, playback starts before the file has loaded.
        name = str((stage / target.name).absolute())
        return av.open(name, "w", format="mp4", options={"movflags": "+faststart"})

    with (
        staged(target, lambda: [target], overwrite, source) as stage,
        closing_output(target, container) as opened,
    ):
        video = VideoWriter(target, opened, fps)
        yield video
        video.finish()
