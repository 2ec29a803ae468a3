"""The scatter kernels against their torch definitions."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.kernels import BACKENDS, kernels_on

from evsr_ros.kernels.scatter import scatter_surface, scatter_voxels
from evsr_ros.models.network import EventBatch


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scatter", [scatter_voxels, scatter_surface])
@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 7), st.integers(1, 9)),
    bins=st.integers(1, 8),
    count=st.sampled_from([0, 1, 256, 257, 3000]),
)
def test_kernel_matches_definition(backend, scatter, shape, bins, count):
    torch.manual_seed(count)
    # Half the times lie exactly on a bin's edge, and some lie outside the interval.
    edges = torch.randint(-1, bins + 2, (count,)) / bins
    time = torch.where(torch.rand(count) < 0.5, edges, torch.rand(count))
    time[5::97] = torch.nan
    index = torch.randint(shape[0] * shape[1] * shape[2], (count,), dtype=torch.int32)
    weight = torch.randint(-2, 3, (count,)) / 2
    expected = scatter(EventBatch(time, index, weight), shape, bins)
    with kernels_on(backend) as device:
        events = EventBatch(time.to(device), index.to(device), weight.to(device))
        actual = scatter(events, shape, bins)
    torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-4, atol=1e-4)
