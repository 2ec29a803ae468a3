"""The losses of the two papers' networks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from evsr_ros.errors import ModelError

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
_VGG_BLOCKS = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
_VGG_SMALLEST_SIDE = 16  # four poolings
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def charbonnier(estimate: Tensor, truth: Tensor, epsilon: float = 1e-3) -> Tensor:
    """The mean of sqrt(difference^2 + epsilon^2): squared error below `epsilon`, absolute above."""
    return ((estimate.float() - truth).square() + epsilon**2).sqrt().mean()


def flow_error(estimate: Tensor, truth: Tensor) -> Tensor:
    """The mean absolute error of a flow. Where `truth` is NaN it counts as no error."""
    return ((estimate.float() - truth.nan_to_num()).abs() * truth.isfinite()).mean()


def perceptual(estimates: Sequence[Tensor], truth: Tensor) -> Tensor:
    """The sum of each (B, 3, H, W) estimate's distance from the truth, in VGG-16's features.

    The distance is that of Zhang et al. (2018) without learned weights: the squared distance
    between features of unit length, averaged over pixels and over the five blocks. The first call
    downloads the weights. They belong to no network, so no checkpoint holds them.
    """
    if min(truth.shape[-2:]) < _VGG_SMALLEST_SIDE:
        raise ModelError(f"the perceptual loss needs a crop of {_VGG_SMALLEST_SIDE} or more")
    vgg = _pretrained_vgg(truth.device)
    distances = []
    for found, wanted in zip(vgg(torch.cat(list(estimates))), vgg(truth), strict=True):
        found, wanted = (functional.normalize(x.float(), eps=1e-6) for x in (found, wanted))
        difference = found.unflatten(0, (len(estimates), -1)) - wanted
        distances.append(difference.square().sum((0, 2)).mean())
    return torch.stack(distances).mean()


class Vgg16(nn.Module):
    """VGG-16's convolutions, numbered as in the published weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 3
        for block in _VGG_BLOCKS:
            for width in block:
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
                channels = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.ModuleList(layers[:-1])
        for name, values in (("mean", _IMAGENET_MEAN), ("deviation", _IMAGENET_DEVIATION)):
            self.register_buffer(name, torch.tensor(values)[:, None, None], persistent=False)

    def forward(self, image: Tensor) -> list[Tensor]:
        """The last activation of each block, for (B, 3, H, W) images from 0 to 1."""
        x, blocks = (image - self.mean) / self.deviation, []
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                blocks.append(x)
            x = layer(x)
        return [*blocks, x]


@cache
def _pretrained_vgg(device: torch.device) -> Vgg16:
    try:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(VGG_REPOSITORY, "model.safetensors")
    except Exception as error:  # the hub's client raises those of several HTTP libraries
        raise ModelError(
            f"the perceptual loss needs huggingface_hub and {VGG_REPOSITORY} "
            f"({type(error).__name__}); set perceptual_weight to 0 to train without it"
        ) from error
    network = Vgg16()
    with safe_open(path, "pt") as weights:
        network.load_state_dict({name: weights.get_tensor(name) for name in network.state_dict()})
    return network.requires_grad_(False).to(device)
