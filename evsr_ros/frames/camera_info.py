"""A camera's calibration, carried over to the enlarged frames."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from evsr_ros.frames.types import CameraInfo


def from_message(msg: Any) -> CameraInfo:
    """From rclpy's or rosbags' `sensor_msgs/CameraInfo`."""

    def numbers(name: str) -> tuple[float, ...]:
        ros1_name = name.upper()
        return tuple(map(float, getattr(msg, name if hasattr(msg, name) else ros1_name)))

    return CameraInfo(
        width=msg.width,
        height=msg.height,
        distortion_model=msg.distortion_model,
        d=numbers("d"),
        k=numbers("k"),
        r=numbers("r"),
        p=numbers("p"),
        binning_x=msg.binning_x,
        binning_y=msg.binning_y,
        roi=(msg.roi.x_offset, msg.roi.y_offset, msg.roi.width, msg.roi.height),
        do_rectify=bool(msg.roi.do_rectify),
    )


def rescaled(
    info: CameraInfo, input_size: tuple[int, int], output_size: tuple[int, int]
) -> CameraInfo:
    """The calibration of images enlarged from `input_size` to `output_size`, (height, width).

    Binning and the region of interest are folded into the matrices, so that the result describes
    the output's own pixels. An uncalibrated camera's zeros stay zeros.
    """
    height, width = output_size
    x_offset, y_offset, roi_width, roi_height = info.roi
    scale_x = width / _sensor_extent(input_size[1], roi_width or info.width, info.binning_x)
    scale_y = height / _sensor_extent(input_size[0], roi_height or info.height, info.binning_y)
    to_output = np.array(
        [
            [scale_x, 0.0, (0.5 - x_offset) * scale_x - 0.5],
            [0.0, scale_y, (0.5 - y_offset) * scale_y - 0.5],
            [0.0, 0.0, 1.0],
        ]
    )

    def moved(matrix: tuple[float, ...]) -> tuple[float, ...]:
        if matrix[0] == 0:  # A focal length of zero is how ROS says "not calibrated".
            return matrix
        return tuple((to_output @ np.reshape(matrix, (3, -1))).ravel().tolist())

    return replace(
        CameraInfo(width, height, info.distortion_model, info.d),
        k=moved(info.k),
        r=info.r,
        p=moved(info.p),
    )


def _sensor_extent(image_pixels: int, window_pixels: int, binning: int) -> int:
    """How many of the calibration's pixels the image spans along one axis."""
    binning = max(binning, 1)
    if window_pixels == 0 or window_pixels // binning == image_pixels:
        return image_pixels * binning  # Binning drops any remainder.
    return window_pixels  # The images were resized on their way, and the calibration was not.
