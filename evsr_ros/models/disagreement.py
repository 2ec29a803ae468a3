"""The error to expect of a frame, for networks that are not trained to predict their own."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional

from evsr_ros.models.brightness import luma
from evsr_ros.models.hourglass import distance_from_keyframes
from evsr_ros.models.upscaler import sharpening

_DETAIL_LOST = 2.0  # times what sharpening restores; fitted on training footage


def expected_error(first: Tensor, second: Tensor, time: Tensor, scale: float) -> Tensor:
    """(B, 1, H, W) from two independent (B, 3, H, W) estimates of the frame at (B,) `time`.

    The mean of two independent estimates is off by about half their difference, and by nothing
    at a keyframe. Enlarging by `scale` adds an error that goes with the picture's fine detail.
    """
    between = (first - second).abs().mean(1, keepdim=True) / 2 * distance_from_keyframes(time)
    detail = _DETAIL_LOST * sharpening(luma((first + second) / 2), scale).abs()
    return functional.avg_pool2d(
        functional.pad(between + detail, (1, 1, 1, 1), mode="replicate"), 3, stride=1
    )
