"""What every model's stream keeps: the last two keyframes, their events and the thresholds."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from evsr_ros.events.types import PixelEvents
from evsr_ros.frames.types import Keyframe
from evsr_ros.models.brightness import explained, fit_contrast, moments
from evsr_ros.models.interface import Contrast, Mode, Rendered, Stream
from evsr_ros.models.lanes import Lanes
from evsr_ros.models.realtime.pixels import to_bytes

Outputs = tuple[Tensor, Tensor | None, Tensor | None]
"""(H', W', C) bytes and, if extras were asked for, an `Estimate`'s velocity and error."""

USUAL_PERIOD_NS = 40_000_000
"""Stands in for the keyframe period until there are two keyframes."""
FULL_DOUBT = 32 / 255
"""The expected absolute error at which confidence reaches zero."""
_LEAST_TELLING_AGREEMENT = 0.3
_MEMORY = 0.5
"""How much of the earlier evidence about the thresholds outlasts a keyframe that brings as much."""


@dataclass(frozen=True)
class Layout:
    """What is fixed for a stream."""

    mode: Mode
    shape: tuple[int, int, int]
    size: tuple[int, int]
    lanes: Lanes
    hurried: bool = False
    """Whether a frame may be given before all of its keyframe's work is done."""

    @property
    def device(self) -> torch.device:
        return self.lanes.device

    @property
    def causal(self) -> bool:
        return self.mode == "predict"


class DeviceEvents:
    """Time-ordered events, sent to the device once. Their times also stay on the host."""

    def __init__(self, device: torch.device) -> None:
        self._host_ns = np.empty(0, np.int64)
        kinds = torch.int64, torch.int32, torch.float32
        self._columns = [torch.empty(0, dtype=kind, device=device) for kind in kinds]
        self._start = self._stop = 0

    def add(self, events: PixelEvents) -> None:
        if self._stop + len(events) > len(self._host_ns):
            self._make_room(len(events))
        rows = slice(self._stop, self._stop + len(events))
        if self._columns[0].is_cuda:
            self._host_ns[rows] = events.t_ns
        given: tuple[NDArray, ...] = events.t_ns, events.pixel, events.weight
        for column, values in zip(self._columns, given, strict=True):
            if column.is_cuda:
                column[rows].copy_(pinned(values), non_blocking=True)
            else:
                column.numpy()[rows] = values
        self._stop = rows.stop

    def between(self, after_ns: int, until_ns: int) -> tuple[Tensor, Tensor, Tensor]:
        """Views of the times, pixels and weights in (`after_ns`, `until_ns`]."""
        start, stop = self._place(after_ns), self._place(until_ns)
        t_ns, pixel, weight = (column[start:stop] for column in self._columns)
        return t_ns, pixel, weight

    def forget(self, until_ns: int) -> None:
        self._start = self._place(until_ns)
        if self._is_too_large(self._stop - self._start):
            self._make_room(0)

    def _is_too_large(self, rows: int) -> bool:
        """Whether the buffer is still of the size that a burst once needed."""
        return len(self._host_ns) > max(16 * rows, 1 << 20)

    def _place(self, t_ns: int) -> int:
        return self._start + int(
            self._host_ns[self._start : self._stop].searchsorted(t_ns, "right")
        )

    def _make_room(self, extra: int) -> None:
        kept, held = slice(self._start, self._stop), self._stop - self._start
        host_ns, columns = self._host_ns, self._columns
        # Within one buffer, the rows must not move onto themselves.
        if 3 * (held + extra) > len(host_ns) or self._is_too_large(held + extra):
            capacity = max(4 * (held + extra), 1 << 16)
            self._columns = [column.new_empty(capacity) for column in columns]
            times = self._columns[0]
            self._host_ns = np.empty(capacity, np.int64) if times.is_cuda else times.numpy()
        self._host_ns[:held] = host_ns[kept]
        for new, old in zip(self._columns, columns, strict=True):
            new[:held] = old[kept]
        self._start, self._stop = 0, held


def pinned(values: NDArray) -> Tensor:
    """A copy that the GPU can fetch while the host goes on."""
    staged = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), pin_memory=True)
    staged.numpy()[...] = values
    return staged


def to_host(tensor: Tensor) -> NDArray:
    if not tensor.is_cuda:
        return tensor.contiguous().numpy()
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True).copy_(tensor).numpy()


class Timeline(Stream):
    """The part of `Stream` that all models share."""

    def __init__(self, layout: Layout, contrast: Contrast | None) -> None:
        self.layout = layout
        self.events = DeviceEvents(layout.device)
        self.start_ns = self.end_ns = 0
        """The stamps of the last two keyframes; the same while there is only one."""
        self._started = self._learns = False
        self._prior = contrast or Contrast()
        self._latest = self._evidence = torch.zeros(1, 3, 3, device=layout.device)
        self.thresholds = fit_contrast(self._evidence, self._prior)

    @property
    def contrast(self) -> Contrast:
        return Contrast(*self.thresholds[0].tolist())

    @property
    def agreement(self) -> float | None:
        return explained(self._latest[0].tolist())

    @property
    def period_ns(self) -> int:
        return self.end_ns - self.start_ns or USUAL_PERIOD_NS

    def add_events(self, events: PixelEvents) -> None:
        if len(events):
            with self.layout.lanes.computing():
                self.events.add(events)

    def add_keyframe(self, keyframe: Keyframe, *, learn: bool = True) -> None:
        self._learns = learn
        self.start_ns = self.end_ns if self._started else keyframe.stamp_ns
        self.end_ns, self._started = keyframe.stamp_ns, True
        device = self.layout.device
        with self.layout.lanes.computing():
            self.events.forget(self.start_ns)
            on_gpu = device.type == "cuda"
            image = pinned(keyframe.image) if on_gpu else torch.tensor(keyframe.image)
            image = image.to(device, non_blocking=True).permute(2, 0, 1).contiguous()
            self._advance(image.expand(1, 3, -1, -1))

    def start(
        self, stamp_ns: int, *, flow: bool = False, confidence: bool = False
    ) -> Future[Rendered]:
        def finish() -> Rendered:
            image, velocity, error = job()
            field = self._flow(velocity, period_ns) if flow and velocity is not None else None
            trust = self._confidence(error) if confidence and error is not None else None
            return Rendered(to_host(image), field, trust)

        with self.layout.lanes.computing():
            job, period_ns = self._job(stamp_ns, flow or confidence), self.period_ns
            return self.layout.lanes.submit(finish)

    def fit_thresholds(self, luma0: Tensor, luma1: Tensor, counts: Tensor) -> None:
        """Update `thresholds` from a pair and its (1, 2, H, W) counts.

        Old evidence fades only as new comes in, so a still scene leaves the fit as it was.
        """
        self._latest = moments(luma0, luma1, counts)
        agreement = self.agreement
        if not self._learns or (agreement is not None and agreement < _LEAST_TELLING_AGREEMENT):
            return
        new, old = (m[:, 0, 0] + m[:, 1, 1] for m in (self._latest, self._evidence))
        self._evidence = self._evidence * _MEMORY ** (new / (old * (1 - _MEMORY) + 1)).clamp_max(4)
        self._evidence = self._evidence + self._latest
        self.thresholds = fit_contrast(self._evidence, self._prior)

    def phase(self, stamp_ns: int) -> float:
        """Intervals since the keyframe that `stamp_ns` is rendered from."""
        return (stamp_ns - (self.end_ns if self.layout.causal else self.start_ns)) / self.period_ns

    @abstractmethod
    def _advance(self, image: Tensor) -> None:
        """Take the (1, 3, H, W) keyframe at `end_ns`."""

    @abstractmethod
    def _job(self, stamp_ns: int, extras: bool) -> Callable[[], Outputs]:
        """What renders an instant. With several lanes, it runs while the stream goes on."""

    def _flow(self, velocity: Tensor, period_ns: int) -> NDArray[np.float32]:
        (height, width, _), size = self.layout.shape, self.layout.size
        gain = torch.tensor([size[1] / width, size[0] / height]) * (1e9 / period_ns)
        velocity = velocity.float() * gain.to(velocity.device)[:, None, None]
        velocity = velocity.contiguous(memory_format=torch.channels_last)
        return to_host(functional.interpolate(velocity, size, mode="bilinear")[0].permute(1, 2, 0))

    def _confidence(self, error: Tensor) -> NDArray[np.uint8]:
        trust = (1 - error.float() / FULL_DOUBT).clamp_min(0)
        return to_host(
            to_bytes(functional.interpolate(trust, self.layout.size, mode="bilinear"))[..., 0]
        )
