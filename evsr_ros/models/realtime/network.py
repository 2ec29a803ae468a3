"""The real-time network as training sees it: its parts, its examples and its loss."""

from __future__ import annotations

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.errors import SettingsError
from evsr_ros.models.brightness import luma, to_rgb, to_ycc
from evsr_ros.models.interface import Mode
from evsr_ros.models.network import (
    Clips,
    Depth,
    Estimate,
    EventBatch,
    Examples,
    Network,
    Options,
    Pair,
    Width,
)
from evsr_ros.models.realtime import pixels
from evsr_ros.models.realtime.motion import (
    VOXEL_BINS,
    Motion,
    MotionNet,
    describe_pair,
    search_flow,
)
from evsr_ros.models.realtime.renderer import Context, Instant, Renderer, RendererOptions
from evsr_ros.models.upscaler import Upscaler, enlarge, resize

WINDOWS = {False: (-0.125, 0.125), True: (-0.125, -0.5)}
"""By causality: how far, in intervals, the two windows of events reach from the instant."""
_FLOW_WEIGHT = 0.002
_EARLIER = "earlier_"


class RealtimeOptions(Options):
    motion_widths: tuple[Width, Width, Width] = (32, 48, 64)
    motion_depth: Depth = 2
    upscaler_width: Width = 32
    upscaler_blocks: Depth = 3
    interpolate: RendererOptions = RendererOptions()
    predict: RendererOptions = RendererOptions()


class RealtimeNet(Network):
    """Enlarges each keyframe once and finds each interval's motion once.

    An instant then only moves and corrects them, with a few narrow convolutions.
    """

    options_type = RealtimeOptions
    modes: ClassVar[tuple[Mode, ...]] = ("interpolate", "predict")

    def __init__(self, options: RealtimeOptions) -> None:
        super().__init__(options)
        rounds = max(options.interpolate.motion_rounds, options.predict.motion_rounds)
        self.motion = MotionNet(options.motion_widths, options.motion_depth, rounds)
        self.upscaler = Upscaler(options.upscaler_width, options.upscaler_blocks)
        self.interpolate = Renderer(options.interpolate, options.motion_widths[:2], causal=False)
        self.predict = Renderer(options.predict, options.motion_widths[:2], causal=True)

    def find_motion(self, renderer: Renderer, rows: Examples) -> Motion:
        """`rows` holds an interval's `ycc0`, `ycc1`, `contrast`, `guess` from `search_flow`, and
        (B, 8, H, W) `tally`: its ON and OFF counts and its voxel grid."""
        ycc0, ycc1, tally = rows["ycc0"], rows["ycc1"], rows["tally"]
        described = describe_pair(ycc0, ycc1, tally[:, :2], tally[:, 2:], rows["contrast"])
        lumas = torch.cat([ycc0[:, :1], ycc1[:, :1]], 1)
        return self.motion(described, lumas, rows["guess"], renderer.options.motion_rounds)

    def find_detail(self, y: Tensor, size: tuple[int, int]) -> Tensor:
        """(B, 1, *size): what plain enlargement of a keyframe's luma misses."""
        return self.upscaler.detail(y, self.upscaler.features(y), size)

    def prepare(self, pair: Pair, size: tuple[int, int]) -> tuple[Pair, Examples, Context, Tensor]:
        rows = _pair_rows(pair, causal=False)
        ycc0, ycc1 = rows["ycc0"], rows["ycc1"]
        motion = self.find_motion(self.interpolate, rows)
        details = self.find_detail(torch.cat([ycc0, ycc1])[:, :1], size)
        return pair, rows, self.interpolate.context(motion), details

    def instant(self, prepared: tuple[Pair, Examples, Context, Tensor], time: Tensor) -> Estimate:
        pair, rows, context, details = prepared
        seen = _seen(pair.events, time, pair.image0.shape, causal=False)
        instant = _render(self.interpolate, context, rows, seen, time)
        size = details.shape[-2], details.shape[-1]
        if size == instant.ycc.shape[-2:]:
            return Estimate(to_rgb(instant.ycc), instant.velocity, instant.error)
        detail = _carried(instant, list(details.chunk(2)))
        own = self.interpolate.own_detail(instant.ycc[:, :1], instant, size)
        detail = detail if own is None else detail + own
        image = enlarge(to_rgb(instant.ycc), size) + detail
        return Estimate(image, instant.velocity, instant.error)

    def examples(self, clips: Clips) -> Examples:
        pair, shape = clips.pair, clips.pair.image0.shape
        if shape[-1] % 8:
            raise SettingsError(f"this network trains on crops that 8 divides, not {shape[-1]}")
        rows = _pair_rows(pair, causal=False) | _pair_rows(clips.earlier, causal=True)
        for name, causal in (("seen", False), ("seen_causal", True)):
            windows = [_seen(pair.events, time, shape, causal) for time in clips.times.unbind(1)]
            rows[name] = torch.stack(windows, 1)
        small = to_ycc(resize(clips.targets.flatten(0, 1), (shape[-2], shape[-1])))
        return rows | {
            "times": clips.times,
            "targets": luma(clips.targets).half(),
            "small_targets": small.unflatten(0, clips.times.shape),
            "keyframe": luma(clips.keyframes[:, 0]).half(),
            "motion": clips.motion,
            "midway": clips.midway,
        }

    def loss(self, examples: Examples, objective: str) -> Tensor:
        """`all` trains both modes and the upscaler together, and `upscaler` that alone."""
        if objective == "upscaler":
            pictures = examples["ycc0"][:, :1], examples["keyframe"].float()
            return self._keyframe_loss(*map(_varied, pictures))[0]
        ycc0, ycc1 = examples["ycc0"], examples["ycc1"]
        truth = examples["keyframe"].float()
        size = truth.shape[-2], truth.shape[-1]
        loss, details = truth.new_zeros(()), [torch.zeros_like(truth)] * 2
        # At scale 1 there is no detail to learn, and the upscaler must not unlearn it.
        if size != ycc0.shape[-2:]:
            loss, detail = self._keyframe_loss(ycc0[:, :1], truth)
            with torch.no_grad():
                details = [detail.detach(), self.find_detail(ycc1[:, :1], size)]
        motion = self.find_motion(self.interpolate, examples)
        for flow in motion.flows[1:]:
            loss = loss + _flow_loss(flow, examples["midway"][:, :4])
        loss = loss + _instant_loss(self.interpolate, motion, examples, details)
        past = {k.removeprefix(_EARLIER): v for k, v in examples.items() if k.startswith(_EARLIER)}
        motion = self.find_motion(self.predict, past)
        return loss + 0.7 * _instant_loss(self.predict, motion, examples, details[:1])

    def trained(self, objective: str) -> list[nn.Parameter]:
        if objective not in ("all", "upscaler"):
            raise SettingsError(f"the objective {objective!r} is neither all nor upscaler")
        return list((self if objective == "all" else self.upscaler).parameters())

    def _keyframe_loss(self, y: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        loss, detail = _enlarging_loss(self.upscaler, y, truth)
        return loss + _rms(enlarge(y, (truth.shape[-2], truth.shape[-1])) + detail - truth), detail


def _varied(pictures: Tensor) -> Tensor:
    """Each row mirrored and turned by its place in the batch, so that reuse shows it anew."""
    rows = [row.rot90(number, (1, 2)) for number, row in enumerate(pictures)]
    return torch.stack([row.flip(2) if n % 8 > 3 else row for n, row in enumerate(rows)])


def _enlarging_loss(
    upscaler: Upscaler, y: Tensor, truth: Tensor, context: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The loss of an upscaler at twice the size, and its detail at the size of `truth`."""
    size = truth.shape[-2], truth.shape[-1]
    twice = min(size[0], 2 * y.shape[-2]), min(size[1], 2 * y.shape[-1])
    features = upscaler.features(y, context)
    enlarged = enlarge(y, twice) + upscaler.detail(y, features, twice)
    return 0.3 * _rms(enlarged - resize(truth, twice)), upscaler.detail(y, features, size)


def _pair_rows(pair: Pair, causal: bool) -> Examples:
    batch, _, height, width = pair.image0.shape
    events = pair.events
    tally = pair.image0.new_zeros(2 + VOXEL_BINS, batch * height * width)
    pixels.count(tally[:2], events.index, events.weight)
    pixels.spread(tally[2:], events.time, events.index, events.weight, 0, 1 / (VOXEL_BINS - 1))
    ycc0, ycc1 = to_ycc(pair.image0), to_ycc(pair.image1)
    rows = {
        "ycc0": ycc0,
        "ycc1": ycc1,
        "tally": tally.view(-1, batch, height, width).transpose(0, 1),
        "contrast": pair.contrast,
        "guess": search_flow(ycc0[:, :1], ycc1[:, :1], causal),
    }
    return {_EARLIER * causal + name: column for name, column in rows.items()}


def _seen(events: EventBatch, time: Tensor, shape: torch.Size, causal: bool) -> Tensor:
    """(B, 4, H, W): the counts up to each sample's `time`, and the two windows near it."""
    batch, _, height, width = shape
    ahead = events.time - time[events.index // (height * width)]
    planes = time.new_zeros(4, batch * height * width)
    pixels.count(planes[:2], events.index, events.weight * (ahead <= 0))
    for plane, reach in zip(planes[2:].split(1), WINDOWS[causal], strict=True):
        weight = events.weight * ((ahead > 0) == (reach > 0))
        pixels.spread(plane, ahead, events.index, weight, 0, abs(reach))
    return planes.view(4, batch, height, width).transpose(0, 1)


def _render(
    renderer: Renderer, context: Context, rows: Examples, seen: Tensor, time: Tensor
) -> Instant:
    sources = [rows["ycc0"]] if renderer.causal else [rows["ycc0"], rows["ycc1"]]
    ends = torch.cat([sources[0][:, :1], sources[-1][:, :1], rows["tally"][:, :2]], 1)
    contrast = rows["earlier_contrast" if renderer.causal else "contrast"]
    return renderer(context, sources, ends, seen, contrast, time)


def _carried(instant: Instant, details: list[Tensor]) -> Tensor:
    shape = instant.ycc.shape[-2], instant.ycc.shape[-1]
    return pixels.carry_detail(details, instant.flow.detach(), instant.gates, shape)


def _instant_loss(
    renderer: Renderer, motion: Motion, examples: Examples, details: list[Tensor]
) -> Tensor:
    instants = examples["times"].shape[1]

    def each(x: Tensor) -> Tensor:
        """Rows in the order of (instant, sample)."""
        return torch.cat([x] * instants)

    def truth(name: str) -> Tensor:
        return examples[name].transpose(0, 1).flatten(0, 1).float()

    context = Context(*((each(first), each(second)) for first, second in renderer.context(motion)))
    shared = ("ycc0", "ycc1", "tally", "contrast", "earlier_contrast")
    rows = {name: each(examples[name]) for name in shared}
    seen = truth("seen_causal" if renderer.causal else "seen")
    instant = _render(renderer, context, rows, seen, truth("times"))

    targets, small, true_motion = truth("targets"), truth("small_targets"), truth("motion")
    y, left = instant.ycc[:, :1], targets - _carried(instant, [each(d) for d in details])
    miss, polishing = enlarge(y, (left.shape[-2], left.shape[-1])) - left, y.new_zeros(())
    if renderer.polish is not None and y.shape != left.shape:
        polishing, own = _enlarging_loss(renderer.polish, y, left.detach(), instant.features)
        miss = miss + own
    small_miss = instant.ycc - small
    error = (
        functional.interpolate(miss.detach().abs(), instant.error.shape[-2:], mode="area") + 1e-3
    )
    # The likelihood of a Laplace distribution: its best scale is the mean absolute error.
    surprise = (error / instant.error + instant.error.log()).mean()
    return (
        _rms(miss)
        + polishing
        + 0.3 * _rms(small_miss[:, :1])
        + 0.3 * _rms(small_miss[:, 1:])
        # Squares ignore the faint flicker that noise events leave in still parts.
        + 0.7 * small_miss[:, :1].abs().mean()
        + 1e-3 * surprise
        + _flow_loss(instant.flow, true_motion[:, : instant.flow.shape[1]]) / 2
        + _flow_loss(instant.velocity, true_motion[:, 4:])
    )


def _rms(miss: Tensor) -> Tensor:
    """Each picture's root mean square: like PSNR, it lets easy pictures count beside hard ones."""
    return (miss.square().mean((1, 2, 3)) + 1e-6).sqrt().mean()


def _flow_loss(flow: Tensor, truth: Tensor) -> Tensor:
    truth = functional.avg_pool2d(truth, truth.shape[-1] // flow.shape[-1])
    miss = ((flow - truth.nan_to_num()) * truth.isfinite()).unflatten(1, (-1, 2))
    distance = (miss.square().sum(2) + 1e-4).sqrt()
    return _FLOW_WEIGHT * (distance + 1).sqrt().mean() * 2
