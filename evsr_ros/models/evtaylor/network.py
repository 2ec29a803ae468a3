"""EvTaylor-Net as a whole (figure 2 and equations 2 to 5 of the paper)."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.errors import ModelError
from evsr_ros.events import tensors
from evsr_ros.kernels.splat import softmax_splat
from evsr_ros.models.disagreement import expected_error
from evsr_ros.models.evtaylor.encoder import Encoder
from evsr_ros.models.evtaylor.inr import LocalInr
from evsr_ros.models.evtaylor.integration import IntegrationNetwork, integrated
from evsr_ros.models.evtaylor.motion import OcclusionNetwork, PlainFlowNetwork, TaylorNetwork
from evsr_ros.models.evtaylor.options import EvTaylorOptions
from evsr_ros.models.hourglass import RESIDUAL_GAIN, both, each, plane
from evsr_ros.models.network import Clips, Estimate, Examples, Network, Pair
from evsr_ros.models.sampling import backward_warp
from evsr_ros.models.upscaler import enlarge
from evsr_ros.training.losses import charbonnier, flow_error

_FLOW_UNIT_PX = 4.0  # so that the layers' outputs are of order 1
_HOLE_WEIGHT = 1e-3  # with less summed weight, a pixel is a hole
_VELOCITY_STEP = 1 / 32  # of the interval


@dataclass(frozen=True)
class Prepared:
    """All that no instant changes. Tensors of 2 B rows hold `both` directions."""

    size: tuple[int, int]
    images: Tensor
    """(2 B, 3, H, W)."""
    surface: Tensor
    """(B, 4 bins, H, W), forward."""
    middle: Tensor
    """(B, C, H, W): the residual features F(0,1)."""
    derivatives: list[Tensor]
    """(2 B, C, H, W) each."""
    mask_features: Tensor | None
    """(2 B, C, H, W): Z at input size."""
    features: Tensor
    """(2 B, H', W', C'): what is splatted."""

    @property
    def scale(self) -> float:
        return self.size[1] / self.images.shape[-1]


class EvTaylorNet(Network):
    """Splats both keyframes' enlarged features along Taylor-expanded flows, and decodes them."""

    options_type = EvTaylorOptions
    options: EvTaylorOptions

    def __init__(self, options: EvTaylorOptions) -> None:
        super().__init__(options)
        channels, frequency = options.channels, options.frequency
        integrates = options.event_integration
        self.encoder = Encoder(options)
        self.taylor = TaylorNetwork(options) if options.taylor else PlainFlowNetwork(options)
        self.occlusion = OcclusionNetwork(options) if options.occlusion else None
        self.s_inr = LocalInr(channels, options.inr_widths, options.splatted_channels, frequency)
        self.st_inr = LocalInr(
            channels * (1 + options.occlusion) + 1,
            options.inr_widths,
            2 + options.occlusion,
            frequency,
            start_at_zero=options.motion_skip,
        )
        self.decoder = LocalInr(
            channels * (options.residual_features + integrates) + 1,
            options.decoder_widths,
            3 + integrates,
            frequency,
            offsets=integrates,
            pixel_channels=options.splatted_channels + 3 * integrates + 2,
            start_at_zero=integrates,
        )
        self.motion_skip = nn.Conv2d(channels, 2, 1, bias=False) if options.motion_skip else None
        if self.motion_skip is not None:
            nn.init.zeros_(self.motion_skip.weight)
        self.integration = IntegrationNetwork(options) if integrates else None

    def prepare(self, pair: Pair, size: tuple[int, int]) -> Prepared:
        return self._prepare(self._inputs(pair), size)

    def instant(self, prepared: Prepared, time: Tensor) -> Estimate:
        elapsed = both(time, 1 - time)
        image, flow, importance = self._render(prepared, time)
        earlier, later = (
            self._motion(prepared, elapsed + step)[0] for step in (-_VELOCITY_STEP, _VELOCITY_STEP)
        )
        forward, backward = each((later - earlier) / (2 * _VELOCITY_STEP))
        velocity, _ = _splat(both(forward, -backward), flow, importance, sources=2)
        if self.integration is None:
            rivals = each(_warp_each(prepared.images, flow, importance))
        else:
            rivals = integrated(prepared.images, prepared.surface, time)
        error = expected_error(*rivals, time, prepared.scale)
        return Estimate(image, velocity.permute(0, 3, 1, 2), error)

    def picture(self, prepared: Prepared, time: Tensor) -> Tensor:
        """The image of `instant`, without the work for its velocity and error."""
        return self._render(prepared, time)[0]

    def examples(self, clips: Clips) -> Examples:
        examples = self._inputs(clips.pair) | {"times": clips.times, "targets": clips.targets}
        if self.options.flow_supervision:
            examples["flows"] = clips.motion[:, :, :4]
        return examples

    def loss(self, examples: Examples, objective: str) -> Tensor:
        """Equation 12. There is one objective, `reconstruction`."""
        if objective != "reconstruction":
            raise ModelError(f"evtaylor has no objective '{objective}', only 'reconstruction'")
        targets = examples["targets"]
        prepared = self._prepare(examples, (targets.shape[-2], targets.shape[-1]))
        losses = []
        for number, time in enumerate(examples["times"].unbind(1)):
            image, flow, _ = self._render(prepared, time)
            loss = charbonnier(image, targets[:, number], self.options.charbonnier_epsilon)
            if self.options.flow_supervision:
                # The truth points from the instant to the keyframes; the flow there must undo it.
                back = both(*examples["flows"][:, number].chunk(2, dim=1))
                forth = backward_warp(flow.permute(0, 3, 1, 2), back.nan_to_num())
                loss = loss + self.options.flow_supervision * flow_error(forth, -back)
            losses.append(loss)
        return torch.stack(losses).mean()

    def _inputs(self, pair: Pair) -> Examples:
        """The keyframes, voxel grids and surfaces, each (B, 2, *, H, W): forward, then reversed."""
        options, events = self.options, pair.events
        shape = (len(pair.image0), pair.image0.shape[-2], pair.image0.shape[-1])
        if options.event_integration:
            events = tensors.in_log_brightness(events, shape, pair.contrast)
        streams = [events, tensors.reverse(events)]
        surfaces = [tensors.event_surface(stream, shape, options.bins) for stream in streams]
        if options.relative_time:
            streams = [tensors.relative_time(stream, shape) for stream in streams]
        voxels = [tensors.voxel_grid(stream, shape, options.bins) for stream in streams]
        return {
            "images": torch.stack([pair.image0, pair.image1], dim=1),
            "voxels": torch.stack(voxels, dim=1),
            "surfaces": torch.stack(surfaces, dim=1),
        }

    def _prepare(self, inputs: Examples, size: tuple[int, int]) -> Prepared:
        images, voxels, surfaces = (
            inputs[name].flatten(0, 1).float() for name in ("images", "voxels", "surfaces")
        )
        frames, middle = self.encoder(images)
        features = self.s_inr([frames], size)
        if self.integration is not None:
            features = torch.cat([enlarge(images, size).permute(0, 2, 3, 1), features], dim=-1)
        # asinh keeps a hot pixel's thousands of events within the range seen in training.
        return Prepared(
            size=size,
            images=images,
            surface=each(surfaces)[0],
            middle=middle,
            derivatives=self.taylor(frames, voxels.asinh()),
            mask_features=self.occlusion(frames, surfaces.asinh()) if self.occlusion else None,
            features=features,
        )

    def _motion(
        self, prepared: Prepared, elapsed: Tensor, size: tuple[int, int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """ST-INR's (2 B, h, w, 2) flows in input pixels and its masks, by default at input size."""
        flow_features = self.taylor.flow_features(prepared.derivatives, elapsed)
        cells = [flow_features, plane(elapsed, flow_features)]
        if prepared.mask_features is not None:
            cells.append(prepared.mask_features)
        size = size or (flow_features.shape[-2], flow_features.shape[-1])
        field = self.st_inr(cells, size).float()
        flow = field[..., :2]
        # Equal importance everywhere is average splatting.
        importance = field[..., 2:] if self.occlusion else torch.zeros_like(field[..., :1])
        if self.motion_skip is not None:
            span = elapsed[:, None, None, None]
            direct = self.motion_skip(flow_features).float().contiguous()
            direct = functional.interpolate(direct, size, mode="bilinear")
            flow = direct.permute(0, 2, 3, 1) + span * flow
            importance = 3 * importance.tanh() + (1.01 - span).clamp(min=0.01).log()
        return flow * _FLOW_UNIT_PX, importance

    def _render(self, prepared: Prepared, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Equation 5's (B, 3, H', W') frame, and the flows and masks at input size."""
        size, elapsed = prepared.size, both(time, 1 - time)
        height, width = prepared.images.shape[-2:]
        fine_flow, fine_importance = self._motion(prepared, elapsed, size)
        x, y = fine_flow.unbind(-1)
        fine_flow = torch.stack([x * (size[1] / width), y * (size[0] / height)], dim=-1)
        splatted, weight = _splat(prepared.features, fine_flow, fine_importance, sources=2)
        covered = weight / (weight + _HOLE_WEIGHT)
        statistics = [covered, weight.log1p()]
        cells = [plane(time, prepared.middle)]
        if self.options.residual_features:
            cells.append(prepared.middle)
        flow, importance = self._motion(prepared, elapsed)
        if self.integration is None:
            image = self.decoder(cells, size, [splatted, *statistics])
            return image.float().permute(0, 3, 1, 2), flow, importance

        warped = _warp_each(prepared.images, flow, importance)
        frame, context = self.integration(
            prepared.images, warped, prepared.surface, prepared.middle, time
        )
        base = enlarge(frame, size).permute(0, 2, 3, 1)
        colours, features = splatted.tensor_split([3], dim=-1)
        towards_splatted = colours - covered * base
        pixels = [4 * towards_splatted, features, *statistics]
        decoded = self.decoder([*cells, context], size, pixels).float()
        detail, gate = decoded.split([3, 1], dim=-1)
        # Detail undoes the blur of an input pixel's area, less that of an output pixel's.
        detail_gain = RESIDUAL_GAIN * (1 - prepared.scale**-2)
        image = base + gate.tanh() * towards_splatted + detail_gain * detail
        return image.permute(0, 3, 1, 2), flow, importance


def _splat(values: Tensor, flow: Tensor, importance: Tensor, sources: int) -> tuple[Tensor, Tensor]:
    """Softmax splatting of (N, H, W, C) rows, each `sources` adjacent ones onto one result."""
    values, flow, importance = (x.unflatten(0, (-1, sources)) for x in (values, flow, importance))
    return softmax_splat(values, flow, importance, _HOLE_WEIGHT)


def _warp_each(images: Tensor, flow: Tensor, importance: Tensor) -> Tensor:
    """Each (2 B, 3, H, W) keyframe splatted alone. In holes it stays as it was."""
    pixels = images.permute(0, 2, 3, 1)
    moved, weight = _splat(pixels, flow, importance, sources=1)
    return (moved + pixels * (_HOLE_WEIGHT / (weight + _HOLE_WEIGHT))).permute(0, 3, 1, 2)
