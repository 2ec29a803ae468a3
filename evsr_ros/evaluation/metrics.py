"""PSNR and SSIM of 8-bit pictures, as the video super-resolution literature takes them.

Colour is scored on BT.601 studio-range luma, not rounded, and grey on its pixel values. The peak
is 255 and no border is cropped. This module needs only NumPy and OpenCV.
"""

from __future__ import annotations

import math
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError

Channels = Literal["y", "rgb"]

PEAK = 255.0
MAX_PSNR_DB = 100.0
"""What identical pictures score, so that means and JSON stay finite."""

_LUMA = np.array([[65.481 / 255, 128.553 / 255, 24.966 / 255, 16.0]])
_WINDOW = 11
_SIGMA = 1.5


def luma(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    """(H, W) grey levels of an (H, W), (H, W, 1) or RGB (H, W, 3) picture."""
    values = image.astype(np.float32)
    if values.ndim == 3 and values.shape[2] == 3:
        return np.asarray(cv2.transform(values, _LUMA))
    return values.reshape(values.shape[:2])


def psnr(a: NDArray[np.uint8], b: NDArray[np.uint8], channels: Channels = "y") -> float:
    """Peak signal-to-noise ratio in dB, at most `MAX_PSNR_DB`."""
    x, y = _planes(a, b, channels)
    mean_square = cv2.norm(x, y, cv2.NORM_L2SQR) / x.size
    if mean_square == 0:
        return MAX_PSNR_DB
    return min(10 * math.log10(PEAK**2 / mean_square), MAX_PSNR_DB)


def ssim(a: NDArray[np.uint8], b: NDArray[np.uint8], channels: Channels = "y") -> float:
    """Structural similarity (Wang et al., 2004) over every whole 11x11 Gaussian window."""
    x, y = _planes(a, b, channels)
    if min(x.shape[:2]) < _WINDOW:
        raise InputError(f"SSIM needs {_WINDOW}x{_WINDOW} pixels or more, not {_describe(a)}")
    # Centred values keep the variances, which are differences of squares, accurate in float32.
    middle = np.float32(PEAK / 2)
    x, y = x - middle, y - middle
    mean_x, mean_y = _local_mean(x), _local_mean(y)
    variances = _local_mean(x * x + y * y) - mean_x * mean_x - mean_y * mean_y
    covariance = _local_mean(x * y) - mean_x * mean_y
    mean_x, mean_y = mean_x + middle, mean_y + middle
    c1, c2 = (0.01 * PEAK) ** 2, (0.03 * PEAK) ** 2
    brightness = (2 * mean_x * mean_y + c1) / (mean_x * mean_x + mean_y * mean_y + c1)
    structure = (2 * covariance + c2) / (variances + c2)
    return min(float(np.mean(brightness * structure, dtype=np.float64)), 1.0)


def _local_mean(plane: NDArray[np.float32]) -> np.ndarray:
    edge = _WINDOW // 2
    return np.asarray(cv2.GaussianBlur(plane, (_WINDOW, _WINDOW), _SIGMA))[edge:-edge, edge:-edge]


def _planes(
    a: NDArray[np.uint8], b: NDArray[np.uint8], channels: Channels
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    a, b = np.atleast_3d(a), np.atleast_3d(b)
    if a.shape != b.shape:
        raise InputError(f"cannot score a {_describe(a)} picture against a {_describe(b)} one")
    if channels == "y":
        return luma(a), luma(b)
    return a.astype(np.float32), b.astype(np.float32)


def _describe(image: NDArray[np.uint8]) -> str:
    height, width, depth = np.atleast_3d(image).shape
    return f"{width}x{height} {'grey' if depth == 1 else 'colour'}"
