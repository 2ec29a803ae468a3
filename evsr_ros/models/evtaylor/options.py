"""EvTaylor-Net's sizes and switches. The defaults are the paper's."""

from __future__ import annotations

from pydantic import Field, model_validator

from evsr_ros.models.hourglass import Width, Widths
from evsr_ros.models.network import Options


class EvTaylorOptions(Options):
    """docs/papers.md describes each."""

    channels: Width = 64
    bins: int = Field(8, ge=2, le=64)
    frame_blocks: int = Field(5, ge=0, le=64)
    alignment_levels: int = Field(3, ge=1, le=5)
    alignment_groups: Width = 8
    trunk_blocks: int = Field(40, ge=0, le=128)
    event_blocks: int = Field(10, ge=0, le=64)
    derivative_widths: Widths = (64, 128, 256, 512, 512)
    occlusion_widths: Widths = (64, 128, 256, 512)
    inr_widths: Widths = (64, 64, 256)
    splatted_channels: Width = 64
    decoder_widths: Widths = (64, 64, 64, 256)
    frequency: float = Field(30, gt=0, le=100)
    charbonnier_epsilon: float = Field(1e-3, gt=0, le=1)

    # The paper's ablations.
    order: int = Field(3, ge=1, le=8)
    taylor: bool = True
    occlusion: bool = True
    relative_time: bool = False
    residual_features: bool = True

    # Departures, which let a small network learn in minutes.
    event_integration: bool = False
    integration_widths: Widths = (32, 48, 64)
    motion_skip: bool = False
    flow_supervision: float = Field(0, ge=0, le=100)

    @model_validator(mode="after")
    def _groups_divide_channels(self) -> EvTaylorOptions:
        if self.channels % self.alignment_groups:
            raise ValueError("channels must be a multiple of alignment_groups")
        return self
