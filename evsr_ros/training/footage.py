"""Training shots cut from videos and numbered frames."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from evsr_ros.errors import InputError
from evsr_ros.models.brightness import DARK, luma
from evsr_ros.models.upscaler import resize
from evsr_ros.recordings.sequences import FrameSequence, find_sequences
from evsr_ros.training.shots import STEPS, Dice, Shots, recolouring

_RUN_FRAMES = 100
_MEMORY_BYTES = 4 << 30
_GROUP = 8
"""Shots that share a run of frames, a zoom and a spacing."""
_SPACINGS = (8, 8, 8, 8, 4, 16)


class Footage:
    """Holds runs of frames on the device. Those that do not fit take turns."""

    def __init__(self, paths: list[Path], device: torch.device, varied: bool = True) -> None:
        """Unless `varied`, an interval is always 8 frames, with no zoom, panning or recolouring."""
        self._device, self._varied = device, varied
        lengths = {s: s.count() for path in paths for s in find_sequences(path, "train")}
        self.clip_count = sum(max(length // 8, 1) for length in lengths.values())
        self._runs = [
            (sequence, start)
            for sequence, length in lengths.items()
            for start in range(0, max(length - _RUN_FRAMES // 3, 1), _RUN_FRAMES)
        ]
        self._held: dict[int, Tensor] = {}

    def shoot(self, count: int, crop: int, side: int, instants: int, dice: Dice) -> Shots:
        """`count` shots of `crop` pixels square, whose large pictures have `side` pixels."""
        sizes = [min(_GROUP, count - done) for done in range(0, count, _GROUP)]
        return Shots.join([self._group(size, crop, side, instants, dice) for size in sizes])

    def _group(self, count: int, crop: int, side: int, instants: int, dice: Dice) -> Shots:
        run = self._run(dice.below(len(self._runs)))
        spacing = min(_SPACINGS[dice.below(len(_SPACINGS))] if self._varied else 8, len(run) - 1)
        skip = 1 + dice.below(3) if self._varied and len(run) > 6 * spacing else 1
        # A clip too short for two intervals plays its earlier one backwards.
        earliest = spacing * skip if len(run) > 2 * spacing * skip else 0
        first = earliest + dice.integers(len(run) - spacing * skip - earliest, count, 1)
        steps = torch.arange(-spacing, spacing + 1, device=self._device)
        numbers = (first + steps * skip).abs()
        if earliest and dice.number() < 0.5:
            numbers = numbers.flip(1)
        windows = self._cut(run, numbers, side, dice)
        ticks = 1 + dice.integers(spacing, count, instants)
        shown = torch.cat([steps[::spacing].expand(count, -1), ticks], 1) + spacing
        chosen = windows[torch.arange(count, device=self._device)[:, None], shown]
        flips = [axis for axis in (-1, -2) if dice.number() < 0.5]
        turned, recolour = dice.number() < 0.5, recolouring(count, dice)

        def prepared(frames: Tensor, size: int) -> Tensor:
            # Bytes shrink several times as fast, but only on a CPU.
            frames = frames.flatten(0, 1).float() if frames.is_cuda else frames.flatten(0, 1)
            frames = (resize(frames, (size, size)) / 255).clamp_(0, 1).flip(flips)
            frames = (
                (frames.mT if turned else frames).expand(-1, 3, -1, -1).unflatten(0, (count, -1))
            )
            return recolour(frames) if self._varied else frames

        small = resize(luma(prepared(windows, 2 * crop))[:, :, 0], (crop, crop))
        level = (small.clamp_(0, 1) + DARK).log()
        place = torch.linspace(0, 2 * spacing, 2 * STEPS + 1, device=self._device)
        low = place.long().clamp_max(2 * spacing - 1)
        film = torch.lerp(level[:, low], level[:, low + 1], (place - low)[:, None, None])
        unknown = film.new_full((count, 1 + instants, 6, crop, crop), torch.nan)
        film = (film.exp() - DARK).clamp_min(0)
        return Shots(film, ticks / spacing, prepared(chosen, side), unknown)

    def _cut(self, run: Tensor, numbers: Tensor, side: int, dice: Dice) -> Tensor:
        """(B, N, C, n, n) windows, of about `side` pixels, on a run's (B, N) frames."""
        (count, length), (height, width, channels) = numbers.shape, run.shape[1:]
        zoom = max(dice.number(0.4, 2.0), 1) if self._varied else 1
        window = min(round(side * zoom), height, width)
        room = torch.tensor([height - window, width - window], device=self._device)
        corner = dice.uniform(0, 1, count, 1, 2) * room
        if self._varied:
            corner = self._livelier(
                run, numbers, corner, dice.uniform(0, 1, count, 1, 2) * room, window
            )
            time = torch.linspace(-1, 1, length, device=self._device)[:, None]
            speed = dice.log_uniform(2, 60, count, 1, 1) * dice.chance(0.3, count, 1, 1)
            corner = corner + speed * time * (
                dice.normal(count, 1, 2) + time * dice.normal(count, 1, 2) / 2
            )
        top, left = corner.clamp_min(0).minimum(room).long().unbind(-1)
        rows = run.flatten(2).unfold(1, window, 1).unfold(2, window * channels, channels)
        return rows[numbers, top, left].unflatten(-1, (window, channels)).movedim(-1, 2)

    @staticmethod
    def _livelier(run: Tensor, numbers: Tensor, one: Tensor, other: Tensor, window: int) -> Tensor:
        """Of two corners for each window, the one where more changes."""
        sparse = run.unfold(1, window, 1).unfold(2, window, 1)[..., ::8, ::8]
        ends = numbers[:, numbers.shape[1] // 2 :: numbers.shape[1] // 2]
        change = [
            sparse[ends, at[..., 0].long(), at[..., 1].long()].float().diff(dim=1).abs().flatten(1)
            for at in (one, other)
        ]
        return torch.where((change[0].sum(1) > change[1].sum(1))[:, None, None], one, other)

    def _run(self, number: int) -> Tensor:
        if number not in self._held:
            while sum(run.numel() for run in self._held.values()) > _MEMORY_BYTES:
                del self._held[next(iter(self._held))]
            self._held[number] = _read(*self._runs[number]).to(self._device)
        return self._held[number]


def _read(sequence: FrameSequence, start: int) -> Tensor:
    frames = list(sequence.read(start, start + _RUN_FRAMES))
    if len(frames) < 3:
        raise InputError(f"{sequence.path} has fewer than three frames from number {start}")
    if len({frame.shape for frame in frames}) > 1:
        raise InputError(f"the frames of {sequence.path} differ in size")
    return torch.from_numpy(np.stack(frames))
