"""Compiling and loading everything before the first frame, so that it does not wait."""

from __future__ import annotations

import numpy as np

from evsr_ros.events import decoder, filters
from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.models.interface import Model
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import Settings
from evsr_ros.rig import clocks, mapping

_SIDE = 32
_PERIOD_NS = 10_000_000


def warm_up(settings: Settings, model: Model) -> None:
    """Run a few small frames, grey and colour, in each mode that can be switched to."""
    for module in (decoder, filters, clocks, mapping):
        module.warm_up()
    place = np.arange(_SIDE, dtype=np.uint16)
    t_ns = np.linspace(0, 3 * _PERIOD_NS, _SIDE).astype(np.int64)
    events = Events(_SIDE, _SIDE, t_ns, place, place, (place % 2).astype(np.uint8))
    for mode in model.modes:
        for channels in (1, 3):
            trial = Settings(mode=mode, scale=min(settings.scale, 4), factor=2)
            pipeline = Pipeline(trial, model=model)
            pipeline.with_flow = pipeline.with_confidence = True
            image = np.full((_SIDE, _SIDE, channels), 0.5, np.float32)
            keyframes = [Keyframe(index * _PERIOD_NS, image) for index in range(3)]
            for _ in pipeline.run([events, *keyframes]):
                pass
