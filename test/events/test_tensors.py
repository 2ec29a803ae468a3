"""Voxel grids, surfaces and reversal, against values worked out from EvTaylor-Net's section 3.2."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evsr_ros.events import tensors
from evsr_ros.models.network import EventBatch

PIXEL = (1, 1, 1)


def events(*rows):
    """From (time, weight) or (time, weight, index) rows."""
    time, weight, index = torch.tensor([(*row, 0)[:3] for row in rows]).float().T
    return EventBatch(time, index.int(), weight)


def numbers(tensor):
    return pytest.approx(tensor.flatten().tolist(), abs=1e-5)


def test_the_voxel_grid_follows_equation_6():
    # With 5 bins, t* = 4 t: 0, 1.2 and 4 for the ON events, and 2.5 for the OFF event.
    grid = tensors.voxel_grid(events((0, 1), (0.3, 1), (1, 1), (0.625, -1)), PIXEL, 5)
    assert numbers(grid[:, :5]) == [1, 0.8, 0.2, 0, 1]
    assert numbers(grid[:, 5:]) == [0, 0, -0.5, -0.5, 0]


def test_an_event_lands_on_its_own_sample_and_pixel():
    grid = tensors.voxel_grid(events((1, -1, (1 * 3 + 2) * 4 + 1)), (2, 3, 4), 8)
    assert grid.shape == (2, 16, 3, 4)
    assert grid.nonzero().tolist() == [[1, 15, 2, 1]]


def test_keyframe_times_tell_apart_what_relative_time_confuses():
    early, late = events((0.1, 1), (0.3, 1)), events((0.5, 1), (0.9, 1))
    assert numbers(tensors.event_volume(early, PIXEL, 2)) == [1.6, 0.4]
    assert numbers(tensors.event_volume(late, PIXEL, 2)) == [0.6, 1.4]
    for stream in (early, late):
        assert numbers(tensors.relative_time(stream, PIXEL).time) == [0, 1]


def test_the_surface_counts_from_time_0_and_keeps_the_last_times():
    stream = events((0.2, 1), (0.1, 1), (0.5, -1), (0.6, 1), (0.9, -1))
    first, second, third, fourth = tensors.event_surface(stream, PIXEL, 4).view(4, 4)
    assert numbers(first) == [2, 0, 0.2, 0]
    assert numbers(second) == [2, 1, 0.2, 0.5]
    assert numbers(third) == [3, 1, 0.6, 0.5]
    assert numbers(fourth) == [3, 2, 0.6, 0.9]


def test_reversal_turns_time_and_polarity():
    backward = tensors.reverse(events((0.1, 1), (0.75, -1)))
    assert numbers(tensors.voxel_grid(backward, PIXEL, 3)) == [0.5, 0.5, 0, 0, -0.2, -0.8]
    assert numbers(tensors.event_surface(backward, PIXEL, 2)) == [1, 0, 0.25, 0, 1, 1, 0.25, 0.9]


def test_each_sample_has_its_own_thresholds():
    stream = events((0.5, 1, 0), (0.5, -2, 0), (0.5, 1, 1), (0.5, -1, 1))
    contrast = torch.tensor([[0.1, 0.2], [0.3, 0.4]])
    weighed = tensors.in_log_brightness(stream, (2, 1, 1), contrast)
    assert numbers(weighed.weight) == [0.1, -0.4, 0.3, -0.4]


SIXTEENTHS = st.integers(0, 16).map(lambda count: count / 16)
STREAMS = st.lists(st.tuples(SIXTEENTHS, st.sampled_from([1, -1, 0.5])), min_size=1, max_size=20)


@given(STREAMS, SIXTEENTHS)
def test_spans_that_meet_hold_every_event_once(rows, middle):
    stream, edges = events(*rows), torch.tensor([[0], [middle], [1]])
    before, after = (tensors.between(stream, PIXEL, *edges[i : i + 2]) for i in (0, 1))
    assert torch.equal(before.weight + after.weight, stream.weight)


@given(STREAMS, st.integers(2, 8))
def test_reversing_a_volume_is_reversing_its_events(rows, bins):
    stream = events(*rows)
    torch.testing.assert_close(
        tensors.reverse_volume(tensors.event_volume(stream, PIXEL, bins)),
        tensors.event_volume(tensors.reverse(stream), PIXEL, bins),
    )
