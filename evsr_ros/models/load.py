"""From a model's name to a model on a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from evsr_ros.errors import ModelError
from evsr_ros.heap import reuse_large_allocations
from evsr_ros.kernels.jit import is_thread_safe
from evsr_ros.models import checkpoint
from evsr_ros.models.devices import choose_device, has_bfloat16
from evsr_ros.models.interface import Contrast, Mode, Model, Stream
from evsr_ros.models.lanes import Lanes
from evsr_ros.models.layers import Conv
from evsr_ros.models.pair_stream import PairStream
from evsr_ros.models.physics import PhysicsStream
from evsr_ros.models.realtime.network import RealtimeNet
from evsr_ros.models.realtime.stream import RealtimeStream
from evsr_ros.models.timeline import Layout

WEIGHTS = Path(__file__).parent / "weights"
SHIPPED = ("fast", "fine", "evtaylor", "proxywarp")
_ALL_THREADS = torch.get_num_threads()


@dataclass(frozen=True)
class _Loaded:
    name: str
    modes: tuple[Mode, ...]
    start: Callable[[Layout, Contrast | None], Stream]
    runs_on: Lanes

    @property
    def device(self) -> str:
        return str(self.runs_on.device)

    @property
    def lanes(self) -> int:
        return self.runs_on.count

    def open(
        self,
        mode: Mode,
        shape: tuple[int, int, int],
        size: tuple[int, int],
        contrast: Contrast | None = None,
        live: bool = False,
    ) -> Stream:
        if mode not in self.modes:
            raise ModelError(
                f"the model {self.name} cannot serve the mode {mode}, because it needs the next "
                "keyframe: use fast, fine or physics"
            )
        hurried = live and mode == "predict" and self.lanes > 1
        with self.runs_on.computing():
            return self.start(Layout(mode, shape, size, self.runs_on, hurried), contrast)


def checkpoint_path(name_or_path: str) -> Path:
    """The file of a shipped model, or the checkpoint named."""
    shipped = name_or_path in SHIPPED
    path = WEIGHTS / f"{name_or_path}.safetensors" if shipped else Path(name_or_path).expanduser()
    if not path.is_file():
        names = ", ".join((*SHIPPED, "physics"))
        raise ModelError(f"there is no model or checkpoint file {path}: the models are {names}")
    return path


def load_model(name_or_path: str, device: str = "auto", threads: int = 0) -> Model:
    """The model uses `threads` cores or, with 0, as many as torch would.

    Its streams set the thread counts of torch and OpenCV to suit.
    """
    target, threads = choose_device(device), threads or _ALL_THREADS
    reuse_large_allocations()
    lanes = Lanes(target, threads)
    if name_or_path == "physics":
        return _Loaded(name_or_path, ("interpolate", "predict"), PhysicsStream, lanes)
    start: Callable[[Layout, Contrast | None], Stream]
    network = checkpoint.load(checkpoint_path(name_or_path)).requires_grad_(False)
    with lanes.computing():
        network.to(target, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if isinstance(network, RealtimeNet):
            start = partial(RealtimeStream, _for_speed(network, target))
            if target.type == "cpu" and threads > 1 and is_thread_safe():
                lanes = Lanes(target, threads, 3 if threads == 3 else 2)
        else:
            start = partial(PairStream, network)
    return _Loaded(name_or_path, network.modes, start, lanes)


def _for_speed(network: RealtimeNet, device: torch.device) -> RealtimeNet:
    if device.type == "cuda":
        return network.half()
    for layer in (network.bfloat16() if has_bfloat16(device) else network).modules():
        if isinstance(layer, Conv):
            layer.pack()
    return network
