"""Run the CUDA kernels where tests can reach them: their source on the CPU, and on a GPU."""

import ctypes
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from evsr_ros.kernels import cuda

BACKENDS = ["source on cpu", "gpu"]

# Threads run one after another, so an atomic operation is a plain one.
_CUDA_ON_CPU = """
#include <algorithm>
#include <cstring>
#include <math.h>
using std::max;
using std::min;
#define __global__
#define __device__
#define __forceinline__ inline
static struct { unsigned x; } blockIdx, blockDim, threadIdx;
template <class T> T atomicAdd(T* at, T value) { T old = *at; *at += value; return old; }
template <class T> T atomicMax(T* at, T value) { T old = *at; *at = max(old, value); return old; }
inline int __float_as_int(float value) { int bits; memcpy(&bits, &value, 4); return bits; }
"""
_GRID = """
extern "C" void run_grid(unsigned blocks, unsigned block_threads, {parameters}) {{
    blockDim.x = block_threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < block_threads; ++threadIdx.x) {name}({names});
}}
"""


@contextmanager
def kernels_on(backend):
    """Yield a device on which tensors take the kernel's path, and fail if none took it."""
    if backend == "gpu":
        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
        pytest.importorskip("cupy")
        device, launch, accelerates = torch.device("cuda"), cuda.Kernel.launch, cuda.accelerates
    else:
        if not shutil.which("c++"):
            pytest.skip("no C++ compiler")
        device, launch, accelerates = torch.device("cpu"), _launch_on_cpu, lambda tensor: True
    call, called = cuda.Kernel.__call__, []

    def counted(kernel, *arguments):
        called.append(kernel.name)
        call(kernel, *arguments)

    with (
        mock.patch.object(cuda, "accelerates", accelerates),
        mock.patch.object(cuda.Kernel, "__call__", counted),
        mock.patch.object(cuda.Kernel, "launch", launch),
    ):
        yield device
    assert called, "the torch definition ran in place of a kernel"


def _launch_on_cpu(kernel, device, blocks, values):
    arguments = [np.ctypeslib.as_ctypes_type(each.dtype)(each.item()) for each in values]
    _build(kernel).run_grid(blocks, cuda.BLOCK_THREADS, *arguments)


@cache
def _build(kernel):
    grid = _GRID.format(
        name=kernel.name,
        parameters=", ".join(kernel.declarations),
        names=", ".join(each.split()[-1] for each in kernel.declarations),
    )
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / f"{kernel.name}.so"
        command = ["c++", "-x", "c++", "-shared", "-fPIC", "-O1", "-fno-strict-aliasing", "-"]
        source = _CUDA_ON_CPU + kernel.source + grid
        subprocess.run([*command, "-o", library], input=source, text=True, check=True)
        return ctypes.CDLL(str(library))
