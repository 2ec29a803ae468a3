"""The one definition of the settings: ROS parameters, YAML files, launch arguments and flags."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from evsr_ros.errors import SettingsError

MAX_OUTPUT_SIDE = 16384
MAX_OUTPUT_PIXELS = 8192 * 4608
MIN_RATE_HZ = 0.01
RUN_TIME_SETTINGS = ("mode", "scale", "factor", "rate")
"""These can change while frames flow. The others are fixed at start-up."""
LIVE_SETTINGS = ("event_timeout_s", "max_delay_s")
"""These have no effect on a recording."""

_MAX_FILE_BYTES = 2**20
_NOT_SETTINGS = ("use_sim_time", "qos_overrides", "start_type_description_service")
"""Parameters that only the node reads."""


class Settings(BaseModel):
    """Every value is a bool, int, float or str, because a ROS parameter cannot be None."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    mode: Literal["interpolate", "predict"] = Field(
        default="interpolate",
        description="interpolate: between two keyframes, one period late. "
        "predict: from the last keyframe and the events since, milliseconds late.",
    )
    scale: float = Field(
        default=2.0, ge=1, le=12, description="The output's size over the input's."
    )
    factor: int = Field(default=8, ge=1, le=1000, description="Frames per keyframe interval.")
    rate: float = Field(
        default=0.0,
        ge=0,
        le=10000,
        description="Frames per second, in place of factor. Unset when 0.",
    )
    model: str = Field(
        default="fast",
        min_length=1,
        description="fast, fine, evtaylor, proxywarp, physics, or the path of a checkpoint.",
    )
    device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="cpu, cuda or cuda:N. auto takes CUDA where there is one.",
    )
    clock: Literal["auto", "shared", "estimated", "trigger"] = Field(
        default="auto",
        description="How event times relate to image stamps. auto follows the encoding.",
    )
    threads: int = Field(
        default=0, ge=0, le=1024, description="CPU threads for the model. 0 takes every core."
    )
    calibration: str = Field(
        default="", description="The file that maps events onto the frame, from evsr calibrate."
    )
    image_bits: int = Field(
        default=0,
        ge=0,
        le=16,
        description="How many bits of a 16-bit image the camera uses. 0 finds that out.",
    )
    trigger_channel: int = Field(
        default=-1,
        ge=-1,
        le=255,
        description="The trigger input that carries the exposure signal. -1 takes any.",
    )
    trigger_level: int = Field(
        default=1, ge=0, le=1, description="The signal's level at the start of an exposure."
    )
    hot_pixel_filter: bool = Field(
        default=True, description="Ignore pixels that keep firing while their neighbours do not."
    )
    event_timeout_s: float = Field(
        default=0.05,
        ge=0.001,
        le=60,
        description="Live: how long a frame waits for a silent event stream.",
    )
    image_timeout_s: float = Field(
        default=0.5,
        ge=0.001,
        le=60,
        description="predict stops this long after the last keyframe, or two periods if longer.",
    )
    max_delay_s: float = Field(
        default=0.1,
        ge=0.001,
        le=60,
        description="Live: a frame that falls this far behind its input is skipped.",
    )
    buffer_s: float = Field(
        default=5.0,
        ge=0.1,
        le=60,
        description="The longest interval between keyframes that is filled with frames, "
        "and the longest that keyframes from a file wait for their events.",
    )

    @field_validator("*", mode="before")
    @classmethod
    def _plain_value(cls, value: Any, info: ValidationInfo) -> Any:
        default = cls.model_fields[str(info.field_name)].default
        if isinstance(value, bool) and not isinstance(default, bool):
            raise ValueError("input should not be true or false")
        if info.field_name in ("rate", "calibration") and value in (None, ""):
            return default
        return value.__fspath__() if hasattr(value, "__fspath__") else value

    @field_validator("rate")
    @classmethod
    def _usable_rate(cls, rate: float) -> float:
        if 0 < rate < MIN_RATE_HZ:
            raise ValueError(f"input should be at least {MIN_RATE_HZ}")
        return rate

    def changed(self, **values: Any) -> Settings:
        """A validated copy with other values."""
        return make_settings(**{**self.model_dump(), **values})

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        """The (height, width) that keyframes of this size come out at."""
        size = round(height * self.scale), round(width * self.scale)
        if max(size) > MAX_OUTPUT_SIDE or size[0] * size[1] > MAX_OUTPUT_PIXELS:
            raise SettingsError(
                f"scale {self.scale:g} turns {width}x{height} into {size[1]}x{size[0]}, past the "
                f"limit of {MAX_OUTPUT_PIXELS:,} pixels and {MAX_OUTPUT_SIDE} a side"
            )
        return size


def make_settings(**values: Any) -> Settings:
    """Validate `values`, which may be text as on a command line. Raises `SettingsError`."""
    try:
        return Settings(**values)
    except ValidationError as error:
        raise SettingsError("; ".join(map(_explain, error.errors()))) from None


def load_settings(path: str | Path, node: str | None = None) -> Settings:
    """Read a ROS parameter file, or a plain YAML mapping of settings.

    `node` is a full name such as /left/evsr, for a file that has sections for several. A
    `calibration` or `model` file that lies beside the file is found from any folder.
    """
    path = Path(path)
    with _reading(path):
        parameters = _parameters(path, node)
        values = {name: value for name, value in parameters.items() if not _is_for_node(name)}
        for name in ("calibration", "model"):
            beside = path.parent / str(values.get(name) or "")
            if beside.suffix and beside.is_file():
                values[name] = beside.absolute()
        return make_settings(**values)


def node_parameters(path: str | Path, node: str | None = None) -> dict[str, Any]:
    """The parameters in such a file that are ROS's own, and so no settings."""
    with _reading(Path(path)):
        parameters = _parameters(Path(path), node)
    return {name: value for name, value in parameters.items() if _is_for_node(name)}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, SettingsError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise SettingsError(f"{path}: {cause}") from None


def _is_for_node(name: str) -> bool:
    return name.split(".")[0] in _NOT_SETTINGS


def _parameters(path: Path, node: str | None) -> dict[str, Any]:
    with path.open("rb") as file:
        text = file.read(_MAX_FILE_BYTES + 1)
    if len(text) > _MAX_FILE_BYTES:
        raise SettingsError(f"over the limit of {_MAX_FILE_BYTES:,} bytes for a settings file")
    document = yaml.safe_load(text)
    if not isinstance(document, dict):
        raise SettingsError("expected a mapping of settings, or a ROS parameter file")
    nodes = dict(_nodes(document, ""))
    if node is None:
        ours = [name for name in nodes if name.rsplit("/", 1)[-1] in ("evsr", "*", "**")]
    else:
        ours = [name for name in nodes if _matches(name, node)]
    if nodes and (not ours or sum("*" not in name for name in ours) > 1):
        wanted = node or "one node evsr"
        raise SettingsError(f"expected parameters for {wanted} or /**, not {', '.join(nodes)}")
    ours.sort(key=lambda name: "*" not in name)  # The node's own section wins over a wildcard.
    sections = [nodes[name] for name in ours] if nodes else [document]
    return {str(name): value for section in sections for name, value in section.items()}


def _matches(pattern: str, node: str) -> bool:
    """In a section's name, * stands for one part of a node's name and ** for any number."""
    expression = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
    return re.fullmatch(expression, node) is not None


def _nodes(tree: dict[Any, Any], name: str) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each node's name and parameters. Namespaces may be nested mappings."""
    for key, branch in tree.items():
        if key == "ros__parameters" and isinstance(branch or {}, dict):
            yield name, branch or {}
        elif isinstance(branch, dict):
            yield from _nodes(branch, f"{name}/{str(key).strip('/')}")


def value_range(name: str) -> tuple[float, float] | None:
    """The lowest and highest value of a numeric setting."""
    limits = Settings.model_fields[name].metadata
    lowest = [limit.ge for limit in limits if hasattr(limit, "ge")]
    highest = [limit.le for limit in limits if hasattr(limit, "le")]
    return (lowest[0], highest[0]) if lowest else None


def _explain(error: Any) -> str:
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        close = get_close_matches(name, Settings.model_fields, n=1)
        return f"there is no setting {name!r}" + (f" (did you mean {close[0]}?)" if close else "")
    reason = error["msg"].removeprefix("Value error, ").replace("Input", "input", 1)
    if error["type"] in ("greater_than_equal", "less_than_equal") and (span := value_range(name)):
        reason = f"input should be from {span[0]:g} to {span[1]:g}"
    elif name == "device":
        reason = "input should be auto, cpu, cuda or cuda:N"
    return f"{name} {error['input']!r} is not valid: {reason.removeprefix('input ')}"
