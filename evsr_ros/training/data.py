"""Where training clips come from: generated scenes, footage and a user's own recordings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from evsr_ros.errors import InputError
from evsr_ros.models.network import Clips
from evsr_ros.training.camera import capture
from evsr_ros.training.footage import Footage
from evsr_ros.training.recipe import Recipe, Stage
from evsr_ros.training.scenes import Scenes
from evsr_ros.training.shots import Dice, Shots

_PIXELS_AT_ONCE = {"cuda": 1 << 20, "cpu": 1 << 15}
_TRUE_SCALE = 4.0
"""Truth is rendered at least this large, so that shrinking it makes a realistic input."""


@dataclass(frozen=True)
class Sources:
    photographs: tuple[Path, ...] = ()
    footage: tuple[Path, ...] = ()


class Data:
    def __init__(self, sources: Sources, recipe: Recipe, device: torch.device) -> None:
        if not (sources.photographs or sources.footage):
            raise InputError("there is nothing to train on: give --photographs or --footage")
        self._scenes = Scenes(list(sources.photographs), device) if sources.photographs else None
        self._footage = None
        if sources.footage:
            self._footage = Footage(list(sources.footage), device, recipe.varied_footage)
        self._footage_share = recipe.footage_share if self._scenes else 1.0

    @property
    def clips_per_epoch(self) -> int:
        return self._footage.clip_count if self._footage else 10_000

    def clips(self, count: int, stage: Stage, dice: Dice) -> Iterator[Clips]:
        """`count` clips at one scale, in batches that fit in memory."""
        scale = dice.number(*stage.scale)
        shape = stage.crop, round(stage.crop * max(scale, _TRUE_SCALE)), stage.instants
        most = max(_PIXELS_AT_ONCE[dice.device.type] // stage.crop**2, 1)
        for done in range(0, count, most):
            size = min(most, count - done)
            filmed = int(size * self._footage_share + dice.number()) if self._footage else 0
            shares = (self._footage, filmed), (self._scenes, size - filmed)
            shots = [source.shoot(n, *shape, dice) for source, n in shares if source and n]
            yield capture(Shots.join(shots), round(stage.crop * scale), dice)
