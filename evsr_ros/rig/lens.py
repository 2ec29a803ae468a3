"""One camera's size and lens, in the layout of ROS's camera calibration files."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Size = tuple[int, int]
"""(height, width)."""
Points = NDArray[np.float64]
"""(n, 2): x and y in pixels. (0, 0) is the centre of the top left pixel."""

_COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8,), "equidistant": (4,)}
_UNDISTORT_UNTIL = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)


def _flatten(value: Any) -> Any:
    """Take numbers as a flat list, as rows, or as ROS's `rows`, `cols` and `data`."""
    if isinstance(value, dict):
        value = value.get("data", value)
    if isinstance(value, np.ndarray):
        return value.ravel().tolist()
    if isinstance(value, list | tuple) and all(isinstance(row, list | tuple) for row in value):
        return [number for row in value for number in row]
    return value


Numbers = Annotated[tuple[float, ...], BeforeValidator(_flatten)]
Matrix = Annotated[tuple[float, ...], Field(min_length=9, max_length=9), BeforeValidator(_flatten)]


def label(size: Size) -> str:
    return f"{size[1]}x{size[0]}"


def as_array(matrix: tuple[float, ...]) -> NDArray[np.float64]:
    return np.array(matrix, np.float64).reshape(3, 3)


def transform(homography: NDArray[np.floating], points: Points) -> Points:
    """Apply a homography. Points that end up behind the camera become NaN."""
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / np.where(mapped[:, 2:] > 1e-12, mapped[:, 2:], np.nan)


def resizing(old: Size, new: Size) -> NDArray[np.float64]:
    """The homography of a resize, which keeps the picture's outer edges in place."""
    sy, sx = new[0] / old[0], new[1] / old[1]
    return np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])


def pixel_centres(size: Size) -> Points:
    """Every pixel, row by row."""
    return np.indices(size, np.float64)[::-1].reshape(2, -1).T.copy()


def inside(points: Points, size: Size) -> NDArray[np.bool_]:
    x, y = points.T
    return (x >= -0.5) & (x <= size[1] - 0.5) & (y >= -0.5) & (y <= size[0] - 0.5)


class Camera(BaseModel):
    """A sensor's size and, if it is known, its lens."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    image_width: int = Field(gt=0)
    image_height: int = Field(gt=0)
    camera_matrix: Matrix | None = None
    distortion_model: Literal["plumb_bob", "rational_polynomial", "equidistant"] = "plumb_bob"
    distortion_coefficients: Numbers = ()

    @model_validator(mode="before")
    @classmethod
    def _accept_a_whole_ros_file(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        unused = ("camera_name", "rectification_matrix", "projection_matrix")
        return {name: value for name, value in fields.items() if name not in unused}

    @model_validator(mode="after")
    def _check_lens(self) -> Camera:
        count, counts = (
            len(self.distortion_coefficients),
            _COEFFICIENT_COUNTS[self.distortion_model],
        )
        if count and count not in counts:
            raise ValueError(
                f"{self.distortion_model} takes {counts[-1]} coefficients, not {count}"
            )
        if count and self.camera_matrix is None:
            raise ValueError("distortion_coefficients need a camera_matrix")
        if self.camera_matrix and min(self.camera_matrix[0], self.camera_matrix[4]) <= 0:
            raise ValueError("the focal lengths in camera_matrix must be positive")
        if self.camera_matrix and self.camera_matrix[6:] != (0, 0, 1):
            raise ValueError("the last row of camera_matrix must be 0, 0, 1")
        return self

    @classmethod
    def of_size(cls, size: Size) -> Camera:
        return cls(image_width=size[1], image_height=size[0])

    @property
    def size(self) -> Size:
        return self.image_height, self.image_width

    def resized(self, size: Size) -> Camera:
        """The same view with another number of pixels."""
        fields = self.model_dump() | {"image_width": size[1], "image_height": size[0]}
        if self.camera_matrix:
            fields["camera_matrix"] = resizing(self.size, size) @ as_array(self.camera_matrix)
        return Camera.model_validate(fields)

    def undistort(self, points: Points) -> Points:
        """Where a pinhole camera with the same matrix would see these pixels."""
        if not (self.camera_matrix and self.distortion_coefficients):
            return points
        k, d = as_array(self.camera_matrix), np.array(self.distortion_coefficients)
        if self.distortion_model == "equidistant":
            return np.asarray(cv2.fisheye.undistortPoints(points[None], k, d, P=k), float).reshape(
                -1, 2
            )
        # The default of five iterations is pixels off in the corners of a wide lens. OpenCV 5
        # merged the function that takes a limit into the plain one.
        undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        ideal = undistort(points[:, None], k, d, R=np.eye(3), P=k, criteria=_UNDISTORT_UNTIL)
        return np.asarray(ideal).reshape(-1, 2)

    def distort(self, points: Points) -> Points:
        """The inverse of `undistort`; NaN where the lens model folds back on itself."""
        if not (self.camera_matrix and self.distortion_coefficients):
            return points
        k, d = as_array(self.camera_matrix), np.array(self.distortion_coefficients)
        rays = np.column_stack([transform(np.linalg.inv(k), points), np.ones(len(points))])
        lens = cv2.fisheye if self.distortion_model == "equidistant" else cv2
        pixels = np.concatenate(
            [  # In parts, because OpenCV also returns a Jacobian of 30 numbers a point.
                lens.projectPoints(part[None], np.zeros(3), np.zeros(3), k, d)[0].reshape(-1, 2)
                for part in np.array_split(rays, len(rays) // 65536 + 1)
            ]
        )
        comes_back = np.abs(self.undistort(pixels) - points).max(axis=1) < 0.5
        return np.where(comes_back[:, None], pixels, np.nan)
