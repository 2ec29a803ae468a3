"""Choosing a device, and the precision and replay that make it fastest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from evsr_ros.errors import ModelError


def choose_device(name: str) -> torch.device:
    """The device that `auto`, `cpu`, `cuda` or `cuda:N` stands for."""
    kind, _, number = name.partition(":")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if kind not in ("auto", "cuda") or not (number or "0").isdecimal():
        raise ModelError(f"unknown device {name!r}: use auto, cpu, cuda or cuda:N")
    if int(number or 0) >= torch.cuda.device_count():
        found = f"torch {torch.__version__} sees {torch.cuda.device_count()} CUDA devices"
        raise ModelError(f"there is no device {name}: {found}")
    return torch.device("cuda", int(number or 0))


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


class Replayed:
    """A function of CUDA tensors of fixed shapes, recorded once as a graph and then replayed.

    A small network is otherwise limited by launching its kernels. Each call overwrites the
    result of the call before. The first `rehearsals` calls run as they are, so that libraries
    choose their algorithms outside the recording.
    """

    def __init__(self, function: Callable[..., Any], rehearsals: int = 1) -> None:
        self._function, self._rehearsals = function, rehearsals
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._result: Any = None

    def __call__(self, *arguments: Any) -> Any:
        tensors, structure = _pytree.tree_flatten(arguments)
        if self._rehearsals:
            self._rehearsals -= 1
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._function(*arguments)
            self._stream.synchronize()
            return result
        if self._graph is None:
            self._inputs = [tensor.clone() for tensor in tensors]
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._function(*_pytree.tree_unflatten(self._inputs, structure))
            self._graph = graph
        for kept, given in zip(self._inputs, tensors, strict=True):
            kept.copy_(given, non_blocking=True)
        self._graph.replay()
        return self._result
