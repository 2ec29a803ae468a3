"""The per-instant half of the network: it moves the keyframes, and corrects them with events."""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.models.layers import Detour, Residuals, Rise, as_input, conv, head, rectify
from evsr_ros.models.network import Depth, Options, Width
from evsr_ros.models.realtime import pixels
from evsr_ros.models.realtime.motion import CUE_CHANNELS, Motion, doubled, folded_conv, match_cues
from evsr_ros.models.upscaler import Upscaler

_PIXELS_PER_UNIT = 4.0
_ERROR_PER_UNIT = 0.02


class RendererOptions(Options):
    """Widths and numbers of convolutions at half, quarter and eighth size."""

    half: Width = 32
    quarter: Width = 48
    half_depth: Depth = 2
    quarter_depth: Depth = 2
    eighth_depth: Depth = 2
    context_depth: Depth = 2
    """Convolutions at half size that run once per interval."""
    motion_rounds: Depth = 2
    """How many of the motion network's refinements this mode runs."""
    rewarps: Depth = 0
    """Further corrections of the flow at each instant, from how the warped keyframes fit."""
    polish_blocks: Depth = 0
    """Residual blocks of an upscaler that runs on each instant, beside the keyframes' own."""


class Context(NamedTuple):
    """What an interval's instants share."""

    half: tuple[Tensor, Tensor]
    """Features at half size, for time 0 and time 1."""
    quarter: tuple[Tensor, Tensor]
    taylor: tuple[Tensor, Tensor]
    """(B, 2S, H/4, W/4): the flow to a source d intervals away is d * (first + d * second)."""


class Instant(NamedTuple):
    ycc: Tensor
    """(B, 3, H, W), at the input's size."""
    flow: Tensor
    """(B, 2S, H/2, W/2), to each source, in input pixels."""
    velocity: Tensor
    """(B, 2, H/4, W/4), in input pixels per interval."""
    controls: Tensor
    features: Tensor

    @property
    def gates(self) -> Tensor:
        """(B, 2, H/2, W/2): how much of each source's fine detail still holds."""
        return self.controls[:, pixels.GATES : pixels.ERROR].mul(2).sigmoid()

    @property
    def error(self) -> Tensor:
        """(B, 1, H/2, W/2): the absolute error to expect."""
        log_error = self.controls[:, pixels.ERROR : pixels.ERROR + 1]
        return log_error.clamp_max(4).exp() * _ERROR_PER_UNIT


class Rewarp(nn.Module):
    """Corrects the flow from how each warped keyframe differs from the integrated one."""

    def __init__(self, channels: int, depth: int, sources: int) -> None:
        super().__init__()
        self.cues = conv(sources * CUE_CHANNELS, channels)
        self.mix = head(channels, channels)
        self.body = Residuals(channels, depth)
        self.flow = head(channels, 2 * sources)

    def forward(self, x: Tensor, carried: Tensor, moved: Tensor) -> tuple[Tensor, Tensor]:
        small = functional.avg_pool2d(torch.cat([carried[:, :1], moved[:, :, 0].detach()], 1), 2)
        cues = torch.cat([match_cues(small[:, :1], y) for y in small[:, 1:].split(1, 1)], 1)
        x = self.body(self.mix(self.cues(as_input(cues, self.cues), x, relu=True), x))
        return x, self.flow(x).float()


class Renderer(nn.Module):
    """One mode's way from an interval's motion to its instants."""

    def __init__(self, options: RendererOptions, motion: tuple[int, int], causal: bool) -> None:
        """`motion` holds the widths of the motion network's features."""
        super().__init__()
        self.options, self.causal = options, causal
        half, quarter, sources = options.half, options.quarter, 1 if causal else 2
        self.context_rise = Rise(motion[1], motion[0])
        self.context_body = Residuals(motion[0], options.context_depth)
        self.context_half = nn.ModuleList(conv(motion[0], half, 1) for _ in range(2))
        self.context_quarter = nn.ModuleList(conv(motion[1], quarter, 1) for _ in range(2))
        self.context_taylor = head(motion[1], 4 * sources)

        self.stem = folded_conv(pixels.DESCRIPTION_CHANNELS, half)
        self.to_quarter = conv(half, quarter, stride=2)
        wide = options.eighth_depth
        self.eighth = Detour(quarter, quarter, wide) if wide else nn.Identity()
        self.quarter = Residuals(quarter, options.quarter_depth)
        self.motion = head(quarter, 2 * sources + 2, 1)
        self.rewarps = nn.ModuleList(
            Rewarp(quarter, options.quarter_depth, sources) for _ in range(options.rewarps)
        )
        self.up_half = Rise(quarter, half)
        self.misfit = conv(4 * sources, half)
        self.body = Residuals(half, options.half_depth)
        self.controls = head(half, pixels.CONTROL_CHANNELS, 1)
        self.polish = Upscaler(half, options.polish_blocks) if options.polish_blocks else None

    def context(self, motion: Motion) -> Context:
        """In `predict`, `motion` is that of the interval before."""
        x2 = self.context_body(rectify(self.context_rise(motion.coarse, motion.fine)))
        start2, end2 = (layer(x2) for layer in self.context_half)
        start4, end4 = (layer(motion.coarse) for layer in self.context_quarter)
        first, second = (self.context_taylor(motion.coarse).float() * _PIXELS_PER_UNIT).chunk(2, 1)
        midway = motion.flows[-1]
        steady = midway[:, :2] - midway[:, 2:] if self.causal else 2 * midway
        return Context((start2, end2), (start4, end4), (steady + first - 0.5 * second, second))

    def forward(
        self,
        context: Context,
        sources: list[Tensor],
        ends: Tensor,
        seen: Tensor,
        contrast: Tensor,
        time: Tensor,
        steps: ModuleType = pixels,
    ) -> Instant:
        """Render at (B,) `time`. `steps` is `pixels` or its compiled twin."""
        share = torch.zeros_like(time) if self.causal else time
        description, carried = steps.describe(ends, seen, contrast, share, self.causal)
        time = time[:, None, None, None]
        # A late keyframe takes `predict` past the times it has learned.
        phase = time.clamp_max(1).to(context.half[0].dtype)
        description = as_input(description, self.stem)
        x2 = self.stem(description, torch.lerp(*context.half, phase), relu=True)
        x4 = self.to_quarter(x2, torch.lerp(*context.quarter, phase), relu=True)
        x4 = self.quarter(self.eighth(x4))

        away = time if self.causal else torch.cat([time, time, 1 - time, 1 - time], 1)
        learned = self.motion(x4).float() * _PIXELS_PER_UNIT
        rate = torch.addcmul(*context.taylor, away.clamp_max(1)) + learned[:, 2:]
        flow = doubled(rate * away, x2)
        misfit, moved = steps.warp(sources, flow, carried)
        for rewarp in self.rewarps:
            x4, correction = rewarp(x4, carried, moved)
            rate = rate + 2 * correction
            flow = doubled(rate * away, x2)
            misfit, moved = steps.warp(sources, flow, carried)
        average = -rate if self.causal else (rate[:, 2:] - rate[:, :2]) * 0.5

        x2 = self.misfit(as_input(misfit, self.misfit), self.up_half(x4, x2), relu=True)
        x2 = self.body(x2)
        controls = self.controls(x2).float()
        ycc = steps.blend(controls, carried, moved, share)
        return Instant(ycc, flow, average + learned[:, :2], controls, x2)

    def own_detail(self, y: Tensor, instant: Instant, size: tuple[int, int]) -> Tensor | None:
        """The detail that `polish` finds in an instant's cropped luma, if this size has one."""
        if self.polish is None:
            return None
        return self.polish.detail(y, self.polish.features(y, instant.features), size)
