"""What can be had without events or training: hold, cross-fade and DIS flow, then Lanczos."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.evaluation.footage import Item
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Frame, Keyframe
from evsr_ros.models import dis

Picture = NDArray[np.uint8]
Interpolator = Callable[[Picture, Picture], Callable[[float], np.ndarray]]
"""Does the once-per-pair work, and returns the picture at any phase between the two."""


def hold(first: Picture, _: Picture) -> Callable[[float], np.ndarray]:
    """Repeat the last keyframe."""
    return lambda _: first


def crossfade(first: Picture, second: Picture) -> Callable[[float], np.ndarray]:
    """Blend the two keyframes."""
    return lambda phase: cv2.addWeighted(first, 1 - phase, second, phase, 0)


def dis_field(first: Picture, second: Picture) -> np.ndarray:
    """(height, width, 2): how far each pixel of `first` moves, by OpenCV's DIS flow."""
    return dis.dis_field(grey(first)[..., 0], grey(second)[..., 0])


def dis_flow(first: Picture, second: Picture) -> Callable[[float], np.ndarray]:
    """Warp both keyframes along DIS flow, combined as in Super SloMo, and blend."""
    height, width = first.shape[:2]
    forward, backward = dis_field(first, second), dis_field(second, first)
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)

    def warp(image: Picture, along_forward: float, along_backward: float) -> np.ndarray:
        origins = grid + cv2.addWeighted(forward, along_forward, backward, along_backward, 0)
        return cv2.remap(image, origins, np.empty(0), cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)

    def at(t: float) -> np.ndarray:
        from_first = warp(first, -(1 - t) * t, t * t)
        from_second = warp(second, (1 - t) ** 2, -t * (1 - t))
        return cv2.addWeighted(from_first, 1 - t, from_second, t, 0)

    return at


BASELINES: dict[str, Interpolator] = {"hold": hold, "crossfade": crossfade, "dis": dis_flow}
CAUSAL_BASELINES = ("hold",)


def grey(image: Picture) -> np.ndarray:
    """(height, width, 1) of a grey or RGB picture."""
    return image if image.shape[2] == 1 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]


def lanczos(image: np.ndarray, size: tuple[int, int]) -> Picture:
    """Enlarge to (height, width, channels)."""
    if image.shape[:2] != size:
        image = cv2.resize(image, size[::-1], interpolation=cv2.INTER_LANCZOS4)
    return np.atleast_3d(image)


class Baseline:
    """Runs an interpolator with the `push`, `frames` and `finish` of a `Pipeline`."""

    def __init__(
        self, interpolator: Interpolator, instants: Iterable[int], size: tuple[int, int]
    ) -> None:
        self._interpolator = interpolator
        self._instants = deque(instants)
        self._size = size
        self._keyframes: deque[tuple[int, Picture]] = deque()

    def push(self, item: Item) -> None:
        if isinstance(item, Keyframe):
            self._keyframes.append((item.stamp_ns, to_uint8(item.image)))

    def frames(self) -> Iterator[Frame]:
        while len(self._keyframes) >= 2:
            start_ns, first = self._keyframes.popleft()
            end_ns, second = self._keyframes[0]
            at = self._interpolator(first, second)
            while self._instants and self._instants[0] <= end_ns:
                stamp_ns = self._instants.popleft()
                phase = (stamp_ns - start_ns) / (end_ns - start_ns)
                image = first if phase == 0 else second if phase == 1 else at(phase)
                yield Frame(stamp_ns, lanczos(image, self._size), is_keyframe=phase in (0, 1))

    def finish(self) -> Iterator[Frame]:
        return self.frames()
