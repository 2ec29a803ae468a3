"""The VGG-16 perceptual loss. Only the test that is asked for downloads the published weights."""

import os

import pytest
import torch
from safetensors.torch import save_file
from support.papers import flash, tiny

from evsr_ros.errors import ModelError
from evsr_ros.models.upscaler import resize
from evsr_ros.training import losses

huggingface_hub = pytest.importorskip("huggingface_hub")


@pytest.fixture(autouse=True)
def fresh_weights():
    yield
    losses._pretrained_vgg.cache_clear()


def test_it_is_the_mean_squared_distance_of_unit_features(monkeypatch):
    monkeypatch.setattr(losses, "_pretrained_vgg", lambda _: lambda image: [image, image[:, :1]])

    def plain(*colour):
        return torch.tensor(colour).view(1, 3, 1, 1).expand(2, 3, 16, 16)

    # The unit vector (0.6, 0.8, 0) is 0.4^2 + 0.8^2 from (1, 0, 0). The second block agrees.
    truth, other = plain(0.5, 0.0, 0.0), plain(0.3, 0.4, 0.0)
    assert losses.perceptual([other, truth, other], truth).item() == pytest.approx(2 * 0.8 / 2)


def test_it_joins_the_synthesis_loss_as_in_equation_4(monkeypatch, tmp_path):
    torch.manual_seed(0)
    save_file(losses.Vgg16().state_dict(), tmp_path / "vgg")
    files = {("timm/vgg16.tv_in1k", "model.safetensors"): tmp_path / "vgg"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *name: files[name])
    none, once, twice = (
        network.loss(network.examples(flash(16, 16, samples=1)), "synthesis").item()
        for network in (tiny("proxywarp_paper", perceptual_weight=weight) for weight in (0, 1, 2))
    )
    assert once > none
    assert twice - none == pytest.approx(2 * (once - none), rel=1e-3)


def test_a_failed_download_says_how_to_go_on(monkeypatch):
    def offline(*_):
        raise OSError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(ModelError, match="set perceptual_weight to 0"):
        losses.perceptual([torch.zeros(1, 3, 16, 16)], torch.zeros(1, 3, 16, 16))


def test_a_crop_too_small_for_vgg_is_refused():
    with pytest.raises(ModelError, match="crop of 16 or more"):
        losses.perceptual([torch.zeros(1, 3, 8, 8)], torch.zeros(1, 3, 8, 8))


@pytest.mark.skipif("EVSR_TEST_DOWNLOADS" not in os.environ, reason="set EVSR_TEST_DOWNLOADS=1")
def test_the_published_weights_mind_blur_more_than_brightness():
    torch.manual_seed(0)
    truth = resize(torch.rand(1, 1, 32, 32), (64, 64)).expand(1, 3, 64, 64) * 0.6 + 0.1
    blurred = resize(resize(truth, (16, 16)), (64, 64))
    brighter = truth + (blurred - truth).square().mean().sqrt()
    assert losses.perceptual([blurred], truth) > 5 * losses.perceptual([brighter], truth) > 0
