"""The compiled per-pixel steps against their torch definition, and that against known values."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from evsr_ros.models.brightness import DARK, to_rgb, to_ycc
from evsr_ros.models.realtime import pixels, pixels_cpu

sides = st.integers(1, 9).map(lambda n: 4 * n)
cases = settings(max_examples=15)


def draws(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.rand(shape, generator=generator)


@cases
@given(st.integers(0, 999), st.integers(0, 400), st.sampled_from([1, 6]))
def test_scatters(seed, events, bins):
    rand = draws(seed)
    index, weight = (rand(events) * 50).int(), rand(events) * 2 - 1
    time = (rand(events) * 1e7).long().sort().values + 10**18
    results = []
    for steps in (pixels, pixels_cpu):
        planes = torch.ones(2 + bins, 50)
        steps.count(planes[:2], index, weight)
        steps.spread(planes[2:], time, index, weight, 10**18 + 2_000_000, 1.2e6)
        results.append(planes)
    assert_close(*results, atol=1e-4, rtol=1e-4)


@cases
@given(st.integers(0, 999), sides, sides, st.booleans())
def test_describe(seed, height, width, causal):
    rand = draws(seed)
    seen = torch.cat([(rand(1, 2, height, width) * 2.5).floor() ** 4, rand(1, 2, height, width)], 1)
    ends = torch.cat([rand(1, 2, height, width), seen[:, :2] + rand(1, 2, height, width) * 4], 1)
    arguments = ends, seen, rand(1, 2) / 2, rand(1) * (not causal), causal
    assert_close(pixels_cpu.describe(*arguments), pixels.describe(*arguments), atol=1e-3, rtol=1e-3)


@cases
@given(st.integers(0, 999), sides, sides, st.integers(1, 2), st.sampled_from([1, 8, 200]))
def test_warp_and_blend(seed, height, width, count, reach):
    rand = draws(seed)
    keyframes = [to_ycc(rand(1, 3, height, width)) for _ in range(count)]
    flow = (rand(1, 2 * count, height // 2, width // 2) - 0.5) * reach
    carried, share = rand(1, 2, height, width), rand(1)
    controls = rand(1, pixels.CONTROL_CHANNELS, height // 2, width // 2) * 2 - 1
    results = []
    for steps in (pixels, pixels_cpu):
        misfit, moved = steps.warp([steps.source(ycc) for ycc in keyframes], flow, carried)
        results.append((misfit, moved, steps.blend(controls, carried, moved, share)))
    assert_close(*results, atol=1e-3, rtol=1e-3)


@cases
@given(
    st.integers(0, 999),
    st.tuples(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3])),
    st.sampled_from([1, 1.5, 2, 3.3, 4, 12]),
    st.integers(0, 3),
)
def test_finish(seed, shape, scale, count):
    rand = draws(seed)
    size = round(shape[0] * scale), round(shape[1] * scale)
    details = [(rand(1, 1, *size) - 0.5) / 4 for _ in range(count)]
    flow, gates = (rand(1, 6, 10, 10) - 0.5) * 9, rand(1, 3, 10, 10)
    arguments = to_ycc(rand(1, 3, 20, 20)), details, flow, gates, shape, size
    assert_close(pixels_cpu.finish(*arguments), pixels.finish(*arguments), atol=1, rtol=0)


def test_a_flow_that_is_not_finite_stays_inside_the_source():
    source = pixels_cpu.source(torch.ones(1, 3, 8, 8))
    flow = torch.zeros(1, 2, 4, 4)
    flow[0, :, 0] = torch.tensor([math.nan, math.inf, -math.inf, 1e30])
    _, moved = pixels_cpu.warp([source], flow, torch.zeros(1, 2, 8, 8))
    assert_close(moved[..., 2:, :], torch.ones(1, 1, 3, 6, 8))


def test_luma_follows_the_events_from_both_ends():
    luma1 = (0.2 + DARK) * math.exp(4 * 0.25) - DARK
    ends = torch.tensor([0.2, luma1, 4, 0]).view(1, 4, 1, 1).expand(1, 4, 4, 4)
    seen = torch.tensor([1.0, 0, 0, 0]).view(1, 4, 1, 1).expand(1, 4, 4, 4)
    _, carried = pixels.describe(
        ends, seen, torch.tensor([[0.25, 0.3]]), torch.tensor([0.9]), False
    )
    assert carried[0, :, 0, 0].tolist() == pytest.approx(
        [0.22 * math.exp(0.25) - DARK, 0], abs=1e-6
    )


def test_colour_survives_its_round_trip():
    image = draws(0)(2, 3, 4, 4)
    assert_close(to_rgb(to_ycc(image)), image)
