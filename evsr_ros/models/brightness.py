"""How events and pixel values relate: integration, and the fit of the thresholds."""

from __future__ import annotations

import torch
from torch import Tensor

from evsr_ros.models.interface import Contrast

DARK = 0.02
"""Added before the logarithm: a pixel's dark current keeps its response finite at black."""
LUMA = (0.299, 0.587, 0.114)
_CHANGED = 0.06
"""A smaller change of log brightness is noise, and says nothing of the thresholds."""
_TELLING_CHANGE = 20.0
_PRIOR_EVENTS = 2.0
_THRESHOLD_RANGE = (0.02, 1.5)


def luma(image: Tensor) -> Tensor:
    """(..., 3, H, W) RGB to (..., 1, H, W)."""
    red, green, blue = image.split(1, -3)
    return (red * LUMA[0]).add(green, alpha=LUMA[1]).add(blue, alpha=LUMA[2])


def to_ycc(image: Tensor) -> Tensor:
    """(..., 3, H, W) RGB to luma, blue minus luma and red minus luma."""
    y = luma(image)
    return torch.cat([y, image[..., 2:, :, :] - y, image[..., :1, :, :] - y], -3)


def to_rgb(ycc: Tensor) -> Tensor:
    """The inverse of `to_ycc`."""
    y, blue, red = ycc.split(1, -3)
    green = -(LUMA[0] * red + LUMA[2] * blue) / LUMA[1]
    return torch.cat([red, green, blue], -3) + y


def integrate(image: Tensor, log_change: Tensor) -> Tensor:
    """Carry an image through a change of log brightness."""
    return (image + DARK) * log_change.exp() - DARK


def log_ratio(luma0: Tensor, luma1: Tensor) -> Tensor:
    """The change of log brightness from one picture to another."""
    return ((luma1 + DARK) / (luma0 + DARK)).log()


def log_change(counts: Tensor, contrast: Tensor) -> Tensor:
    """(B, 2, H, W) ON and OFF counts and (B, 2) thresholds to (B, 1, H, W)."""
    scaled = counts * contrast[:, :, None, None]
    return scaled[:, :1] - scaled[:, 1:]


def moments(luma0: Tensor, luma1: Tensor, counts: Tensor) -> Tensor:
    """(B, 3, 3) weighted products of ON count, negated OFF count and change between keyframes.

    Pixels that did not change are left out, or the noise events of a still scene would pull the
    thresholds to zero. So are clipped ones, which the event sensor sees past.
    """
    change = log_ratio(luma0, luma1)
    usable = (change.abs() > _CHANGED) & (torch.maximum(luma0, luma1) < 0.98)
    root_weight = (usable * (luma0 + luma1)).sqrt()
    rows = (torch.cat([counts[:, :1], -counts[:, 1:], change], 1) * root_weight).flatten(2)
    return rows @ rows.transpose(1, 2)


def fit_contrast(products: Tensor, prior: Contrast) -> Tensor:
    """(B, 2) least-squares thresholds from `moments`, near `prior` where evidence is thin."""
    on, off = products[:, 0, 0] + _PRIOR_EVENTS, products[:, 1, 1] + _PRIOR_EVENTS
    both = products[:, 0, 1]
    to_on = products[:, 0, 2] + _PRIOR_EVENTS * prior.on
    to_off = products[:, 1, 2] + _PRIOR_EVENTS * prior.off
    fitted = torch.stack([off * to_on - both * to_off, on * to_off - both * to_on], 1)
    determinant = (on * off - both * both).clamp_min(_PRIOR_EVENTS)
    return (fitted / determinant[:, None]).clamp(*_THRESHOLD_RANGE)


def explained(products: list[list[float]]) -> float | None:
    """From one sample's `moments`, the correlation of net events with the change, if positive.

    None where too little changed to tell.
    """
    (on, both, to_on), (_, off, to_off), (_, _, change) = products
    if change < _TELLING_CHANGE:
        return None
    return max(to_on + to_off, 0.0) / max((on + 2 * both + off) * change, 1e-9) ** 0.5
