"""Checkpoints round-trip, and those that do not fit are refused with the reason."""

import pytest
import torch
from safetensors.torch import save_file

from evsr_ros.errors import ModelError, OutputError
from evsr_ros.models import checkpoint
from evsr_ros.models.layers import Conv, _OneDnn
from evsr_ros.models.load import SHIPPED, checkpoint_path, load_model
from evsr_ros.models.network import EventBatch, Pair
from evsr_ros.training.recipe import Recipe, load_recipe


def test_round_trip(tmp_path):
    network = checkpoint.build("realtime", {"upscaler_blocks": 1})
    checkpoint.write(tmp_path / "model", network, {})
    loaded = checkpoint.load(tmp_path / "model")
    assert loaded.options == network.options
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_weights_finished_the_shipped_recipe(name):
    _, notes = checkpoint.read(checkpoint_path(name))
    recipe = load_recipe(name if name in ("fast", "fine") else f"{name}_small")
    assert Recipe.model_validate_json(notes["recipe"]) == recipe
    assert int(notes["step"]) == sum(stage.steps for stage in recipe.stages)


@pytest.mark.parametrize(
    ("tensors", "notes", "reason"),
    [
        ({}, {"format_version": "2"}, "format 2.*upgrade"),
        ({}, {"architecture": "os"}, "unknown architecture 'os'"),
        ({}, {"options": '{"width": 3}'}, "option width"),
        ({}, {"options": '{"upscaler_width": 0}'}, "option upscaler_width"),
        ({}, {"options": '{"upscaler_width": 8}'}, "does not fit: for .* it has"),
        ({"extra": torch.ones(1)}, {}, "does not fit: for extra"),
        ({"upscaler.twice.bias": torch.full((16,), torch.nan)}, {}, "not finite"),
    ],
)
def test_a_checkpoint_that_does_not_fit(tmp_path, tensors, notes, reason):
    weights, metadata = checkpoint.read(checkpoint_path("fast"))
    save_file(weights | tensors, tmp_path / "model", metadata | notes)
    with pytest.raises(ModelError, match=reason):
        load_model(str(tmp_path / "model"))


def test_files_that_are_no_checkpoints(tmp_path):
    torch.save({}, tmp_path / "pickle")
    save_file({"w": torch.ones(1)}, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(checkpoint_path("fast").read_bytes()[:100_000])
    reasons = {"pickle": "not a readable", "cut": "not a readable", "foreign": "not written by"}
    for name, reason in (reasons | {"absent": "the models are fast"}).items():
        with pytest.raises(ModelError, match=reason):
            load_model(str(tmp_path / name))


def test_a_failed_write_keeps_the_old_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(checkpoint.os, "fsync", full)
    with pytest.raises(OutputError, match="No space"):
        checkpoint.write(tmp_path / "model", checkpoint.build("realtime", {}), {})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("adds", [False, True])
@torch.inference_mode()
def test_a_convolution_packed_for_onednn_gives_the_same(relu, adds):
    torch.manual_seed(0)
    layer = Conv(6, 8, (4, 3), (2, 1), 1)
    x = torch.randn(1, 6, 10, 7).contiguous(memory_format=torch.channels_last)
    plus = torch.randn_like(layer(x)) if adds else None
    plain = layer(x, plus, relu)
    layer._packed = _OneDnn(layer)  # As `pack` does in bfloat16, which few processors have.
    torch.testing.assert_close(layer(x, plus, relu), plain)


def test_a_grown_network_starts_where_the_small_one_ended():
    small = checkpoint.load(checkpoint_path("fast"))
    large = checkpoint.build("realtime", load_recipe("fine").options)
    checkpoint.inherit(large, checkpoint_path("fast"))
    torch.manual_seed(0)
    events = EventBatch(torch.rand(300), torch.randint(1024, (300,)).int(), torch.ones(300))
    pair = Pair(*torch.rand(2, 1, 3, 32, 32), events, torch.full((1, 2), 0.2))
    before, after = (
        network.instant(network.prepare(pair, (128, 128)), torch.tensor([0.4])).image
        for network in (small, large)
    )
    assert (before - after).abs().mean() < 1e-5
    with pytest.raises(ModelError, match="no room"):
        checkpoint.inherit(small, checkpoint_path("fine"))


def test_a_part_with_no_room_starts_anew_and_the_others_are_inherited():
    given = checkpoint.load(checkpoint_path("fast"))
    network = checkpoint.build("realtime", given.options.model_dump() | {"upscaler_width": 8})
    fresh = network.upscaler.stem.weight.clone()
    checkpoint.inherit(network, checkpoint_path("fast"))
    assert torch.equal(network.upscaler.stem.weight, fresh)
    torch.testing.assert_close(network.motion.state_dict(), given.motion.state_dict())
