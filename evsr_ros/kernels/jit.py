"""How the CPU's loops are compiled, how they take tensors, and how many threads they run on."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

# Sharing torch's OpenMP threads spares two pools from spinning against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}
serial = numba.njit(**_OPTIONS)
parallel = numba.njit(parallel=True, **_OPTIONS)
_HELPER_OPTIONS: dict[str, Any] = {**_OPTIONS, "forceinline": True, "_nrt": False}
inlined = numba.njit(**_HELPER_OPTIONS)
"""For helpers that allocate nothing: they do not count references to their arrays."""


def share_threads() -> int:
    """Make this thread's compiled loops use as many cores as torch does, and return that."""
    threads = torch.get_num_threads()
    if numba.get_num_threads() != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # Starting numba's threads resets OpenMP's count, which is torch's too.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return threads


def is_thread_safe() -> bool:
    """Without OpenMP or TBB, numba has a pool of its own, which two threads cannot share."""
    share_threads()
    return numba.threading_layer() != "workqueue"


def channels_last(x: torch.Tensor) -> NDArray[np.float32]:
    """A batch of one as the (H, W, C) array that the loops take."""
    return np.ascontiguousarray(x.numpy()[0].transpose(1, 2, 0))


def channels_first(x: NDArray[np.float32]) -> torch.Tensor:
    # `x[None]` has a stride of zero, with which torch does not see that channels are last.
    return torch.from_numpy(x.reshape(1, *x.shape)).permute(0, 3, 1, 2)
