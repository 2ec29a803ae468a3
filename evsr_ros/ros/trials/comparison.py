"""Frames received in a trial, beside the camera's own and the scene's true ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.evaluation.metrics import psnr
from evsr_ros.frames.images import to_uint8
from evsr_ros.ros.trials.tape import INTERVAL_NS, Tape
from evsr_ros.training.showcase import Showcase

Picture = NDArray[np.uint8]

_CAPTION_HEIGHT = 32


@dataclass(frozen=True)
class Comparison:
    held: Picture
    """The camera's latest frame, enlarged with Lanczos."""
    ours: Picture
    truth: Picture

    @property
    def psnr(self) -> tuple[float, float]:
        """Of `held` and of `ours`."""
        return psnr(self.held, self.truth), psnr(self.ours, self.truth)

    def side_by_side(self, captions: tuple[str, str, str]) -> Picture:
        panels = []
        for picture, caption in zip((self.held, self.ours, self.truth), captions, strict=True):
            panel = cv2.copyMakeBorder(picture, _CAPTION_HEIGHT, 0, 2, 2, cv2.BORDER_CONSTANT)
            size = min(0.7, picture.shape[1] / 700)
            font, white = cv2.FONT_HERSHEY_SIMPLEX, (255, 255, 255)
            panels.append(cv2.putText(panel, caption, (8, 23), font, size, white, 1, cv2.LINE_AA))
        return np.asarray(np.hstack(panels), np.uint8)


def compare(tape: Tape, frames: Iterator[tuple[int, Picture]]) -> Iterator[Comparison]:
    """`frames` are of one size, each with its nanoseconds from the tape's start."""
    scene = None
    for since_ns, ours in frames:
        size = ours.shape[1], ours.shape[0]
        scene = scene or Showcase(*size)
        keyframe = tape.keyframes[since_ns // INTERVAL_NS % len(tape.keyframes)]
        held = cv2.resize(to_uint8(keyframe.image), size, interpolation=cv2.INTER_LANCZOS4)
        truth = to_uint8(scene.image(tape.scene_time_s(since_ns)))
        yield Comparison(np.asarray(held, np.uint8), ours, truth)
