"""Optical flow by OpenCV's dense inverse search. It runs on the CPU, and needs no torch."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

_SMALLEST = 32, 32
"""The search fails on tiny pictures, so it gets them padded."""
_SMALLEST_QUICK = 64, 192
"""The depth of its pyramid follows the size: this gives a training crop that of a whole frame."""


def dis_field(
    first: NDArray[np.uint8], second: NDArray[np.uint8], *, quick: bool = False
) -> NDArray[np.float32]:
    """(H, W, 2): how far each pixel of (H, W) `first` moves, by the medium preset.

    `quick` takes half the time, with fewer patches and iterations.
    """
    height, width = first.shape
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    if quick:
        search.setPatchStride(4)
        search.setGradientDescentIterations(12)
        search.setVariationalRefinementIterations(2)
    rows, columns = _SMALLEST_QUICK if quick else _SMALLEST
    margins = 0, max(rows - height, 0), 0, max(columns - width, 0)
    a, b = (cv2.copyMakeBorder(image, *margins, cv2.BORDER_REPLICATE) for image in (first, second))
    return search.calc(a, b, None)[:height, :width]  # type: ignore[call-overload]
