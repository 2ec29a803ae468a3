"""LPIPS (Zhang et al., 2018) through its authors' `lpips` package, an optional extra."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from evsr_ros.errors import InputError, ModelError

_MIN_SIDE = 32


def load_lpips() -> Callable[[NDArray[np.uint8], NDArray[np.uint8]], float]:
    """The AlexNet variant, version 0.1. torchvision downloads the backbone on first use."""
    try:
        import lpips
        import torch
    except ImportError as error:
        raise ModelError('LPIPS is an extra: run pip install ".[lpips]" in the checkout') from error
    except RuntimeError as error:
        raise ModelError(f"LPIPS needs a torchvision built for this torch: {error}") from error
    # The library and its download print, and standard output may be reserved for JSON.
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            network = lpips.LPIPS(net="alex", verbose=False)
        except OSError as error:
            raise ModelError(f"cannot get the AlexNet weights for LPIPS: {error}") from error

    @torch.inference_mode()
    def distance(a: NDArray[np.uint8], b: NDArray[np.uint8]) -> float:
        if min(a.shape[:2]) < _MIN_SIDE:
            raise InputError(f"LPIPS needs pictures of {_MIN_SIDE}x{_MIN_SIDE} pixels or more")
        x, y = (torch.tensor(image).permute(2, 0, 1).expand(1, 3, -1, -1) for image in (a, b))
        return float(network(x / 255, y / 255, normalize=True))

    return distance
