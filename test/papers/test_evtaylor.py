"""EvTaylor-Net's parts, against the paper's equations and plain definitions."""

import math

import pytest
import torch
from support.papers import calls_of, flash, learning, render, tiny
from torch.nn import functional

from evsr_ros.errors import ModelError
from evsr_ros.models.evtaylor import inr
from evsr_ros.models.evtaylor.encoder import DeformableConvolution
from evsr_ros.models.evtaylor.integration import change_until
from evsr_ros.models.evtaylor.motion import taylor_sum
from evsr_ros.training.losses import charbonnier


@pytest.mark.parametrize(
    ("derivatives", "elapsed", "displacement"),
    [
        # F(t) = 7 + 2 t - 3 t^2 + 4 t^3 has the derivatives 2, -6 and 24 at 0, and F(0.5) = 7.75.
        ([2, -6, 24], 0.5, 0.75),
        ([2, -6, 24], 1.0, 3),
        ([2, -6, 24], 0.0, 0),
        ([2, -6], 0.5, 0.25),
        ([2], 0.5, 1),
        # Played backwards from F(1) = 10, it has -8, 18 and -24; F(0.75) = 8.5.
        ([-8, 18, -24], 0.25, -1.5),
    ],
)
def test_the_taylor_sum_follows_a_polynomial_motion(derivatives, elapsed, displacement):
    fields = [torch.full((1, 1, 1, 1), float(each)) for each in derivatives]
    assert taylor_sum(fields, torch.tensor([elapsed])).item() == pytest.approx(displacement)


@pytest.mark.parametrize("order", [1, 3])
def test_one_u_net_takes_each_derivative_from_the_last_once_a_pair(order):
    network = tiny("evtaylor_paper", order=order)
    fused, derived = calls_of(network.taylor.fusion), calls_of(network.taylor.derivative)
    others = calls_of(network.encoder), calls_of(network.occlusion), calls_of(network.s_inr)
    prepared = network.prepare(flash().pair, (24, 28))
    for time in (0.25, 0.5):
        network.instant(prepared, torch.full((2,), time))
    assert [len(calls) for calls in (derived, *others)] == [order, 1, 1, 1]
    for (_, lower), ((given,), _) in zip(fused + derived, derived, strict=False):
        assert given is lower


def test_a_pixel_queries_its_nearest_cell_with_an_offset_from_its_centre():
    cells, offsets = inr.nearest_cells(2, 8, torch.device("cpu"))
    assert cells.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert offsets.tolist() == [-0.75, -0.25, 0.25, 0.75] * 2
    cells, offsets = inr.nearest_cells(2, 5, torch.device("cpu"))
    assert cells.tolist() == [0, 0, 1, 1, 1]
    assert offsets.tolist() == pytest.approx([-0.6, 0.2, -1, -0.2, 0.6])


@pytest.mark.parametrize("tile_pixels", [1, 50, 10_000])
def test_the_tiled_inr_is_a_plain_siren_at_each_pixel(monkeypatch, tile_pixels):
    monkeypatch.setitem(inr.TILE_PIXELS, "cpu", tile_pixels)
    torch.manual_seed(0)
    siren = inr.LocalInr(4, [8, 16], 3, frequency=30, pixel_channels=2)
    cells, pixels = torch.randn(2, 4, 3, 4), torch.randn(2, 7, 10, 2)
    (rows, dy), (columns, dx) = (inr.nearest_cells(*n, cells.device) for n in ((3, 7), (4, 10)))
    offsets = torch.stack(torch.meshgrid(dx, dy, indexing="xy"), -1).expand(2, -1, -1, -1)
    x = torch.cat([cells.permute(0, 2, 3, 1)[:, rows][:, :, columns], offsets, pixels], -1)
    for layer in (siren.first, *siren.hidden):
        x = torch.sin(30 * layer(x))
    expected, tiles = siren.last(x), calls_of(siren.last)
    with torch.no_grad():
        torch.testing.assert_close(siren([cells], (7, 10), [pixels]), expected)
    assert max(tile[..., 0].numel() for _, tile in tiles) <= max(tile_pixels, 2 * 10)


@pytest.mark.parametrize("training", [True, False])
def test_a_deformable_convolution_moved_by_a_pixel_convolves_the_moved_input(training):
    torch.manual_seed(0)
    layer, x = DeformableConvolution(4, groups=2), torch.randn(2, 4, 6, 7)
    # Only the first group's taps move, one pixel right. A mask of sigmoid(0) halves every tap.
    layer.offsets.bias.data.view(2, 3, 9)[0, 0] = 1
    moved = torch.cat([x[:, :2].roll(-1, -1), x[:, 2:]], 1)
    with torch.set_grad_enabled(training):
        torch.testing.assert_close(layer(x, x)[..., 1:-2], layer.kernel(moved / 2)[..., 1:-2])


def test_the_flow_is_in_input_pixels_and_its_derivative_is_the_velocity():
    network, pair = tiny("evtaylor_small"), flash(12, 16).pair
    # Flow features that move the first keyframe 4 t pixels right, and the second 4 (1 - t) left.
    network.motion_skip.weight.data[0, 0] = 1
    derivative = torch.zeros(4, 4, 12, 16)
    derivative[:, 0] = torch.tensor([1.0, -1, 1, -1])[:, None, None]
    network.taylor.register_forward_hook(lambda *_: [derivative])
    decoded = calls_of(network.decoder)
    velocity = render(network, pair, (36, 48), time=0.25).velocity
    torch.testing.assert_close(velocity[:, 0], torch.full((2, 12, 16), 4.0), atol=0.02, rtol=0)
    assert not velocity[:, 1].any()
    # One input pixel is three of the output, where only the second keyframe reaches; and nine
    # at the other side have only the first. The nearer keyframe weighs more.
    (_, _, (*_, log_weight)), _ = decoded[0]
    expected = [0.26] * 3 + [0.26 + 0.76] * 36 + [0.76] * 9
    assert log_weight[0, 5, :, 0].expm1().tolist() == pytest.approx(expected, abs=1e-4)


def test_change_is_read_from_the_surface_linearly_within_a_bin():
    surface = torch.tensor([[3.0, 1, 0, 0], [3, 5, 0, 0]]).view(1, 8, 1, 1)
    change = change_until(surface, torch.tensor([[0, 0.25, 0.5, 0.75, 1]]))
    assert change.flatten().tolist() == [0, 1, 2, 0, -2]


def test_the_loss_is_equation_12():
    assert charbonnier(torch.tensor([0.5, 0.504]), torch.tensor(0.5)).item() == pytest.approx(
        (1e-3 + math.hypot(4e-3, 1e-3)) / 2, rel=1e-4
    )
    network, clips = tiny("evtaylor_paper"), flash()
    errors = render(network, clips.pair, (24, 28)).image - clips.targets[:, 0]
    loss = network.loss(network.examples(clips), "reconstruction")
    torch.testing.assert_close(loss, (errors**2 + 1e-6).sqrt().mean())


@pytest.mark.parametrize(
    ("switches", "absent"),
    [({}, set()), ({"occlusion": False}, {"occlusion"}), ({"taylor": False}, {"derivative"})],
    ids=str,
)
def test_an_ablation_removes_its_network_and_the_rest_learn(switches, absent):
    network = tiny("evtaylor_paper", **switches)
    names = learning(network, "reconstruction")
    assert names == dict(network.named_parameters()).keys()
    assert {"occlusion", "derivative"} - {part for n in names for part in n.split(".")} == absent


def test_without_the_occlusion_network_splatting_averages():
    network = tiny("evtaylor_paper", occlusion=False)
    for parameter in network.st_inr.last.parameters():
        parameter.data.zero_()
    enlarged, decoded = calls_of(network.s_inr), calls_of(network.decoder)
    network.encoder.register_forward_hook(lambda _, __, out: (torch.randn_like(out[0]), out[1]))
    render(network, flash(samples=1).pair, (24, 28))
    (_, _, (splatted, *_)), _ = decoded[0]
    torch.testing.assert_close(splatted, enlarged[0][1].mean(0, keepdim=True), atol=0, rtol=1e-3)


@pytest.mark.parametrize("residual_features", [True, False])
def test_the_middle_features_reach_the_decoder_unless_switched_off(residual_features):
    network = tiny("evtaylor_paper", residual_features=residual_features)
    aligned = render(network, flash().pair, (24, 28)).image
    network.encoder.register_forward_hook(lambda _, __, out: (out[0], out[1] + 1))
    assert torch.equal(render(network, flash().pair, (24, 28)).image, aligned) != residual_features


def test_relative_time_stretches_the_voxel_grid_to_the_first_and_last_event():
    def first_bins(relative_time):
        examples = tiny("evtaylor_paper", relative_time=relative_time).examples(flash())
        return functional.relu(examples["voxels"][0, 0, :3, 0, 0]).tolist()

    # ON events at 0.15 and 0.2 have t* = 1.05 and 1.4; stretched from 0.15 to 0.85, 0 and 0.5.
    assert first_bins(False) == pytest.approx([0, 0.95 + 0.6, 0.05 + 0.4], abs=1e-5)
    assert first_bins(True) == pytest.approx([1.5, 0.5, 0], abs=1e-5)


def test_groups_that_do_not_divide_the_channels_are_refused():
    with pytest.raises(ModelError, match="multiple of alignment_groups"):
        tiny("evtaylor_paper", alignment_groups=3)
