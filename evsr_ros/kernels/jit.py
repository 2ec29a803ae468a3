"""How the CPU's loops are compiled, and how many threads they run on."""

from __future__ import annotations

from typing import Any

import numba
import torch

# Sharing torch's OpenMP threads spares two pools from spinning against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "fastmath": True, "error_model": "numpy"}
serial = numba.njit(**_OPTIONS)
parallel = numba.njit(parallel=True, **_OPTIONS)


def share_threads() -> None:
    """Make this thread's compiled loops use as many cores as torch does."""
    threads = torch.get_num_threads()
    if numba.get_num_threads() != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # Starting numba's threads resets OpenMP's count, which is torch's too.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


def is_thread_safe() -> bool:
    """Without OpenMP or TBB, numba has a pool of its own, which two threads cannot share."""
    share_threads()
    return numba.threading_layer() != "workqueue"
