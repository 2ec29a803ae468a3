"""What the pipeline asks of a model. It needs no torch."""

from __future__ import annotations

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from evsr_ros.events.types import PixelEvents
from evsr_ros.frames.types import Keyframe

Mode = Literal["interpolate", "predict"]


@dataclass(frozen=True)
class Contrast:
    """The change of log brightness that one event stands for."""

    on: float = 0.25
    off: float = 0.25


@dataclass(frozen=True)
class Rendered:
    """One instant. The arrays are the caller's, and are laid out as those of `Frame`."""

    image: NDArray[np.uint8]
    flow: NDArray[np.float32] | None = None
    confidence: NDArray[np.uint8] | None = None


class Stream(Protocol):
    """A model's state for one unbroken run of keyframes of one size.

    To start again, open another: that is cheap. Use a stream from one thread at a time.
    """

    @property
    def contrast(self) -> Contrast:
        """The thresholds fitted so far."""

    @property
    def agreement(self) -> float | None:
        """From 0 to 1, how well the events explain the change between the last two keyframes.

        None where there is no pair yet, or too little change to tell.
        """

    def add_events(self, events: PixelEvents) -> None:
        """Take the next events, each once and in time order. They are copied.

        They may run ahead of the keyframes and of the instants rendered. They are kept until
        keyframes pass them, so the caller must stop adding them when keyframes stop.
        """

    def add_keyframe(self, keyframe: Keyframe, *, learn: bool = True) -> None:
        """Do the once-per-keyframe work. Add the events up to its stamp first.

        Unless `learn`, this interval is known to be faulty and does not move the thresholds.
        """

    def start(
        self, stamp_ns: int, *, flow: bool = False, confidence: bool = False
    ) -> Future[Rendered]:
        """Begin to render one instant; cheapest when stamps do not go back.

        In `interpolate` it lies between the last two keyframes, ends included (or on the only
        one). In `predict` it lies at or after the last, and no later event has any effect.
        The stream may go on before the result is there.
        """

    def render(self, stamp_ns: int, *, flow: bool = False, confidence: bool = False) -> Rendered:
        """`start`, and wait."""
        return self.start(stamp_ns, flow=flow, confidence=confidence).result()


class Model(Protocol):
    """Loaded weights on a device."""

    @property
    def name(self) -> str:
        """A shipped model's name, or a checkpoint's path."""

    @property
    def device(self) -> str:
        """Such as `cpu` or `cuda:0`."""

    @property
    def modes(self) -> tuple[Mode, ...]:
        """The modes that it can serve."""

    @property
    def lanes(self) -> int:
        """How many instants it renders at once."""

    def open(
        self,
        mode: Mode,
        shape: tuple[int, int, int],
        size: tuple[int, int],
        contrast: Contrast | None = None,
        live: bool = False,
    ) -> Stream:
        """Start a stream of (height, width, channels) keyframes and (height, width) output.

        `contrast` is where the fit of the thresholds starts. Raises `ModelError` for a mode that
        the model cannot serve. If `live`, `predict` may give a frame before the work on its
        keyframe is complete, so the picture can depend on timing.
        """
