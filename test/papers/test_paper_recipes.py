"""The four recipes of the papers' networks: they build, render at any size, and train."""

import numpy as np
import pytest
import torch
from support.papers import flash, render, tiny, without_events
from torch.utils._python_dispatch import TorchDispatchMode

from evsr_ros.errors import ModelError
from evsr_ros.frames.types import Keyframe
from evsr_ros.models import checkpoint
from evsr_ros.models.load import load_model
from evsr_ros.training.optimizer import Optimizer
from evsr_ros.training.recipe import load_recipe

PAPER = ["evtaylor_paper", "proxywarp_paper"]
SMALL = ["evtaylor_small", "proxywarp_small"]


def train(network, stage, examples, steps, rate):
    """The loss at each step."""
    optimizer = Optimizer(network.trained(stage.objective), stage)
    optimizer.rate.fill_(rate)
    losses = []
    for _ in range(steps):
        network.zero_grad()
        loss = network.loss(examples, stage.objective)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(("name", "millions"), [(PAPER[0], 34.13), (PAPER[1], 84.52)])
def test_the_published_size_takes_a_step_in_each_stage(name, millions):
    recipe = load_recipe(name)
    torch.manual_seed(0)
    offline = {"perceptual_weight": 0} if recipe.architecture == "proxywarp" else {}
    network = checkpoint.build(recipe.architecture, recipe.options | offline)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6, 2) == millions
    examples = network.examples(flash(8, 8, samples=1))
    for stage in {stage.objective: stage for stage in recipe.stages}.values():
        (before,) = train(network, stage, examples, steps=1, rate=1e-6)
        with torch.no_grad():
            assert network.loss(examples, stage.objective) < before


def test_evtaylor_has_the_published_schedule():
    first, second = load_recipe("evtaylor_paper").stages
    rates = [first.rate_at(step, first.steps) for step in (0, 75_000, 149_999, 150_000)]
    assert rates == pytest.approx([1e-4, (1e-4 + 1e-7) / 2, 1e-7, 1e-4], rel=1e-4)
    assert second.rate_at(0, second.steps) == pytest.approx(1e-5)


@pytest.mark.parametrize("name", PAPER + SMALL)
@pytest.mark.parametrize(
    ("shape", "size"), [((1, 1), (3, 3)), ((7, 13), (7, 13)), ((9, 5), (21, 12))]
)
def test_any_size_and_scale(name, shape, size):
    estimate = render(tiny(name), flash(*shape).pair, size, time=0.37)
    assert estimate.image.shape == (2, 3, *size)
    assert estimate.velocity.shape == (2, 2, *shape)
    assert all(part.isfinite().all() for part in vars(estimate).values())


@pytest.mark.parametrize("name", SMALL)
def test_an_untrained_small_network_starts_from_event_integration(name):
    network, clips = tiny(name), flash(scale=1)
    seeing, blind = (
        (render(network, pair, (12, 14)).image - clips.targets[:, 0]).abs().max()
        for pair in (clips.pair, without_events(clips.pair))
    )
    assert seeing < 0.1 * blind


@pytest.mark.parametrize("name", SMALL)
def test_a_small_network_learns_that_its_thresholds_are_too_low(name):
    network, clips = tiny(name), flash()
    clips.pair.contrast.mul_(0.7)

    def error():
        return (render(network, clips.pair, (24, 28)).image - clips.targets[:, 0]).square().mean()

    before = error()
    train(network, load_recipe(name).stages[0], network.examples(clips), steps=20, rate=0.01)
    assert error() < before / 3


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.seen.add(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("name", SMALL)
def test_a_step_in_mixed_precision_never_needs_the_host(name):
    network = tiny(name)
    examples = network.examples(flash(scale=4))
    with Operations() as operations:
        with torch.autocast("cpu", torch.bfloat16):
            loss = network.loss(examples, load_recipe(name).stages[0].objective)
        loss.backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert not [operation for operation in operations.seen if waiting & set(operation.tags)]
    assert torch.ops.aten.lift_fresh.default not in operations.seen  # a copy from the host


@pytest.mark.parametrize("name", SMALL)
def test_an_unknown_objective_is_refused(name):
    network = tiny(name)
    with pytest.raises(ModelError, match="no objective 'all'"):
        network.loss(network.examples(flash()), "all")


@pytest.mark.parametrize("name", SMALL)
def test_a_checkpoint_interpolates_and_refuses_to_predict(tmp_path, name):
    path = tmp_path / "model.safetensors"
    checkpoint.write(path, tiny(name), {})
    model = load_model(str(path), "cpu")
    with pytest.raises(ModelError, match="predict"):
        model.open("predict", (9, 11, 1), (18, 22))
    stream = model.open("interpolate", (9, 11, 1), (18, 22))
    for stamp_ns, level in ((0, 0.2), (40_000_000, 0.6)):
        stream.add_keyframe(Keyframe(stamp_ns, np.full((9, 11, 1), level, np.float32)))
    rendered = stream.render(10_000_000, flow=True, confidence=True)
    assert rendered.image.shape == (18, 22, 1)
    assert np.abs(rendered.image - 0.3 * 255).max() <= 1
    assert np.abs(rendered.flow).max() < 1
    # No event explains the change of brightness, so the frame is doubted.
    assert rendered.confidence.max() < 128
