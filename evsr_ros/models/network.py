"""What training and streaming ask of a torch network, and the tensors that they give it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from evsr_ros.models.interface import Mode

Width = Annotated[int, Field(ge=1, le=1024)]
Depth = Annotated[int, Field(ge=0, le=64)]

Examples = dict[str, Tensor]
"""Dense tensors that share their first dimension: one row a training example."""


@dataclass(frozen=True)
class EventBatch:
    """The events of a batch of keyframe pairs, in no particular order."""

    time: Tensor
    """(N,) float32: 0 at the first keyframe and 1 at the second."""
    index: Tensor
    """(N,) int32: (sample * height + y) * width + x."""
    weight: Tensor
    """(N,) float32: thresholds crossed, positive for brighter."""


@dataclass(frozen=True)
class Pair:
    """A batch of two keyframes and the events between them."""

    image0: Tensor
    """(B, 3, H, W) from 0 to 1; grey is three equal channels."""
    image1: Tensor
    events: EventBatch
    contrast: Tensor
    """(B, 2): the fitted ON and OFF thresholds."""


@dataclass(frozen=True)
class Clips:
    """A training batch: a pair, and the truth at T instants of it."""

    pair: Pair
    times: Tensor
    """(B, T) from 0 to 1."""
    targets: Tensor
    """(B, T, 3, H', W'): the true frames at the output size."""
    keyframes: Tensor
    """(B, 2, 3, H', W'): the true frames at times 0 and 1."""
    motion: Tensor
    """(B, T, 6, H, W) in input pixels: x and y of the flow to time 0, to time 1, and of the
    velocity per interval. NaN where it is not known, as in footage."""
    earlier: Pair
    """The interval that ends where `pair` starts, for causal models."""
    midway: Tensor
    """(B, 6, H, W): `motion` at time 0.5."""


@dataclass(frozen=True)
class Estimate:
    """A network's answer for one instant."""

    image: Tensor
    """(B, 3, H', W'), nominally from 0 to 1."""
    velocity: Tensor
    """(B, 2, h, w) at any resolution, in input pixels per keyframe interval."""
    error: Tensor
    """(B, 1, h, w) at any resolution: the absolute error to expect, on the image's scale."""


class Options(BaseModel):
    """A network's sizes and switches, stored in its checkpoints."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Network(nn.Module, ABC):
    """A model that works in two steps: once per keyframe pair, then for each instant."""

    options_type: ClassVar[type[Options]]
    modes: ClassVar[tuple[Mode, ...]] = ("interpolate",)

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options

    @abstractmethod
    def prepare(self, pair: Pair, size: tuple[int, int]) -> Any:
        """Do all that does not depend on the instant, for (height, width) output."""

    @abstractmethod
    def instant(self, prepared: Any, time: Tensor) -> Estimate:
        """Render each sample at its (B,) `time`, from 0 to 1."""

    def picture(self, prepared: Any, time: Tensor) -> Tensor:
        """The image of `instant` alone, where that is cheaper."""
        return self.instant(prepared, time).image

    @abstractmethod
    def examples(self, clips: Clips) -> Examples:
        """Turn clips into what `loss` needs. No weight is used, so the result can be reused."""

    @abstractmethod
    def loss(self, examples: Examples, objective: str) -> Tensor:
        """The scalar to minimise for a stage's `objective`.

        It never waits for the device or copies from the host, so a CUDA graph can hold it.
        """

    def trained(self, objective: str) -> list[nn.Parameter]:
        """The weights that an objective changes; the rest are frozen meanwhile."""
        return list(self.parameters())
