"""Where training clips come from: generated scenes, footage and a user's own recordings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from evsr_ros.errors import InputError
from evsr_ros.models.network import Clips
from evsr_ros.training.camera import capture
from evsr_ros.training.footage import Footage
from evsr_ros.training.recipe import Recipe, Stage
from evsr_ros.training.recorded import Recorded, Take
from evsr_ros.training.scenes import Scenes
from evsr_ros.training.shots import Dice, Shots

_PIXELS_AT_ONCE = {"cuda": 1 << 20, "cpu": 1 << 15}
_GENERATED_EPOCH = 10_000
_TRUE_SCALE = 4.0
"""Truth is rendered at least this large, so that shrinking it makes a realistic input."""


@dataclass(frozen=True)
class Sources:
    photographs: Sequence[Path] = ()
    footage: Sequence[Path] = ()
    takes: Sequence[Take] = ()


class Data:
    def __init__(self, sources: Sources, recipe: Recipe, device: torch.device) -> None:
        photographs, footage = list(sources.photographs), list(sources.footage)
        if not (photographs or footage or sources.takes):
            raise InputError("nothing to train on: give --photographs, --footage or --recording")
        self._scenes = Scenes(photographs, device) if photographs else None
        self._footage = Footage(footage, device, recipe.varied_footage) if footage else None
        self._recorded = Recorded(list(sources.takes)) if sources.takes else None
        self._footage_share = recipe.footage_share if photographs else 1.0
        self._recorded_share = recipe.recorded_share if photographs or footage else 1.0

    @property
    def clips_per_epoch(self) -> int:
        counted = [source.clip_count for source in (self._footage, self._recorded) if source]
        return sum(counted) or _GENERATED_EPOCH

    def clips(self, count: int, stage: Stage, dice: Dice) -> Iterator[Clips]:
        """`count` clips at one scale, in batches that fit in memory."""
        scale = dice.number(*stage.scale)
        side = round(stage.crop * scale)
        shape = stage.crop, round(stage.crop * max(scale, _TRUE_SCALE)), stage.instants
        most = max(_PIXELS_AT_ONCE[dice.device.type] // stage.crop**2, 1)
        for done in range(0, count, most):
            size = min(most, count - done)
            if self._recorded and (real := int(size * self._recorded_share + dice.number())):
                yield self._recorded.clips(real, stage.crop, side, stage.instants, dice)
                size -= real
            filmed = int(size * self._footage_share + dice.number()) if self._footage else 0
            shares = (self._footage, filmed), (self._scenes, size - filmed)
            if shots := [source.shoot(n, *shape, dice) for source, n in shares if source and n]:
                yield capture(Shots.join(shots), side, dice)
