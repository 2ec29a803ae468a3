"""Tiny versions of the papers' networks, and clips whose truth is known exactly."""

import torch

from evsr_ros.models import checkpoint
from evsr_ros.models.brightness import integrate
from evsr_ros.models.network import Clips, EventBatch, Pair
from evsr_ros.models.upscaler import resize
from evsr_ros.training.recipe import load_recipe

THRESHOLD = 0.2
TINY = {
    "evtaylor": {
        "channels": 4,
        "frame_blocks": 1,
        "alignment_levels": 2,
        "alignment_groups": 2,
        "trunk_blocks": 1,
        "event_blocks": 1,
        "derivative_widths": [4, 8],
        "occlusion_widths": [4, 8],
        "inr_widths": [8, 8],
        "splatted_channels": 4,
        "decoder_widths": [8, 8],
        "integration_widths": [8, 8],
    },
    "proxywarp": {
        "synthesis_widths": [4, 8],
        "flow_widths": [4, 8],
        "fusion_widths": [4, 8],
        "perceptual_weight": 0,
    },
}


def tiny(recipe_name, **switches):
    """A recipe's network with its own switches and `switches`, but few channels."""
    recipe = load_recipe(recipe_name)
    torch.manual_seed(0)
    options = recipe.options | TINY[recipe.architecture] | switches
    return checkpoint.build(recipe.architecture, options)


def flash(height=12, width=14, scale=2, samples=2):
    """A still picture whose left half is two thresholds brighter from time 0.2 to 0.8.

    The keyframes are the same, so only the events tell of it. The truth is at time 0.5.
    """
    generator = torch.Generator().manual_seed(1)
    coarse = 0.2 + 0.3 * torch.rand(samples, 3, 3, 3, generator=generator)
    image = resize(coarse, (height, width))
    lit = (torch.arange(width) < width // 2).expand(samples, 1, height, width)
    index = lit.flatten().nonzero()[:, 0].int()
    time, weight = torch.tensor([[0.15, 0.2, 0.8, 0.85], [1, 1, -1, -1]]).repeat_interleave(
        len(index), dim=1
    )
    events = EventBatch(time, index.repeat(4), weight)
    pair = Pair(image, image, events, torch.full((samples, 2), THRESHOLD))
    size = round(height * scale), round(width * scale)
    return Clips(
        pair=pair,
        times=torch.full((samples, 1), 0.5),
        targets=resize(integrate(image, 2 * THRESHOLD * lit), size)[:, None],
        keyframes=resize(image, size)[:, None].expand(-1, 2, -1, -1, -1),
        motion=torch.zeros(samples, 1, 6, height, width),
        earlier=pair,
        midway=torch.zeros(samples, 6, height, width),
    )


def without_events(pair):
    columns = pair.events.time[:0], pair.events.index[:0], pair.events.weight[:0]
    return Pair(pair.image0, pair.image1, EventBatch(*columns), pair.contrast)


@torch.no_grad()
def render(network, pair, size, time=0.5):
    return network.instant(network.prepare(pair, size), torch.full((len(pair.image0),), time))


def calls_of(module):
    """A list that gains (inputs, output) whenever `module` runs."""
    calls = []
    module.register_forward_hook(lambda _, inputs, output: calls.append((inputs, output)))
    return calls


def learning(network, objective):
    """The names of the weights to which an objective's loss gives a gradient."""
    network.zero_grad()
    network.loss(network.examples(flash()), objective).backward()
    return {name for name, weight in network.named_parameters() if weight.grad is not None}
