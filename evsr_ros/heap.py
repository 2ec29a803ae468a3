"""Memory management for a process that passes images on for hours."""

from __future__ import annotations

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_large_allocations(kept_bytes: int = 64 << 20) -> None:
    """By default glibc returns each image's pages to the kernel, and faults them in again.

    That costs several times as much as receiving or computing the image.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, kept_bytes // 2)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, kept_bytes)


def use_one_heap() -> None:
    """Call this before threads start: `release_free_memory` cannot shorten heaps of their own."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Otherwise the process stays as large as the worst burst of events made it.

    Python times its collections by the number of objects, so a few large arrays can wait for
    hours. Call `gc.freeze` after start-up, or each collection walks torch and stalls every thread.
    """
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
