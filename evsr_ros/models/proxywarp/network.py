"""The proxy-and-warping network as a whole (figure 1 of the paper), and its training stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.errors import ModelError
from evsr_ros.events import tensors
from evsr_ros.models.disagreement import expected_error
from evsr_ros.models.hourglass import both, each, plane
from evsr_ros.models.network import Clips, Estimate, EventBatch, Examples, Network, Pair
from evsr_ros.models.proxywarp.flow import choose_image_flow
from evsr_ros.models.proxywarp.fusion import AttentionAveraging
from evsr_ros.models.proxywarp.options import ProxyWarpOptions
from evsr_ros.models.proxywarp.synthesis import ProxyGuidedSynthesis
from evsr_ros.models.proxywarp.warping import EventGuidedWarping, Warped
from evsr_ros.models.upscaler import Upscaler, resize
from evsr_ros.training.losses import charbonnier, flow_error, perceptual

_JOINT_MODULE_WEIGHT = 0.03  # of each module's own loss, beside that of the enlarged frame
_ENLARGEMENT_EPSILON = 0.08  # mostly squared error, which hedges where events are in doubt
_TWICE_WEIGHT = 0.3


@dataclass(frozen=True)
class Prepared:
    """All that no instant changes."""

    size: tuple[int, int]
    images: Tensor
    """(B, 2, 3, H, W)."""
    image_flows: Tensor
    """(B, 2, 2, H, W): F(0 to 1) and F(1 to 0)."""
    events: EventBatch


class ProxyWarpNet(Network):
    """Averages a frame synthesised from events with one warped by event-guided flow."""

    options_type = ProxyWarpOptions
    options: ProxyWarpOptions

    def __init__(self, options: ProxyWarpOptions) -> None:
        super().__init__(options)
        self.image_flow = choose_image_flow(needs_network=options.image_flow == "network")
        self.synthesis = ProxyGuidedSynthesis(options)
        self.warping = EventGuidedWarping(options)
        self.averaging = AttentionAveraging(
            options, context_channels=2 * (2 + options.bins + 3) + 1
        )
        self.upscaler = Upscaler(channels=32, blocks=3)

    def prepare(self, pair: Pair, size: tuple[int, int]) -> Prepared:
        events, first, second = pair.events, pair.image0, pair.image1
        if self.options.event_integration:
            shape = (len(first), first.shape[-2], first.shape[-1])
            events = tensors.in_log_brightness(events, shape, pair.contrast)
        flows = self.image_flow(both(first, second), both(second, first)).unflatten(0, (-1, 2))
        return Prepared(size, torch.stack([first, second], 1), flows, events)

    def instant(self, prepared: Prepared, time: Tensor) -> Estimate:
        inputs = self._inputs(prepared, time)
        synthesised, candidates = self._synthesise(inputs)
        warped = self._warp(inputs)
        frame = self._output(inputs, synthesised, warped)
        # The paper's network is for the instants strictly between the keyframes.
        for end, keyframe in enumerate(prepared.images.unbind(1)):
            frame = keyframe.where((time == end)[:, None, None, None], frame)
        to_first, to_second = each(warped.flows)
        scale = prepared.size[1] / frame.shape[-1]
        # Wrong events set the two directions apart, and a wrong flow the two modules.
        rivals = (candidates[0], candidates[1]), (synthesised, warped.frame)
        by_events, by_flow = (expected_error(*pair, time, scale) for pair in rivals)
        return Estimate(
            image=self.upscaler(frame, prepared.size),
            velocity=to_second - to_first,
            error=(by_events + by_flow) / 2,
        )

    def examples(self, clips: Clips) -> Examples:
        """One row for each instant of each clip."""
        prepared = self.prepare(clips.pair, (clips.targets.shape[-2], clips.targets.shape[-1]))
        instants = [self._inputs(prepared, time) for time in clips.times.unbind(1)]
        examples = {
            name: torch.stack([instant[name] for instant in instants], dim=1).flatten(0, 1)
            for name in instants[0]
        }
        examples["target"] = clips.targets.flatten(0, 1)
        input_size = (prepared.images.shape[-2], prepared.images.shape[-1])
        examples["truth"] = resize(examples["target"], input_size).clamp(0, 1)
        if self.options.flow_supervision:
            examples["flows"] = clips.motion[:, :, :4].flatten(0, 1)
        return examples

    def loss(self, examples: Examples, objective: str) -> Tensor:
        """The paper's `synthesis`, `warping` and `averaging`; our `upscaler`; or all, `joint`."""
        self._modules_of(objective)
        truth, target = examples["truth"].float(), examples["target"]
        if objective == "upscaler":
            if target.shape == truth.shape:
                raise ModelError("the upscaler objective needs a scale above 1")
            return self._enlargement_loss(truth, target)
        if objective == "synthesis":
            return self._reconstruction(*self._synthesise(examples), truth)
        if objective == "warping":
            return self._warping_loss(self._warp(examples), examples)
        with torch.set_grad_enabled(torch.is_grad_enabled() and objective == "joint"):
            (synthesised, candidates), warped = self._synthesise(examples), self._warp(examples)
        averaged = self._average(examples, synthesised, warped)
        if objective == "averaging":
            return self._reconstruction(averaged, [], truth)
        modules = self._reconstruction(synthesised, candidates, truth)
        modules = modules + self._warping_loss(warped, examples)
        return self._enlargement_loss(averaged, target) + _JOINT_MODULE_WEIGHT * modules

    def trained(self, objective: str) -> list[nn.Parameter]:
        return [weight for module in self._modules_of(objective) for weight in module.parameters()]

    def _modules_of(self, objective: str) -> list[nn.Module]:
        stages = dict(self.named_children())
        if objective == "joint":
            return list(stages.values())
        if objective not in stages:
            known = ", ".join([*stages, "joint"])
            raise ModelError(f"proxywarp has no objective '{objective}', only {known}")
        return [stages[objective]]

    def _inputs(self, prepared: Prepared, time: Tensor) -> Examples:
        """What the modules need of one instant. Dimension 1 is the keyframe: first or second."""
        shape = (len(time), prepared.images.shape[-2], prepared.images.shape[-1])
        start, end = torch.zeros_like(time), torch.ones_like(time)

        def cut(first: Tensor, last: Tensor, count: int) -> list[Tensor]:
            edges = [first, *(first.lerp(last, i / count) for i in range(1, count)), last]
            spans = (tensors.between(prepared.events, shape, *span) for span in pairwise(edges))
            return [tensors.event_volume(span, shape, self.options.bins) for span in spans]

        counts = {1, *self.options.proxies}
        before = {count: cut(start, time, count) for count in counts}
        after = {count: cut(time, end, count) for count in counts}
        from_first = [volume for count in self.options.proxies for volume in before[count]]
        from_second = [
            tensors.reverse_volume(volume)
            for count in self.options.proxies
            for volume in reversed(after[count])
        ]
        return {
            "images": prepared.images,
            "image_flows": prepared.image_flows,
            "time": time,
            "slices": torch.stack([torch.stack(from_first, 1), torch.stack(from_second, 1)], 1),
            "volumes": torch.stack([tensors.reverse_volume(before[1][0]), after[1][0]], dim=1),
        }

    def _synthesise(self, inputs: Examples) -> tuple[Tensor, Sequence[Tensor]]:
        return self.synthesis(*_directions(inputs, "images", "slices", "volumes"), inputs["time"])

    def _warp(self, inputs: Examples) -> Warped:
        return self.warping(
            *_directions(inputs, "images", "image_flows", "volumes"), inputs["time"]
        )

    def _average(self, inputs: Examples, synthesised: Tensor, warped: Warped) -> Tensor:
        (volumes,) = _directions(inputs, "volumes")
        misfit = both(*(candidate - synthesised for candidate in warped.candidates)) * 4
        context = torch.cat([warped.flows.asinh(), volumes.asinh(), misfit], dim=1)
        time = plane(inputs["time"] * 2 - 1, synthesised)
        return self.averaging(synthesised, warped.frame, *each(context), time)

    def _output(self, inputs: Examples, synthesised: Tensor, warped: Warped) -> Tensor:
        if self.options.output == "averaging":
            return self._average(inputs, synthesised, warped)
        return synthesised if self.options.output == "synthesis" else warped.frame

    def _reconstruction(self, frame: Tensor, candidates: Sequence[Tensor], truth: Tensor) -> Tensor:
        """Equations 3 and 4."""
        frames = [frame, *candidates]
        loss = _summed_l1(frames, truth)
        if self.options.perceptual_weight:
            loss = loss + self.options.perceptual_weight * perceptual(frames, truth)
        return loss

    def _enlargement_loss(self, frame: Tensor, target: Tensor) -> Tensor:
        def error(large: Tensor) -> Tensor:
            enlarged = self.upscaler(frame, (large.shape[-2], large.shape[-1]))
            return charbonnier(enlarged, large, _ENLARGEMENT_EPSILON)

        twice = 2 * frame.shape[-2], 2 * frame.shape[-1]
        if target.shape[-1] <= twice[1]:
            return error(target)
        # The upscaler has a last layer of its own for scales up to 2, which must learn too.
        return error(target) + _TWICE_WEIGHT * error(resize(target, twice))

    def _warping_loss(self, warped: Warped, examples: Examples) -> Tensor:
        """Equation 10."""
        loss = _summed_l1([warped.frame, *warped.candidates], examples["truth"].float())
        if self.options.flow_supervision:
            true_flows = both(*examples["flows"].chunk(2, dim=1))
            loss = loss + self.options.flow_supervision * flow_error(warped.flows, true_flows)
        return loss


def _directions(inputs: Examples, *names: str) -> list[Tensor]:
    return [inputs[name].flatten(0, 1).float() for name in names]


def _summed_l1(frames: Sequence[Tensor], truth: Tensor) -> Tensor:
    stacked = torch.stack(list(frames))
    return functional.l1_loss(stacked, truth.expand_as(stacked)) * len(frames)
