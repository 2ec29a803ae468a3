"""Keeps the few pictures that the report shows, compressed, while the frames stream past."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.evaluation.metrics import luma
from evsr_ros.evaluation.results import Score
from evsr_ros.evaluation.scoring import Comparison

FULL_ERROR = 48
"""The error in grey levels that takes the map's brightest colour."""

_WORST_FRAMES, _WORST_WIDTH = 4, 960
_CLIP_FRAMES, _SHORTEST_CLIP, _CLIP_WIDTH = 49, 17, 512


@dataclass(frozen=True)
class WorstFrame:
    """A frame on which the first method scored low. The pictures are data URIs."""

    score: Score
    truth: str
    picture: str
    error: str


@dataclass(frozen=True)
class ClipFrame:
    """One moment of the side-by-side clip: the truth, then each method."""

    time_s: float
    is_keyframe: bool
    pictures: list[str]
    psnr: list[float]


class Gallery:
    """The start of the first sequence, and the first method's worst frames between keyframes."""

    def __init__(self, sharing: int = 1) -> None:
        """The clip is shorter where several galleries are `sharing` one report."""
        self.worst: list[WorstFrame] = []
        self.clip: list[ClipFrame] = []
        self.clip_name: str | None = None
        self._clip_frames = max(_CLIP_FRAMES // sharing, _SHORTEST_CLIP)

    def add(self, comparison: Comparison, scores: Sequence[Score]) -> None:
        self.clip_name = self.clip_name or comparison.clip
        if comparison.clip == self.clip_name and len(self.clip) < self._clip_frames:
            pictures = [_jpeg(p, _CLIP_WIDTH) for p in (comparison.truth, *comparison.pictures)]
            psnr = [score.values["psnr"] for score in scores]
            self.clip.append(
                ClipFrame(comparison.time_s, comparison.moment.is_keyframe, pictures, psnr)
            )
        if not comparison.moment.is_keyframe:
            self._keep_if_worst(scores[0], comparison.truth, comparison.pictures[0])

    def _keep_if_worst(
        self, score: Score, truth: NDArray[np.uint8], picture: NDArray[np.uint8]
    ) -> None:
        is_full = len(self.worst) == _WORST_FRAMES
        if is_full and score.values["psnr"] >= self.worst[-1].score.values["psnr"]:
            return
        shown = (_jpeg(p, _WORST_WIDTH) for p in (truth, picture, _error_map(truth, picture)))
        self.worst.append(WorstFrame(score, *shown))
        self.worst.sort(key=lambda frame: frame.score.values["psnr"])
        del self.worst[_WORST_FRAMES:]


def data_uri(kind: str, data: bytes) -> str:
    """A picture in a form that needs no other file."""
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def error_legend() -> str:
    """The error map's colours, from 0 to `FULL_ERROR`."""
    return _jpeg(_coloured(np.tile(np.linspace(0, FULL_ERROR, 256), (8, 1))), 256)


def _error_map(truth: NDArray[np.uint8], picture: NDArray[np.uint8]) -> np.ndarray:
    return _coloured(luma(truth) - luma(picture))


def _coloured(error: np.ndarray) -> np.ndarray:
    levels = cv2.convertScaleAbs(error, alpha=255 / FULL_ERROR)
    return cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)


def _jpeg(image: np.ndarray, max_width: int) -> str:
    height, width, channels = image.shape
    if channels == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if width > max_width:
        size = max_width, max(round(height * max_width / width), 1)
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return data_uri(
        "jpeg", cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 82])[1].tobytes()
    )
