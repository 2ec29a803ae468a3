"""The event buffer and the hot-pixel filter."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import streams

from evsr_ros.events.buffer import EventBuffer, cut_into_spans, joined
from evsr_ros.events.filters import HotPixelFilter
from evsr_ros.events.types import Events

MS = 10**6


def scattered(count, duration_ms, hot_every=0):
    """Random events of a 64x64 sensor. Every `hot_every`th is an ON event at (9, 20)."""
    random = np.random.default_rng(0)
    x, y = random.integers(0, 64, (2, count), np.uint16)
    on = random.integers(0, 2, count, np.uint8)
    if hot_every:
        x[::hot_every], y[::hot_every], on[::hot_every] = 9, 20, 1
    return Events(64, 64, np.sort(random.integers(0, duration_ms * MS, count)), x, y, on)


def cut(events, rows):
    return [events[a:b] for a, b in pairwise([0, *sorted(rows), None])]


def filtered(parts, size=(64, 64)):
    hot = HotPixelFilter(*size)
    return joined([kept for part in parts for kept in hot.apply(part)]), hot


@given(st.lists(st.integers(0, 300)), st.lists(st.integers(0, 500 * MS), unique=True))
def test_each_event_is_taken_once_and_at_its_time(rows, instants):
    events, buffer = scattered(300, 500), EventBuffer()
    for part in cut(events, rows):
        for span in cut_into_spans(part)[0]:
            buffer.append(span)
    for start_ns, end_ns in pairwise([-1, *sorted(instants), 501 * MS]):
        taken = [t for batch in buffer.take(end_ns).batches for t in batch.t_ns]
        assert taken == [t for t in events.t_ns if start_ns < t <= end_ns]
    assert buffer.load == 0


@given(st.lists(st.integers(0, 5000)))
def test_the_filter_does_not_depend_on_where_the_stream_is_cut(rows):
    events = scattered(5000, 500, hot_every=10)
    whole, _ = filtered([events])
    np.testing.assert_array_equal(filtered(cut(events, rows))[0].t_ns, whole.t_ns)


@pytest.mark.parametrize(("count", "hot_every"), [(20_000, 50), (2_000_000, 1000)])
def test_only_the_hot_pixel_is_dropped_even_in_a_flood(count, hot_every):
    events = scattered(count, 400, hot_every)
    kept, hot = filtered([events])
    was_hot, is_hot = ((each.x == 9) & (each.y == 20) for each in (events, kept))
    assert not is_hot[kept.t_ns > 100 * MS].any()
    assert (~is_hot).sum() > 0.99 * (~was_hot).sum() and hot.hot_pixels < 40


def test_a_pixel_that_calms_down_is_let_through_again():
    _, hot = filtered([scattered(5000, 500, hot_every=10)])
    assert hot.hot_pixels == 1
    calm = scattered(5000, 5000)
    calm.t_ns[:] += 500 * MS
    list(hot.apply(calm))
    assert hot.hot_pixels == 0


def test_a_moving_scene_loses_no_event():
    events = streams.take().events
    assert len(filtered([events], streams.SIZE)[0]) == len(events)
