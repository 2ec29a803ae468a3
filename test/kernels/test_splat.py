"""Splatting: values worked out from its equation, and the kernels against the definition."""

import math
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import BACKENDS, kernels_on

from evsr_ros.kernels import cuda, splat
from evsr_ros.kernels.splat import softmax_splat, sum_splat


@pytest.fixture(params=["definition", *BACKENDS])
def device(request):
    with (
        nullcontext("cpu") if request.param == "definition" else kernels_on(request.param) as where
    ):
        yield where


def row(numbers, device):
    """One source, one pixel high."""
    pixels = torch.tensor(numbers, dtype=torch.float32, device=device)
    return pixels.reshape(1, 1, 1, len(numbers), -1).requires_grad_()


def numbers(tensor):
    return pytest.approx(tensor.flatten().tolist(), abs=1e-4)


def random_inputs(shape, channels):
    torch.manual_seed(0)
    return torch.randn(*shape, channels), 2 * torch.randn(*shape, 2), torch.randn(*shape, 1)


def results_and_gradients(inputs, device):
    leaves = [each.to(device).clone().requires_grad_() for each in inputs]
    mean, total = softmax_splat(*leaves, epsilon=0.01)
    gradients = torch.autograd.grad(mean.sin().sum() + total.sin().sum(), leaves)
    return [mean.detach(), total.detach(), *gradients]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, check_device=False, rtol=2e-3, atol=2e-3)


def test_a_pixel_is_shared_bilinearly(device):
    values, flow = torch.zeros(2, 1, 1, 2, 2, 2, device=device)
    values[0, 0, 0, 0, 0] = 8
    flow[0, 0, 0, 0] = torch.tensor([0.25, 0.5])
    assert numbers(sum_splat(values, flow)[..., 0]) == [3, 1, 3, 1]


def test_a_collision_is_a_softmax_and_has_its_gradient(device):
    values, importance = row([10, 20, 99], device), row([0, math.log(3), 0], device)
    flow = row([[1, 0], [0, 0], [5, 0]], device)
    mean, total = softmax_splat(values, flow, importance)
    assert numbers(mean) == [0, (1 * 10 + 3 * 20) / 4, 0]
    assert numbers(total) == [0, 4, 0]
    mean[0, 0, 1, 0].backward()
    assert numbers(values.grad) == [1 / 4, 3 / 4, 0]
    assert numbers(importance.grad) == [(10 - 17.5) / 4, (20 - 17.5) * 3 / 4, 0]


def test_the_gradient_of_the_flow_follows_the_quotient_rule(device):
    flow = row([[0.5, 0], [0, 0]], device)
    mean, _ = softmax_splat(row([10, 40], device), flow, row([0, 0], device))
    # With u the first pixel's flow, the second result is (10 u + 40) / (u + 1).
    assert numbers(mean) == [10, 30]
    mean[0, 0, 1, 0].backward()
    assert flow.grad[0, 0, 0, 0, 0].item() == pytest.approx((10 - 40) / 1.5**2)


def test_sources_are_divided_once_by_their_summed_weights(device):
    values = torch.tensor([1.0, 5.0], device=device).reshape(1, 2, 1, 1, 1)
    flow = torch.tensor([[0, 0], [0.75, 0]], device=device).reshape(1, 2, 1, 1, 2)
    mean, _ = softmax_splat(values, flow, torch.zeros_like(values))
    assert numbers(mean) == [(1 + 5 * 0.25) / 1.25]


def test_wild_flow_and_importance_leave_the_rest_intact(device):
    flow = row([[math.nan, 0], [0, math.inf], [-1e30, 0], [0, 0]], device)
    mean, _ = softmax_splat(row([1, 2, 3, 4], device), flow, row([0, 0, 0, 1e9], device))
    assert numbers(mean) == [0, 0, 0, 4]


def test_the_definitions_gradient_matches_finite_differences():
    values, flow, _ = random_inputs((2, 2, 3, 4), 2)
    leaves = [each.double().requires_grad_() for each in (values, flow)]
    assert torch.autograd.gradcheck(splat._definition, leaves, fast_mode=True)


def test_chunks_do_not_change_the_result(monkeypatch):
    values, flow, _ = random_inputs((2, 2, 5, 7), 3)
    whole = sum_splat(values, flow)
    monkeypatch.setattr(splat, "_CHUNK_VALUES", 50)
    assert_same(sum_splat(values, flow), whole)


@pytest.mark.parametrize("backend", BACKENDS)
@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 2), st.integers(1, 9), st.integers(1, 11)),
    channels=st.integers(1, 5),
)
def test_kernels_match_definition(backend, shape, channels):
    inputs = random_inputs(shape, channels)
    expected = results_and_gradients(inputs, "cpu")
    with kernels_on(backend) as device:
        assert_same(results_and_gradients(inputs, device), expected)


def test_autocast_leaves_the_sums_in_float32(device):
    inputs = [each.bfloat16().to(device) for each in random_inputs((1, 2, 5, 7), 3)]
    with torch.autocast(inputs[0].device.type, torch.bfloat16):
        actual = softmax_splat(*inputs)
    assert_same(actual, softmax_splat(*(each.float() for each in inputs)))


def test_a_gpu_without_cupy_uses_the_definition(monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    monkeypatch.setattr(cuda, "_cupy", lambda: None)
    inputs = random_inputs((2, 2, 5, 7), 3)
    assert_same(results_and_gradients(inputs, "cuda"), results_and_gradients(inputs, "cpu"))


def test_a_cuda_graph_holds_the_kernels():
    inputs = random_inputs((2, 2, 9, 11), 3)
    with kernels_on("gpu") as device:
        held = [torch.zeros_like(each, device=device) for each in inputs]
        results_and_gradients(held, device)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            actual = results_and_gradients(held, device)
        for place, each in zip(held, inputs, strict=True):
            place.copy_(each)
        graph.replay()
    assert_same(actual, results_and_gradients(inputs, "cpu"))
