"""The proxy-and-warping network's sizes and switches. The defaults are the paper's."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, model_validator

from evsr_ros.models.hourglass import Widths
from evsr_ros.models.network import Options


class ProxyWarpOptions(Options):
    """docs/papers.md describes each."""

    bins: int = Field(5, ge=2, le=64)
    synthesis_widths: Widths = (32, 64, 128, 256, 512, 512)
    flow_widths: Widths = (32, 64, 128, 256, 512, 512)
    fusion_widths: Widths = (32, 64, 128, 256)
    image_flow: Literal["dis", "network"] = "dis"
    perceptual_weight: float = Field(1, ge=0, le=100)

    # The paper's ablations, table III a to e.
    output: Literal["averaging", "synthesis", "warping"] = "averaging"
    proxies: tuple[Annotated[int, Field(ge=1, le=16)], ...] = Field(
        (1, 2), min_length=1, max_length=4
    )
    guidance: Literal["events", "images"] = "events"
    event_update: bool = True

    # Departures, which let a small network learn in minutes.
    event_integration: bool = False
    residuals: bool = False
    context: bool = False
    flow_supervision: float = Field(0, ge=0, le=100)

    @model_validator(mode="after")
    def _has_a_use_for_events(self) -> ProxyWarpOptions:
        if self.guidance == "images" and not self.event_update:
            raise ValueError("guidance 'images' has no event update to switch off")
        return self
