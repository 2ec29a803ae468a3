"""The proxy-and-warping network's parts, against the paper's equations."""

import math
from dataclasses import replace

import pytest
import torch
from support.papers import calls_of, flash, learning, render, tiny, without_events

from evsr_ros.errors import ModelError
from evsr_ros.models.network import EventBatch
from evsr_ros.models.proxywarp.flow import FLOW_NETWORK_VARIABLE, dis_flow, initial_flows
from evsr_ros.models.sampling import backward_warp
from evsr_ros.models.upscaler import resize

SIZE = (12, 14)


@pytest.mark.parametrize(
    ("time", "backward", "expected"),
    [
        (0.25, -8, [-2, 6]),  # steady motion by 8 pixels
        (0.25, -4, [-1.5 - 0.25, 4.5 + 0.75]),
        (0.0, -4, [0, 8]),
        (1.0, -4, [-4, 0]),
    ],
)
def test_the_initial_flows_follow_equation_5(time, backward, expected):
    one = torch.ones(1, 1, 1, 1)
    flows = initial_flows(8 * one, backward * one, torch.tensor([time]))
    assert [flow.item() for flow in flows] == pytest.approx(expected)


def test_backward_warping_fetches_from_where_the_flow_points():
    image = torch.tensor([[0.0, 10, 20], [100, 110, 120]])[None, None]
    flow = torch.tensor([0.5, 1.0]).view(1, 2, 1, 1).expand(1, 2, 2, 3)
    assert backward_warp(image, flow)[0, 0, 0].tolist() == pytest.approx([105, 115, 120])


def test_image_flow_and_equation_5_bring_a_moving_picture_to_the_instant():
    torch.manual_seed(0)
    wide = resize(torch.rand(1, 3, 16, 24), (64, 96)).clamp(0, 1)
    first, quarter, second = (wide[..., 8 - shift : 88 - shift] for shift in (0, 1, 4))
    assert dis_flow(first, second).flatten(2).median(2).values[0].tolist() == pytest.approx(
        [4, 0], abs=0.1
    )
    network = tiny("proxywarp_small", output="warping")
    pair = replace(without_events(flash(samples=1).pair), image0=first, image1=second)
    estimate = render(network, pair, (64, 80), time=0.25)
    assert (estimate.image - quarter)[..., 4:-4].abs().mean() < 0.005
    assert estimate.velocity[0, 0].median().item() == pytest.approx(4, abs=0.1)


def test_proxies_chain_through_slices_from_both_keyframes():
    network = tiny("proxywarp_paper", bins=3)
    direct, transitional = (calls_of(branch.unet) for branch in network.synthesis.branches)
    updates = calls_of(network.warping.event_update)
    # The instant is 0.4, so the slices are 0 to 0.2 to 0.4, and 1 to 0.7 to 0.4.
    events = EventBatch(
        torch.tensor([0.1, 0.4, 0.55, 1.0]), torch.zeros(4).int(), torch.tensor([1.0, 2, 3, 4])
    )
    render(network, replace(flash(samples=1).pair, events=events), SIZE, time=0.4)

    def volumes(call):
        (_, compressed), _ = call
        return pytest.approx(compressed[:, :, 0, 0].sinh().flatten().tolist(), abs=1e-4)

    assert [volumes(call) for call in direct] == [[0.5, 0.5, 2, -4, -1.5, -1.5]]
    assert [volumes(call) for call in transitional] == [[0, 1, 0, -4, 0, 0], [0, 0, 2, 0, -3, 0]]
    (_, proxy), ((second_input, _), _) = transitional
    torch.testing.assert_close(second_input, proxy * 4 - 2)
    # Equation 6 takes the events from the instant to each keyframe.
    assert [volumes(call) for call in updates] == [[-2, -0.5, -0.5, 1.5, 1.5, 4]]


@pytest.mark.parametrize(("objective", "module"), [("synthesis", 0), ("warping", 1)])
def test_the_losses_are_equations_3_and_10(objective, module):
    network = tiny("proxywarp_paper")
    calls = calls_of([network.synthesis, network.warping][module])
    examples = network.examples(flash(scale=1))
    loss = network.loss(examples, objective)
    frame, candidates, *_ = calls[0][1]
    assert len(candidates) == [4, 2][module]
    errors = [(each - examples["target"]).abs().mean() for each in (frame, *candidates)]
    torch.testing.assert_close(loss, sum(errors))


@pytest.mark.parametrize("objective", ["synthesis", "warping", "averaging", "upscaler"])
def test_each_stage_trains_its_own_module_alone(objective):
    network = tiny("proxywarp_paper")
    assert {name.split(".")[0] for name in learning(network, objective)} == {objective}
    assert set(network.trained(objective)) == set(getattr(network, objective).parameters())


def test_attention_weighs_the_two_frames_pixel_by_pixel():
    averaging = tiny("proxywarp_paper").averaging
    logits = torch.tensor([[0, math.log(3)], [0.0, 0.0]]).view(1, 2, 1, 2)
    averaging.unet.register_forward_hook(lambda *_: logits)
    blended = averaging(torch.ones(1, 3, 1, 2), torch.zeros(1, 3, 1, 2))
    assert blended[0, 0, 0].tolist() == pytest.approx([0.5, 0.75])


@pytest.mark.parametrize("output", ["synthesis", "warping", "averaging"])
def test_each_module_can_be_the_output(output):
    network = tiny("proxywarp_paper", output=output)
    calls = calls_of(getattr(network, output))
    image = render(network, flash().pair, SIZE).image
    result = calls[0][1]
    assert torch.equal(image, result if output == "averaging" else result[0])


@pytest.mark.parametrize("proxies", [[1], [4], [1, 2, 4]], ids=str)
def test_each_branch_takes_its_number_of_steps(proxies):
    network = tiny("proxywarp_paper", proxies=proxies)
    calls = [calls_of(branch.unet) for branch in network.synthesis.branches]
    render(network, flash().pair, SIZE)
    assert [len(each) for each in calls] == proxies


@pytest.mark.parametrize(
    ("switches", "needs_events", "needs_image_flow"),
    [
        ({}, True, True),
        ({"event_update": False}, False, True),
        ({"guidance": "images"}, True, False),
    ],
    ids=str,
)
def test_the_warping_ablations(switches, needs_events, needs_image_flow):
    network, pair = tiny("proxywarp_paper", output="warping", **switches), flash().pair
    image = render(network, pair, SIZE).image
    assert torch.equal(render(network, without_events(pair), SIZE).image, image) != needs_events
    network.image_flow = lambda first, _: torch.randn_like(first[:, :2])
    assert torch.equal(render(network, pair, SIZE).image, image) != needs_image_flow


@pytest.mark.parametrize("end", [0, 1])
def test_a_keyframe_passes_through(end):
    pair = flash().pair
    pair = replace(pair, image1=1 - pair.image0)
    image = render(tiny("proxywarp_paper"), pair, SIZE, time=float(end)).image
    assert torch.equal(image, (pair.image0, pair.image1)[end])


class Difference(torch.nn.Module):
    def __init__(self, channels=2, gain=1.0):
        super().__init__()
        self.channels, self.gain = channels, gain

    def forward(self, first, second):
        return (second - first)[:, : self.channels] * self.gain


def name_flow_network(monkeypatch, path, module):
    if path.suffix == ".pt2":
        free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
        example = torch.zeros(2, 3, 8, 9), torch.ones(2, 3, 8, 9)
        torch.export.save(torch.export.export(module, example, dynamic_shapes=(free, free)), path)
    else:
        torch.jit.script(module).save(path)
    monkeypatch.setenv(FLOW_NETWORK_VARIABLE, str(path))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
class TestAFlowNetworkThatTheUserNames:
    @pytest.mark.parametrize("name", ["flow.pt", "flow.pt2"])
    def test_gives_both_flows(self, monkeypatch, tmp_path, name):
        name_flow_network(monkeypatch, tmp_path / name, Difference())
        pair = flash().pair
        network = tiny("proxywarp_paper", image_flow="network")
        with torch.inference_mode():
            flows = network.prepare(replace(pair, image1=pair.image0 + 0.25), SIZE).image_flows
        expected = torch.tensor([0.25, -0.25]).view(1, 2, 1, 1, 1).expand(2, 2, 2, *SIZE)
        torch.testing.assert_close(flows, expected)

    @pytest.mark.parametrize(
        ("module", "cause"),
        [(Difference(channels=3), "must return one"), (Difference(gain=math.inf), "not finite")],
    )
    def test_must_return_a_flow(self, monkeypatch, tmp_path, module, cause):
        name_flow_network(monkeypatch, tmp_path / "flow.pt", module)
        with pytest.raises(ModelError, match=cause):
            tiny("proxywarp_paper").prepare(flash().pair, SIZE)

    @pytest.mark.parametrize("name", ["notes.pt", "notes.pt2", "missing.pt"])
    def test_is_refused_at_start_up_if_it_is_none(self, monkeypatch, tmp_path, name):
        if name.startswith("notes"):
            (tmp_path / name).write_text("not a network")
        monkeypatch.setenv(FLOW_NETWORK_VARIABLE, str(tmp_path / name))
        with pytest.raises(ModelError, match=name) as refusal:
            tiny("proxywarp_paper")
        assert "\n" not in str(refusal.value)

    def test_is_asked_for_by_a_model_trained_with_one(self, monkeypatch):
        monkeypatch.delenv(FLOW_NETWORK_VARIABLE, raising=False)
        with pytest.raises(ModelError, match=FLOW_NETWORK_VARIABLE):
            tiny("proxywarp_paper", image_flow="network")
