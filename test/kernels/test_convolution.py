"""The compiled convolution against torch's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from evsr_ros.kernels.convolution import Compiled
from evsr_ros.models.layers import conv
from evsr_ros.models.realtime.motion import folded_conv


@given(
    seed=st.integers(0, 999),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    widths=st.tuples(st.sampled_from([8, 24, 32]), st.sampled_from([6, 16, 24, 48])),
    kernel=st.sampled_from([(3, 1), (3, 2), (1, 1), "folded"]),
    switches=st.tuples(st.booleans(), st.booleans()),
)
def test_a_packed_layer_gives_what_it_gave_before(seed, size, widths, kernel, switches):
    adds, relu = switches
    torch.manual_seed(seed)
    layer = folded_conv(*widths) if kernel == "folded" else conv(*widths, *kernel)
    layer.requires_grad_(False)
    x = torch.randn(1, layer.in_channels, size[0] * (2 if kernel == "folded" else 1), size[1])
    plus = torch.randn_like(layer(x)) if adds else None
    wanted = layer(x, plus, relu)
    assert Compiled.suits(layer)
    layer.pack()
    assert_close(layer(x, plus, relu), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [(4, 16), (16, 16, 5)])
def test_other_layers_are_left_to_torch(shape):
    assert not Compiled.suits(conv(*shape))


def test_a_picture_of_other_channels_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        Compiled(conv(16, 16))(torch.zeros(1, 8, 4, 4), None, 1)
