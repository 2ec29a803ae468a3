"""A training recipe: the network, and the stages that train it."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, PositiveInt, ValidationError, model_validator

from evsr_ros.errors import SettingsError
from evsr_ros.models.network import Options

RECIPES = Path(__file__).parent / "recipes"
_RATES = ("learning_rate", "final_learning_rate")


class Stage(Options):
    objective: str = "all"
    """Which of the network's losses to minimise."""
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    """In place of `steps`: passes over the footage, at one example a clip of nine frames."""
    batch: PositiveInt
    """Examples in a step, over all processes."""
    crop: int = Field(ge=8, le=512)
    """The side of an input, in pixels."""
    scale: tuple[float, float] = (4.0, 4.0)
    """The range from which the enlargement is drawn."""
    instants: PositiveInt = 1
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: float = Field(gt=0, le=1)
    final_learning_rate: float = Field(default=0.0, ge=0)
    restart_every: PositiveInt | None = None
    """Steps in one fall of the cosine schedule; all of them by default."""
    warmup: int = Field(default=0, ge=0)
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = Field(default=0.0, ge=0)
    pool: PositiveInt = 1
    """Batches made at a time, at one scale."""
    reuse: PositiveInt = 1
    """Passes over each pool. Making an example costs more than a small network's step on it."""
    cuda_graph: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Stage:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs")
        if not 1 <= self.scale[0] <= self.scale[1] <= 12:
            raise ValueError("scale must be a rising range within 1 to 12")
        if self.cuda_graph and self.scale[0] != self.scale[1]:
            raise ValueError("cuda_graph needs a fixed scale")
        return self

    def length(self, clips_per_epoch: int) -> int:
        return self.steps or math.ceil((self.epochs or 1) * clips_per_epoch / self.batch)

    def rate_at(self, step: int, length: int) -> float:
        period = self.restart_every or length
        fall = (1 + math.cos(math.pi * (step % period) / period)) / 2
        rate = self.final_learning_rate + (self.learning_rate - self.final_learning_rate) * fall
        return rate * min((step + 1) / (self.warmup + 1), 1)


class Recipe(Options):
    architecture: str
    options: dict[str, Any] = Field(default_factory=dict)
    stages: tuple[Stage, ...] = Field(min_length=1)
    seed: int = Field(default=0, ge=0)
    footage_share: float = Field(default=0.35, ge=0, le=1)
    """How many examples come from footage where there are photographs too."""
    recorded_share: float = Field(default=0.5, ge=0, le=1)
    """How many examples come from recordings where there are other sources too."""
    varied_footage: bool = True
    """Zoom, pan and recolour footage, and vary the frames in an interval from the usual 8."""

    def adjusted(self, rate_gain: float = 1.0, **changes: Any) -> Recipe:
        """The same, with each stage's learning rates multiplied and its other values replaced."""
        changes = {name: value for name, value in changes.items() if value is not None}
        stages = [
            stage.model_dump()
            | {"epochs": None if "steps" in changes else stage.epochs}
            | {name: getattr(stage, name) * rate_gain for name in _RATES}
            | changes
            for stage in self.stages
        ]
        return _validated(self.model_dump() | {"stages": stages}, "the recipe")


def load_recipe(name_or_path: str) -> Recipe:
    """A shipped recipe by its name, or a YAML file."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    path = shipped.get(name_or_path, Path(name_or_path))
    try:
        return _validated(yaml.safe_load(path.read_bytes()), str(path))
    except OSError as error:
        cause = f"cannot read the recipe {path} ({error.strerror})"
        raise SettingsError(f"{cause}; the shipped ones are {', '.join(shipped)}") from error
    except yaml.YAMLError as error:
        raise SettingsError(f"{path} is not YAML: {' '.join(str(error).split())}") from error


def _validated(document: Any, origin: str) -> Recipe:
    try:
        return Recipe.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "recipe"
        raise SettingsError(f"{origin}: {place}: {first['msg']}") from error
