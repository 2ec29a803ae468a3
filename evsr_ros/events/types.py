"""Events in each form that they take between the wire and the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Packet:
    """One event message, still encoded."""

    encoding: str
    width: int
    height: int
    stamp_ns: int
    """The header stamp: when the driver's host received the data."""
    data: NDArray[np.uint8]
    time_base_ns: int = 0
    seq: int | None = None
    """None where the message type has no sequence number."""
    is_bigendian: bool = False


@dataclass(frozen=True)
class Events:
    """Decoded events of a `width` x `height` sensor, on its own clock and inside its bounds."""

    width: int
    height: int
    t_ns: NDArray[np.int64]
    x: NDArray[np.uint16]
    y: NDArray[np.uint16]
    on: NDArray[np.uint8]
    """1 for brighter, 0 for darker."""

    def __len__(self) -> int:
        return len(self.t_ns)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Events:
        columns = self.t_ns[rows], self.x[rows], self.y[rows], self.on[rows]
        return Events(self.width, self.height, *columns)


@dataclass(frozen=True)
class Triggers:
    """Edges seen at the sensor's trigger input, on the sensor's clock."""

    t_ns: NDArray[np.int64]
    channel: NDArray[np.uint8]
    level: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.t_ns)


@dataclass(frozen=True)
class PixelEvents:
    """Events as a model takes them: in time order, on the keyframes' clock and pixel grid.

    An event of a sensor with another grid becomes several rows with fractional weights.
    """

    t_ns: NDArray[np.int64]
    pixel: NDArray[np.int32]
    """y * width + x in the keyframe."""
    weight: NDArray[np.float32]
    """Thresholds crossed: +1 for brighter and -1 for darker where the grids coincide."""

    def __len__(self) -> int:
        return len(self.t_ns)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> PixelEvents:
        return PixelEvents(self.t_ns[rows], self.pixel[rows], self.weight[rows])

    @staticmethod
    def joined(parts: Sequence[PixelEvents]) -> PixelEvents:
        """One after the other. There is at least one part."""
        columns = zip(*((part.t_ns, part.pixel, part.weight) for part in parts), strict=True)
        return PixelEvents(*map(np.concatenate, columns))
