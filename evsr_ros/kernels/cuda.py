"""Launch CUDA kernels with CuPy, on torch's memory and current stream.

A kernel stands in a `.cu` file of this package, in this form:

    KERNEL void double_all(long long threads, const float* source, float* result) {
        const long long i = THREAD_INDEX;
        if (i >= threads) return;
        result[i] = 2.0f * source[i];
    }

A launch neither allocates nor waits, so a CUDA graph can hold it once the kernel has run before.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, cached_property
from importlib import import_module
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

PRELUDE = """
#define KERNEL extern "C" __global__
#define THREAD_INDEX ((long long)blockIdx.x * blockDim.x + threadIdx.x)
"""
BLOCK_THREADS = 256

_TYPES: dict[str, tuple[torch.dtype, type[np.generic]]] = {
    "float": (torch.float32, np.float32),
    "int": (torch.int32, np.int32),
    "long long": (torch.int64, np.int64),
    "unsigned char": (torch.uint8, np.uint8),
}


def accelerates(tensor: Tensor) -> bool:
    """Whether kernels can run on this tensor. Where not, callers use their torch definition."""
    return tensor.is_cuda and _cupy() is not None


class Kernel:
    """One function of a `.cu` file. It is compiled at its first launch."""

    def __init__(self, file_name: str, name: str) -> None:
        self.name = name
        self.source = PRELUDE + (files(__package__) / file_name).read_text(encoding="utf-8")

    def __call__(self, threads: int, *arguments: Tensor | float) -> None:
        """Run `threads` threads. `arguments` are the kernel's parameters after `threads`."""
        values = [
            self._convert(declaration, argument)
            for declaration, argument in zip(self.declarations, (threads, *arguments), strict=True)
        ]
        (device,) = {each.device for each in arguments if isinstance(each, Tensor)}
        if threads:
            self.launch(device, -(-threads // BLOCK_THREADS), values)

    def launch(self, device: torch.device, blocks: int, values: Sequence[np.generic]) -> None:
        """Queue the kernel with arguments that are already C values."""
        # CuPy 14 changed how a foreign stream is wrapped; every version reads only its `ptr`.
        stream = SimpleNamespace(ptr=torch.cuda.current_stream(device).cuda_stream)
        with torch.cuda.device(device), _cupy().cuda.Device(device.index):
            self._compiled((blocks,), (BLOCK_THREADS,), tuple(values), stream=stream)

    @cached_property
    def _compiled(self) -> Any:
        return _cupy().RawKernel(self.source, self.name)

    @cached_property
    def declarations(self) -> list[str]:
        """The parameters as the source has them, such as `const float* time`."""
        (parameters,) = re.findall(rf"KERNEL void {self.name}\(([^)]*)\)", self.source)
        return [" ".join(each.split()) for each in parameters.split(",")]

    def _convert(self, declaration: str, argument: Tensor | float) -> np.generic:
        """CUDA checks no argument, so a wrong one would read the wrong memory in silence."""
        c_type = declaration.removeprefix("const ").rsplit(" ", 1)[0]
        dtype, scalar = _TYPES[c_type.removesuffix("*")]
        if not isinstance(argument, Tensor):
            if not c_type.endswith("*"):
                return scalar(argument)
        elif c_type.endswith("*") and argument.dtype == dtype and argument.is_contiguous():
            return np.uint64(argument.data_ptr())
        raise TypeError(f"{self.name}: wrong type or layout for `{declaration}`")


@cache
def _cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError:
        return None
