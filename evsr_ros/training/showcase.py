"""An endless generated scene with known motion, for the demo, benchmarks and tests.

No model is trained on it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.training.simulator import SensorModel, film

Picture = NDArray[np.float32]

_ART = 1024
"""The side in pixels at which the backdrop is drawn. It spans the width of the view."""
_WHEEL_RADIUS, _WHEEL_RAD_S = 0.09, 5.0
_DISC_RADIUS, DISC_COLOUR = 0.028, (1.0, 0.12, 0.1)
_STEPS_PER_S = 500
_FINEST_WIDTH = 1280


class Showcase:
    """A panning town, a spinning wheel and a red disc that darts about.

    Lengths inside are in view widths, so a seed gives the same scene at any size.
    """

    def __init__(
        self, width: int, height: int, seed: int = 0, disc: Sequence[float] = DISC_COLOUR
    ) -> None:
        self.width, self.height = width, height
        self._disc_colour = np.array(disc, np.float32)
        random = np.random.default_rng(seed)
        self._phases = random.uniform(0, 2 * math.pi, 8)
        # Small views are drawn larger and shrunk, so that they are sharp and do not alias.
        self._oversample = 2 if width < _FINEST_WIDTH else 1
        self._pixels = width * self._oversample
        self._town = _fit(_draw_town(random), self._pixels)
        self._wheel = _fit(_draw_wheel(), round(2 * _WHEEL_RADIUS * self._pixels) + 1)

    def image(self, t_s: float) -> Picture:
        """(H, W, 3) RGB from 0 to 1."""
        pixels, size = self._pixels, (self._pixels, self.height * self._oversample)
        pan = self._pan(t_s) * pixels
        shift = np.array([[1, 0, pan.real], [0, 1, pan.imag]])
        view = cv2.warpAffine(self._town, shift, size, borderMode=cv2.BORDER_WRAP)

        box, mask = self._round_patch(view, self._hub(t_s), _WHEEL_RADIUS)
        spin = np.exp(1j * _WHEEL_RAD_S * t_s) * 2 * _WHEEL_RADIUS * pixels / len(self._wheel)
        hub = self._hub(t_s) * pixels - complex(box[1].start + 0.5, box[0].start + 0.5)
        origin = hub - spin * (1 + 1j) * (len(self._wheel) - 1) / 2
        turn = [[spin.real, -spin.imag, origin.real], [spin.imag, spin.real, origin.imag]]
        wheel = cv2.warpAffine(
            self._wheel, np.array(turn), mask.shape[1::-1], borderMode=cv2.BORDER_REPLICATE
        )
        view[box] += mask * (wheel - view[box])

        box, mask = self._round_patch(view, self._disc(t_s), _DISC_RADIUS)
        view[box] += mask * (self._disc_colour - view[box])
        small = cv2.resize(view, (self.width, self.height), interpolation=cv2.INTER_AREA)
        return np.asarray(small, np.float32).clip(0, 1)

    def velocity(self, t_s: float) -> Picture:
        """(H, W, 2): x right and y down, in pixels per second."""
        rows, columns = np.mgrid[: self.height, : self.width]
        place = (columns + 0.5 + 1j * (rows + 0.5)) / self.width
        pan, hub, disc = (
            (path(t_s + 1e-5) - path(t_s - 1e-5)) / 2e-5
            for path in (self._pan, self._hub, self._disc)
        )
        spoke = place - self._hub(t_s)
        field = np.where(abs(spoke) < _WHEEL_RADIUS, hub + 1j * _WHEEL_RAD_S * spoke, pan)
        field = np.where(abs(place - self._disc(t_s)) < _DISC_RADIUS, disc, field) * self.width
        return np.stack([field.real, field.imag], -1).astype(np.float32)

    def target(self, t_s: float) -> tuple[float, float]:
        """The red disc's centre, with (0, 0) at the centre of the top left pixel."""
        centre = self._disc(t_s) * self.width
        return centre.real - 0.5, centre.imag - 0.5

    def _swing(self, t_s: float, number: int, x_rad_s: float, y_rad_s: float) -> complex:
        x_phase, y_phase = self._phases[2 * number : 2 * number + 2]
        aspect = self.height / self.width
        return complex(
            math.sin(x_rad_s * t_s + x_phase), aspect * math.sin(y_rad_s * t_s + y_phase)
        )

    def _centre(self) -> complex:
        return complex(0.5, 0.5 * self.height / self.width)

    def _pan(self, t_s: float) -> complex:
        return 0.12 * self._swing(t_s, 0, 1.7, 2.3)

    def _hub(self, t_s: float) -> complex:
        return self._centre() + 0.25 * self._swing(t_s, 1, 1.3, 1.9)

    def _disc(self, t_s: float) -> complex:
        darting = 0.3 * self._swing(t_s, 2, 3.7, 5.3) + 0.06 * self._swing(t_s, 3, 13.0, 17.0)
        return self._centre() + darting

    def _round_patch(
        self, view: np.ndarray, centre: complex, radius: float
    ) -> tuple[tuple[slice, slice], Picture]:
        """The part of `view` around a circle, and the circle's coverage of its pixels."""
        centre, radius = centre * self._pixels, radius * self._pixels
        rows, columns = (
            np.arange(max(int(middle - radius) - 1, 0), min(int(middle + radius) + 2, limit))
            for middle, limit in zip((centre.imag, centre.real), view.shape, strict=False)
        )
        distance = np.hypot(rows[:, None] + 0.5 - centre.imag, columns + 0.5 - centre.real)
        mask = (radius + 0.5 - distance).clip(0, 1).astype(np.float32)[..., None]
        return (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)), mask


def _fit(art: np.ndarray, side: int) -> Picture:
    method = cv2.INTER_AREA if side < len(art) else cv2.INTER_CUBIC
    return np.divide(cv2.resize(art, (side, side), interpolation=method), 255, dtype=np.float32)


def _draw_town(random: np.random.Generator) -> np.ndarray:
    def colour() -> tuple[int, int, int]:
        """Never red, which is the target's alone."""
        grey = random.integers(40, 215)
        green, blue = grey + random.integers(-12, 35), grey + random.integers(-30, 40)
        return int(grey), int(green), int(blue)

    art = np.full((_ART, _ART, 3), 120, np.uint8)
    for _ in range(170):
        x, y = (int(v) for v in random.integers(-60, _ART, 2))
        width, height = (int(v) for v in random.integers(50, 170, 2))
        cv2.rectangle(art, (x, y), (x + width, y + height), colour(), -1)
        ink, kind = colour(), random.integers(4)
        if kind == 0:
            for left in range(x + 8, x + width - 16, 22):
                for top in range(y + 8, y + height - 20, 28):
                    cv2.rectangle(art, (left, top), (left + 12, top + 16), ink, -1)
        elif kind == 1:
            sign = "".join(random.choice(list("BDGKMRX234589"), max(width // 30, 1)))
            cv2.putText(art, sign, (x + 6, y + 40), cv2.FONT_HERSHEY_SIMPLEX, 1.1, ink, 3, 16)
        elif kind == 2:
            cv2.circle(art, (x + width // 2, y + height // 2), min(width, height) // 3, ink, 5, 16)
    grain = cv2.GaussianBlur(random.normal(0, 45, (_ART, _ART)), (0, 0), 2.5)
    return (art + grain[..., None]).clip(0, 255).astype(np.uint8)


def _draw_wheel() -> np.ndarray:
    art = np.full((512, 512, 3), (225, 225, 205), np.uint8)
    for spoke in range(6):
        cv2.ellipse(art, (256, 256), (400, 400), 60 * spoke, 0, 26, (25, 50, 110), -1, cv2.LINE_AA)
    cv2.circle(art, (256, 256), 50, (40, 40, 40), -1, cv2.LINE_AA)
    return art


def record(
    width: int,
    height: int,
    *,
    duration_s: float,
    frame_rate_hz: float = 25,
    seed: int = 0,
    start_ns: int = 10**9,
    sensor: SensorModel | None = None,
    disc: Sequence[float] = DISC_COLOUR,
) -> Iterator[Keyframe | Events]:
    """What a camera with 8-bit frames and events sees of the scene, whose time 0 is `start_ns`."""
    scene, substeps = Showcase(width, height, seed, disc), math.ceil(_STEPS_PER_S / frame_rate_hz)
    steps = range(round(duration_s * frame_rate_hz * substeps) + 1)
    times_ns = (round(step * 1e6 / (frame_rate_hz * substeps)) * 1000 for step in steps)
    frames = (Keyframe(start_ns + t_ns, scene.image(t_ns * 1e-9)) for t_ns in times_ns)
    for item in film(frames, substeps, sensor, seed):
        if isinstance(item, Keyframe):
            levels = np.rint(item.image * 255)
            item = Keyframe(item.stamp_ns, np.divide(levels, 255, dtype=np.float32), "camera")
        yield item
