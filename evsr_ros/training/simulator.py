"""An event sensor, with the defects that v2e describes, driven by a series of pictures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evsr_ros.errors import InputError
from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.models.brightness import DARK, luma


@dataclass(frozen=True)
class SensorModel:
    """A sensor's constants. For a batch of sensors, each is a (B, 1, 1) tensor."""

    on: Any = 0.22
    """The rise of log brightness that makes an event."""
    off: Any = 0.22
    mismatch: Any = 0.1
    """The spread of the thresholds between pixels, as a share of them."""
    refractory_s: Any = 1e-4
    """How long a pixel is blind after an event."""
    lag_s: Any = 3e-4
    """The time constant of a white pixel's low-pass filter. A black one's is 11 times that."""
    leak_hz: Any = 0.1
    """The rate of ON events in a still scene."""
    shot_hz: Any = 0.3
    """The rate of random events in a pixel of middling brightness; dark ones have more."""
    hot_share: Any = 0.0
    """The share of pixels that fire ON by themselves, about 100 times a second."""
    dark: Any = DARK

    @classmethod
    def ideal(cls, threshold: float = 0.22) -> SensorModel:
        return cls(threshold, threshold, 0.0, 0.0, 0.0, 0.0, 0.0)


class PixelArray:
    """The pixels of a batch of sensors. Log brightness is taken as linear between pictures."""

    def __init__(self, sensor: SensorModel, first: Tensor, generator: torch.Generator) -> None:
        """`first` is the (B, H, W) luma that the pixels have settled on."""
        self._sensor, self._generator = sensor, generator
        self._input = self._level = (first + sensor.dark).log()
        spread = torch.randn((2, *first.shape), generator=generator, device=first.device)
        self._on = sensor.on * (sensor.mismatch * spread[0]).exp()
        self._off = sensor.off * (sensor.mismatch * spread[1]).exp()
        self._hot = self._uniform(first.shape) < sensor.hot_share
        # Real pixels start anywhere between their thresholds; a flawless sensor starts midway.
        unsettled = (self._uniform(first.shape) - 0.5) * (sensor.mismatch > 0)
        self._reference = self._level + unsettled * torch.minimum(self._on, self._off)
        self._blind_s = torch.zeros_like(first)

    def step(self, picture: Tensor, step_s: float) -> tuple[Tensor, Tensor, Tensor]:
        """Move on to the next luma. Returns events' seconds into the step, flat index and sign."""
        sensor = self._sensor
        leak = sensor.leak_hz * step_s * self._on
        start = self._level - leak
        slope = (self._filter(picture, step_s) - start) / step_s
        wakes_s = self._blind_s.clamp(0, step_s)
        reference = torch.where(wakes_s > 0, start + slope * wakes_s, self._reference - leak)

        rise = self._level - reference
        threshold = torch.where(rise > 0, self._on, -self._off)
        pace = 1 / torch.where(slope.abs() < 1e-6, 1e-6, slope)
        first_s = torch.maximum((reference + threshold - start) * pace, wakes_s).clamp_max(step_s)
        spacing_s = (threshold * pace).abs() + sensor.refractory_s
        count = (((step_s - first_s) / spacing_s).floor() + 1) * (rise / threshold >= 1)

        resumes_s = first_s + (count - 1) * spacing_s + sensor.refractory_s
        fired = count > 0
        self._reference = torch.where(fired, start + slope * resumes_s.clamp_max(step_s), reference)
        self._blind_s = torch.where(fired, resumes_s, self._blind_s) - step_s

        index, ordinal = _enumerate(count)
        seconds = first_s.take(index) + ordinal * spacing_s.take(index)
        signal = seconds, index, threshold.take(index).sign()
        noise = self._noise(picture, step_s)
        seconds, index, sign = (torch.cat(both) for both in zip(signal, noise, strict=True))
        return seconds, index, sign

    def _filter(self, picture: Tensor, step_s: float) -> Tensor:
        """The photoreceptor's exact response to a ramp."""
        target = (picture + self._sensor.dark).log()
        lag = (self._sensor.lag_s * 1.1 / (picture.clamp_max(1) + 0.1) / step_s).clamp_min(1e-6)
        kept = (-1 / lag).exp()
        behind = (self._input - target) * lag * (1 - kept) + (self._level - self._input) * kept
        self._input, self._level = target, target + behind
        return self._level

    def _noise(self, picture: Tensor, step_s: float) -> tuple[Tensor, Tensor, Tensor]:
        rate_hz = self._sensor.shot_hz * (1.6 - 1.2 * picture.clamp_max(1)) + 100.0 * self._hot
        index, _ = _enumerate(torch.poisson(rate_hz * step_s, self._generator))
        when, coin = self._uniform((2, len(index)))
        return when * step_s, index, torch.where((coin < 0.5) | self._hot.take(index), 1.0, -1.0)

    def _uniform(self, shape: tuple[int, ...]) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._generator.device)


def _enumerate(count: Tensor) -> tuple[Tensor, Tensor]:
    """For each of a pixel's `count` events: the pixel's flat index and the event's ordinal."""
    pixels = count.flatten().nonzero()[:, 0]
    repeats = count.take(pixels).long()
    owner = torch.repeat_interleave(repeats)
    firsts = repeats.cumsum(0) - repeats
    return pixels[owner], torch.arange(len(owner), device=count.device) - firsts[owner]


class EventSimulator:
    """One sensor, fed with stamped pictures."""

    def __init__(self, sensor: SensorModel | None = None, seed: int = 0) -> None:
        self._sensor = sensor or SensorModel()
        self._generator = torch.Generator().manual_seed(seed)
        self._pixels: PixelArray | None = None
        self._stamp_ns = 0

    def step(self, image: NDArray[np.float32], stamp_ns: int) -> Events:
        """The events since the previous (H, W, 1 or 3) picture, at whole microseconds from it."""
        height, width, channels = image.shape
        picture = torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)
        picture = (luma(picture) if channels == 3 else picture).clamp_min(0).contiguous()
        start_ns, span_ns = self._stamp_ns, stamp_ns - self._stamp_ns
        if self._pixels is None:
            self._pixels = PixelArray(self._sensor, picture, self._generator)
            seconds = index = sign = np.empty(0)
        elif span_ns <= 0:
            raise InputError(f"picture stamps must increase, but {stamp_ns} follows {start_ns}")
        else:
            seconds, index, sign = (c.numpy() for c in self._pixels.step(picture, span_ns * 1e-9))
        self._stamp_ns = stamp_ns
        order = np.argsort(seconds, kind="stable")
        since_ns = np.ceil(seconds[order] * 1e6).astype(np.int64).clip(1) * 1000
        y, x = np.divmod(index[order], width)
        return Events(
            width,
            height,
            start_ns + np.minimum(since_ns, span_ns),
            x.astype(np.uint16),
            y.astype(np.uint16),
            (sign[order] > 0).astype(np.uint8),
        )


def film(
    frames: Iterable[Keyframe], factor: int, sensor: SensorModel | None = None, seed: int = 0
) -> Iterator[Keyframe | Events]:
    """What a camera records: each step's events, and every `factor`th frame after its events."""
    simulator = EventSimulator(sensor, seed)
    for number, frame in enumerate(frames):
        events = simulator.step(frame.image, frame.stamp_ns)
        if number:
            yield events
        if number % factor == 0:
            yield frame
