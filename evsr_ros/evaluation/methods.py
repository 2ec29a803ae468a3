"""The things that are compared: models, run by the real pipeline, and baselines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from evsr_ros.errors import SettingsError
from evsr_ros.evaluation.baselines import BASELINES, CAUSAL_BASELINES, Baseline
from evsr_ros.evaluation.clips import Clip
from evsr_ros.evaluation.ffmpeg import VARIANTS, Minterpolate, find_ffmpeg
from evsr_ros.evaluation.footage import Item
from evsr_ros.frames.types import Frame
from evsr_ros.models.interface import Mode, Model
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import Settings
from evsr_ros.rig.calibration import Calibration


class Runner(Protocol):
    """The part of `Pipeline` that scoring uses."""

    def push(self, item: Item) -> None: ...

    def frames(self) -> Iterator[Frame]: ...

    def finish(self) -> Iterator[Frame]: ...


@dataclass(frozen=True)
class Method:
    """Something that can be started on one clip after another."""

    name: str
    start: Callable[[Clip], Runner]


def baseline_names(mode: Mode) -> list[str]:
    """The baselines that keep to the rules of this mode."""
    return [*(CAUSAL_BASELINES if mode == "predict" else BASELINES), "physics"]


def load_methods(names: Iterable[str], settings: Settings) -> list[Method]:
    """Load each model or baseline once, in the order given."""
    return [_load(name, settings) for name in dict.fromkeys(names)]


def _load(name: str, settings: Settings) -> Method:
    if (
        settings.mode == "predict"
        and name in (*BASELINES, *VARIANTS)
        and name not in CAUSAL_BASELINES
    ):
        raise SettingsError(f"{name} needs the next keyframe, so it cannot predict")
    if name in VARIANTS:
        find_ffmpeg()
        return Method(name, partial(Minterpolate, name))
    if name in BASELINES:
        return Method(name, lambda c: Baseline(BASELINES[name], _instants(c), c.output_size))

    from evsr_ros.models.load import load_model

    return model_method(load_model(name, settings.device, settings.threads), settings)


def model_method(model: Model, settings: Settings) -> Method:
    """A model in the real pipeline, told to render a clip's moments at the size of its truth."""
    rig = Calibration.load(settings.calibration) if settings.calibration else None

    def start(clip: Clip) -> Runner:
        return Pipeline(
            settings,
            model=model,
            calibration=_calibration(clip, rig),
            instants=_instants(clip),
            size=clip.output_size,
        )

    return Method(model.name, start)


def _instants(clip: Clip) -> list[int]:
    return [moment.stamp_ns for moment in clip.moments]


def _calibration(clip: Clip, rig: Calibration | None) -> Calibration | None:
    """The rig's calibration, changed so that it also shrinks the events as the frames were."""
    if not clip.is_shrunk or clip.event_size is None:
        return rig
    if rig is not None:
        return rig.resized(clip.event_size, clip.input_size)
    # Without one, sensors that differ in size are left for the pipeline to refuse.
    same_grid = clip.event_size == clip.output_size
    return Calibration.scaled(clip.event_size, clip.input_size) if same_grid else None
