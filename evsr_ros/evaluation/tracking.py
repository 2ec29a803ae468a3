"""What the example planner does with a frame: find a coloured target and look ahead. No ROS."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from evsr_ros.errors import InputError
from evsr_ros.frames.types import CameraInfo
from evsr_ros.rig.lens import Camera, as_array

RED = (255, 30, 25)
TOLERANCE = 70
_FEWEST_PIXELS = 4


@dataclass(frozen=True)
class Sighting:
    """Where the target is in one frame. Both are (x, y); (0, 0) is the top left pixel's centre."""

    position_px: NDArray[np.float64]
    velocity_px_s: NDArray[np.float64]

    def after(self, lead_s: float) -> NDArray[np.float64]:
        """Where it will be if it keeps its velocity."""
        return self.position_px + lead_s * self.velocity_px_s


def find_target(
    image: NDArray[np.uint8],
    flow: NDArray[np.float32] | None = None,
    colour: Sequence[int] = RED,
    tolerance: int = TOLERANCE,
) -> Sighting | None:
    """The largest patch of an (H, W, 3) image within `tolerance` of `colour` in every channel.

    A `colour` of one level is compared with the brightness. The patch's velocity is the median
    of the (H, W, 2) `flow` over it, or zero without one.
    """
    if len(colour) == 1:
        image = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
    centre = np.array(colour, np.float64)
    mask = cv2.inRange(image, centre - tolerance, centre + tolerance)
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return None
    # Labelling is the costly step, and the target is a small part of the frame.
    box = np.s_[top : top + height, left : left + width]
    _, labels, stats, centroids = cv2.connectedComponentsWithStats(mask[box])
    largest = 1 + int(stats[1:, cv2.CC_STAT_AREA].argmax())
    if stats[largest, cv2.CC_STAT_AREA] < _FEWEST_PIXELS:
        return None
    velocity = np.zeros(2) if flow is None else np.median(flow[box][labels == largest], axis=0)
    return Sighting(centroids[largest] + (left, top), velocity.astype(np.float64))


def direction(info: CameraInfo, pixel: NDArray[np.float64]) -> tuple[float, float, float]:
    """The point that `pixel` shows at a depth of 1, in the camera's optical frame.

    `info` is evsr's, which has no binning and no region of interest.
    """
    try:
        camera = Camera(
            image_width=info.width,
            image_height=info.height,
            camera_matrix=info.k,
            distortion_model=info.distortion_model or "plumb_bob",  # type: ignore[arg-type]
            distortion_coefficients=info.d,
        )
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"camera_info holds no usable calibration: {reason}") from None
    x, y, _ = np.linalg.solve(as_array(info.k), (*camera.undistort(pixel[None])[0], 1))
    return float(x), float(y), 1.0
