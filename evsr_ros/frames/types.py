"""The pictures that go into the pipeline and come out of it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Keyframe:
    """One picture from the frame camera."""

    stamp_ns: int
    image: NDArray[np.float32]
    """(height, width, 1 or 3), grey or RGB, from 0 to 1, contiguous."""
    frame_id: str = ""
    white: int = 255
    """The camera's value for full brightness."""


@dataclass(frozen=True)
class CameraInfo:
    """The fields of `sensor_msgs/CameraInfo`, without its header."""

    width: int
    height: int
    distortion_model: str = ""
    d: tuple[float, ...] = ()
    k: tuple[float, ...] = (0.0,) * 9
    r: tuple[float, ...] = (0.0,) * 9
    p: tuple[float, ...] = (0.0,) * 12
    binning_x: int = 0
    binning_y: int = 0
    roi: tuple[int, int, int, int] = (0, 0, 0, 0)
    """x offset, y offset, width, height."""
    do_rectify: bool = False


@dataclass(frozen=True)
class Frame:
    """One output picture, with the optional outputs that were asked for."""

    stamp_ns: int
    image: NDArray[np.uint8]
    """(height, width, 1 or 3), grey or RGB, contiguous."""
    frame_id: str = ""
    is_keyframe: bool = False
    camera_info: CameraInfo | None = None
    flow: NDArray[np.float32] | None = None
    """(height, width, 2): x right and y down, in output pixels per second."""
    confidence: NDArray[np.uint8] | None = None
    """(height, width): 255 trusted, 0 not."""
    events: NDArray[np.float32] | None = None
    """At the keyframes' size: thresholds crossed in the last 10 ms, positive if brighter."""
