"""The compiled convolution against torch's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from evsr_ros.kernels.winograd import Winograd
from evsr_ros.models.layers import conv
from evsr_ros.models.realtime.motion import folded_conv


@given(
    seed=st.integers(0, 999),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    widths=st.tuples(st.sampled_from([8, 24, 32]), st.sampled_from([16, 48])),
    switches=st.tuples(st.booleans(), st.booleans(), st.booleans()),
)
def test_a_packed_layer_gives_what_it_gave_before(seed, size, widths, switches):
    folded, adds, relu = switches
    torch.manual_seed(seed)
    layer = (folded_conv if folded else conv)(*widths).requires_grad_(False)
    x = torch.randn(1, layer.in_channels, size[0] * layer.stride[0], size[1])
    plus = torch.randn(1, widths[1], *size) if adds else None
    wanted = layer(x, plus, relu)
    assert Winograd.suits(layer)
    layer.pack()
    assert_close(layer(x, plus, relu), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(4, 16), (16, 24), (16, 16, 1), (16, 16, 3, 2)])
def test_other_layers_are_left_to_torch(shape):
    assert not Winograd.suits(conv(*shape))


def test_a_picture_of_other_channels_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        Winograd(conv(16, 16))(torch.zeros(1, 8, 4, 4), None, 1)
