"""How many of a 16-bit image's bits the camera uses: the message does not say."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_DEPTHS = (10, 12, 16)
_STUCK_SHARE = 1e-4
"""This share of the samples may lie above the range without raising it."""


class BitDepth:
    """Follows one stream. The depth only ever rises, so that dark scenes stay dark."""

    def __init__(self, bits: int = 0) -> None:
        self._stated = bits
        self._bits = 0
        self._bits_seen = 0

    def white(self, samples: NDArray[np.uint16]) -> int:
        """The value that stands for full brightness."""
        bits = self._stated or self._infer(samples)
        if not self._bits_seen & 1:
            self._bits_seen |= int(np.bitwise_or.reduce(samples, axis=None))
        # Fewer bits shifted up never reach all ones: white in 8 bits shifted by 8 is 65280.
        lowest_bit = self._bits_seen & -self._bits_seen
        return 2**bits - min(max(lowest_bit, 1), 2 ** (bits - 8))

    def _infer(self, samples: NDArray[np.uint16]) -> int:
        if self._bits == 16:
            return 16
        allowed = samples.size * _STUCK_SHARE
        bits = next(
            depth
            for depth in _DEPTHS
            if depth >= self._bits and np.count_nonzero(samples > 2**depth - 1) <= allowed
        )
        if self._bits == 0:
            if samples.any():  # A black picture tells nothing.
                self._bits = bits = max(bits, _depth_from_spacing(samples))
        elif bits > self._bits and not _is_noise(samples, bits):
            self._bits = bits
        return bits


def _depth_from_spacing(samples: NDArray[np.uint16]) -> int:
    """No camera has fewer than 256 levels, so widely spaced levels show a wide range."""
    levels = np.flatnonzero(np.bincount(samples.ravel()))
    if not (levels % 257).any():
        return 16
    spacing = np.diff(levels).min() if len(levels) > 2 else 1
    if spacing in (64, 65, 256):
        return 16
    return 12 if spacing in (16, 17) else 10


def _is_noise(samples: NDArray[np.uint16], bits: int) -> bool:
    """One garbled message must not darken the rest of the stream."""
    steps = np.abs(np.diff(samples[::4].astype(np.int32), axis=1))
    return bool(steps.sum() > steps.size * 2**bits / 4)
