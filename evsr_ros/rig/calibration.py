"""How an event sensor relates to a frame camera, and the YAML file that says so."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from evsr_ros.errors import SettingsError
from evsr_ros.models.interface import Contrast
from evsr_ros.rig.lens import (
    Camera,
    Matrix,
    Numbers,
    Points,
    Size,
    as_array,
    resizing,
    transform,
)

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 16
MAX_OFFSET_MS = 60_000

_Model = TypeVar("_Model", bound=BaseModel)


class Calibration(BaseModel):
    """Geometry, time offset and thresholds of a rig. The fields are the keys of the file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    event_camera: Camera
    frame_camera: Camera
    homography: Matrix | None = None
    """From event pixels to frame pixels, both undistorted where a lens is given."""
    rotation: Matrix | None = None
    """In place of a homography: a point p of the event camera is rotation p + translation_m."""
    translation_m: Numbers = Field(default=(0.0, 0.0, 0.0), min_length=3, max_length=3)
    distance_m: float | None = Field(default=None, gt=0)
    """The depth in front of the event camera at which the two views are made to agree."""
    time_offset_ms: float = Field(default=0.0, ge=-MAX_OFFSET_MS, le=MAX_OFFSET_MS)
    """Added to the events' times, after the clock has done its part."""
    contrast_on: float | None = Field(default=None, gt=0, le=5)
    contrast_off: float | None = Field(default=None, gt=0, le=5)

    @model_validator(mode="after")
    def _check(self) -> Calibration:
        if (self.homography is None) == (self.rotation is None):
            raise ValueError("give either a homography or a rotation")
        if (self.contrast_on is None) != (self.contrast_off is None):
            raise ValueError("give both contrast_on and contrast_off, or neither")
        if self.rotation is None and (any(self.translation_m) or self.distance_m):
            raise ValueError("translation_m and distance_m go with a rotation, not a homography")
        if any(self.translation_m) and self.distance_m is None:
            raise ValueError("translation_m needs distance_m, the depth of the scene")
        if self.rotation is not None:
            rotation = as_array(self.rotation)
            if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01):
                raise ValueError("rotation is not a rotation matrix")
        if np.linalg.matrix_rank(self.matrix) < 3:
            raise ValueError("the mapping from events to frames has no inverse")
        return self

    @classmethod
    def scaled(cls, event_size: Size, frame_size: Size) -> Calibration:
        """Two sensors with the same view."""
        return cls(
            event_camera=Camera.of_size(event_size),
            frame_camera=Camera.of_size(frame_size),
            homography=tuple(resizing(event_size, frame_size).flat),
        )

    def resized(self, event_size: Size, frame_size: Size) -> Calibration:
        """The same rig after its events and frames have been resized."""
        fields = self.model_dump()
        fields["event_camera"] = self.event_camera.resized(event_size)
        fields["frame_camera"] = self.frame_camera.resized(frame_size)
        if self.homography:
            fields["homography"] = (
                resizing(self.frame_camera.size, frame_size)
                @ self.matrix
                @ resizing(event_size, self.event_camera.size)
            )
        return Calibration(**fields)

    @property
    def time_offset_ns(self) -> int:
        return round(self.time_offset_ms * 1e6)

    @property
    def contrast(self) -> Contrast | None:
        if self.contrast_on is None or self.contrast_off is None:
            return None
        return Contrast(self.contrast_on, self.contrast_off)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The homography between undistorted pixels, however the geometry was given."""
        if self.rotation is None:
            matrix = as_array(self.homography or ())
            # Its scale is free, but `transform` reads the sign as in front or behind.
            height, width = self.event_camera.size
            return matrix if matrix[2] @ (width / 2, height / 2, 1) > 0 else -matrix
        k_event, k_frame = self.event_camera.camera_matrix, self.frame_camera.camera_matrix
        if k_event is None or k_frame is None:
            raise ValueError("a rotation needs the camera_matrix of both cameras")
        plane = np.outer(self.translation_m, (0, 0, 1 / (self.distance_m or np.inf)))
        rays = as_array(self.rotation) + plane
        return as_array(k_frame) @ rays @ np.linalg.inv(as_array(k_event))

    def to_frame(self, points: Points) -> Points:
        """Where points of the event sensor lie in the frame; NaN for those with no place."""
        ideal = transform(self.matrix, self.event_camera.undistort(points))
        return self.frame_camera.distort(ideal)

    def to_sensor(self, points: Points) -> Points:
        """The inverse of `to_frame`."""
        ideal = transform(np.linalg.inv(self.matrix), self.frame_camera.undistort(points))
        return self.event_camera.distort(ideal)

    @classmethod
    def load(cls, path: str | Path) -> Calibration:
        """Read a calibration file, or raise `SettingsError`."""
        fields = _read_yaml(path, "calibration")
        if not isinstance(fields, dict) or "format_version" not in fields:
            raise SettingsError(f"{path} is not a calibration: it has no format_version")
        version = fields.pop("format_version")
        version = version if isinstance(version, int | float | str) else "unknown"
        if str(version) != str(FORMAT_VERSION):
            raise SettingsError(
                f"calibration {path} has format_version {version}; "
                f"this release reads {FORMAT_VERSION}"
            )
        return _validated(cls, fields, f"calibration {path}")

    def save(self, path: str | Path) -> None:
        fields = {"format_version": FORMAT_VERSION}
        fields |= self.model_dump(mode="json", exclude_defaults=True)
        for name in fields.keys() & {"homography", "rotation"}:
            fields[name] = np.reshape(fields[name], (3, 3)).tolist()
        text = yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)
        Path(path).write_text(text, encoding="utf-8")


def load_lens(path: str | Path) -> Camera:
    """Read the file that ROS's `camera_calibration` writes, or raise `SettingsError`."""
    return _validated(Camera, _read_yaml(path, "lens file"), f"lens file {path}")


def _read_yaml(path: str | Path, kind: str) -> Any:
    try:
        with Path(path).expanduser().open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise SettingsError(f"{kind} {path} is over {MAX_FILE_BYTES} bytes")
        return yaml.safe_load(text)
    except OSError as error:
        raise SettingsError(f"cannot read {kind} {path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise SettingsError(f"{kind} {path} is not valid YAML: {cause}") from error


def _validated(model: type[_Model], fields: Any, source: str) -> _Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = [".".join(map(str, first["loc"]))] if first["loc"] else []
        cause = ": ".join([*where, first["msg"].removeprefix("Value error, ")])
        raise SettingsError(f"{source}: {cause}") from error
