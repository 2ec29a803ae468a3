"""From a model's name to a model on a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import torch

from evsr_ros.errors import ModelError
from evsr_ros.heap import reuse_large_allocations
from evsr_ros.models import checkpoint
from evsr_ros.models.devices import choose_device, has_bfloat16
from evsr_ros.models.interface import Contrast, Mode, Model, Stream
from evsr_ros.models.layers import Conv
from evsr_ros.models.pair_stream import PairStream
from evsr_ros.models.physics import PhysicsStream
from evsr_ros.models.realtime.network import RealtimeNet
from evsr_ros.models.realtime.stream import RealtimeStream
from evsr_ros.models.timeline import Layout, computing

WEIGHTS = Path(__file__).parent / "weights"
SHIPPED = ("fast", "fine", "evtaylor", "proxywarp")


@dataclass(frozen=True)
class _Loaded:
    name: str
    device: str
    modes: tuple[Mode, ...]
    start: Callable[[Layout, Contrast | None], Stream]

    def open(
        self,
        mode: Mode,
        shape: tuple[int, int, int],
        size: tuple[int, int],
        contrast: Contrast | None = None,
    ) -> Stream:
        if mode not in self.modes:
            raise ModelError(
                f"the model {self.name} cannot serve the mode {mode}, because it needs the next "
                "keyframe: use fast, fine or physics"
            )
        layout = Layout(mode, shape, size, torch.device(self.device))
        with computing(layout.device):
            return self.start(layout, contrast)


def checkpoint_path(name_or_path: str) -> Path:
    """The file of a shipped model, or the checkpoint named."""
    shipped = name_or_path in SHIPPED
    path = WEIGHTS / f"{name_or_path}.safetensors" if shipped else Path(name_or_path).expanduser()
    if not path.is_file():
        names = ", ".join((*SHIPPED, "physics"))
        raise ModelError(f"there is no model or checkpoint file {path}: the models are {names}")
    return path


def load_model(name_or_path: str, device: str = "auto", threads: int = 0) -> Model:
    """`threads` limits the whole process's use of the CPU's cores; 0 leaves it as it is."""
    target = choose_device(device)
    if threads:
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
    reuse_large_allocations()
    if name_or_path == "physics":
        return _Loaded(name_or_path, str(target), ("interpolate", "predict"), PhysicsStream)
    network = checkpoint.load(checkpoint_path(name_or_path)).requires_grad_(False)
    start: Callable[[Layout, Contrast | None], Stream]
    with computing(target):
        network.to(target, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if isinstance(network, RealtimeNet):
            start = partial(RealtimeStream, _for_speed(network, target))
        else:
            start = partial(PairStream, network)
    return _Loaded(name_or_path, str(target), network.modes, start)


def _for_speed(network: RealtimeNet, device: torch.device) -> RealtimeNet:
    if device.type == "cuda":
        return network.half()
    if has_bfloat16(device):
        for layer in network.bfloat16().modules():
            if isinstance(layer, Conv):
                layer.pack()
    return network
