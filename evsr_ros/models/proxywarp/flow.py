"""Stage I of the warping module: frozen flow between the keyframes, and equation 5."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from evsr_ros.errors import ModelError
from evsr_ros.models.brightness import luma
from evsr_ros.models.dis import dis_field

FLOW_NETWORK_VARIABLE = "EVSR_FLOW_NETWORK"
"""Names a TorchScript or exported (.pt2) flow network. Such a file is a program, so only the
user's environment can name one, never a checkpoint."""

ImageFlow = Callable[[Tensor, Tensor], Tensor]
"""Two (B, 3, H, W) images from 0 to 1, to the (B, 2, H, W) flow from first to second in pixels."""


def initial_flows(forward: Tensor, backward: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 5: F(t to 0) and F(t to 1), from F(0 to 1), F(1 to 0) and (B,) `time`."""
    t = time[:, None, None, None]
    return -(1 - t) * t * forward + t * t * backward, (1 - t) ** 2 * forward - t * (
        1 - t
    ) * backward


def choose_image_flow(needs_network: bool) -> ImageFlow:
    """The user's flow network where one is named, and otherwise DIS."""
    if name := os.environ.get(FLOW_NETWORK_VARIABLE):
        return FlowNetwork(Path(name).expanduser())
    if needs_network:
        raise ModelError(f"this model needs a flow network: name it in {FLOW_NETWORK_VARIABLE}")
    return dis_flow


def dis_flow(first: Tensor, second: Tensor) -> Tensor:
    """OpenCV's dense inverse search, on the CPU."""
    grey = (luma(torch.stack([first, second])) * 255).round().clamp(0, 255).byte()
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        flows = np.stack(list(pool.map(dis_field, *grey[:, :, 0].cpu().numpy())))
    return torch.from_numpy(flows).to(first.device).permute(0, 3, 1, 2)


class FlowNetwork:
    """A frozen flow network from a file. It is no submodule, so no checkpoint holds it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._on_device = cache(self._load)
        self._on_device(torch.device("cpu"))

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        network = self._on_device(first.device)
        try:
            with torch.no_grad(), torch.autocast(first.device.type, enabled=False):
                flow = network(first, second)
        except Exception as error:  # the user's program may raise anything
            raise self._error("failed", error) from error
        expected = (len(first), 2, *first.shape[-2:])
        if not isinstance(flow, Tensor) or flow.shape != expected:
            raise ModelError(f"the flow network {self._path} must return one {expected} tensor")
        if not flow.isfinite().all():
            raise ModelError(f"the flow network {self._path} returned a flow that is not finite")
        return flow.float()

    def _load(self, device: torch.device) -> ImageFlow:
        if not self._path.is_file():
            raise ModelError(f"{FLOW_NETWORK_VARIABLE} names {self._path}, which is not a file")
        try:
            if self._path.suffix != ".pt2":
                return torch.jit.load(self._path, map_location=device).eval()
            from torch.export.passes import move_to_device_pass

            return move_to_device_pass(torch.export.load(self._path), device).module()
        except Exception as error:  # the loaders raise many types
            raise self._error("cannot be loaded", error) from error

    def _error(self, what: str, error: Exception) -> ModelError:
        cause = str(error).strip().rpartition("\n")[2]
        return ModelError(f"the flow network {self._path} {what}: {cause}")
