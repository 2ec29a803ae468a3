"""Reads a recording for fine-tuning through the pipeline, with its clocks, mapping and filters."""

from __future__ import annotations

from concurrent.futures import Future
from pathlib import Path

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.events.types import PixelEvents
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Keyframe
from evsr_ros.models.interface import Contrast, Mode, Rendered, Stream
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import Settings
from evsr_ros.recordings.reader import open_recording
from evsr_ros.training.recorded import Take

MOST_BYTES = 8 << 30
_NO_EVENTS = PixelEvents(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))


class _Collector(Stream):
    """Stands where the model and its stream would, and keeps what they would be given."""

    name, device, lanes = "collector", "cpu", 1
    modes: tuple[Mode, ...] = ("interpolate",)
    contrast, agreement = Contrast(), None

    def __init__(self) -> None:
        self.takes: list[Take] = []
        self.held_bytes = 0
        self._waiting = [_NO_EVENTS]

    def open(
        self,
        mode: Mode,
        shape: tuple[int, int, int],
        size: tuple[int, int],
        contrast: Contrast | None = None,
        live: bool = False,
    ) -> _Collector:
        self.takes.append(Take([], [], []))
        self._waiting = [_NO_EVENTS]
        return self

    def add_events(self, events: PixelEvents) -> None:
        self._waiting.append(events[np.arange(len(events))])  # A copy.

    def add_keyframe(self, keyframe: Keyframe, *, learn: bool = True) -> None:
        take, events = self.takes[-1], PixelEvents.joined(self._waiting)
        take.stamps_ns.append(keyframe.stamp_ns)
        take.images.append(to_uint8(keyframe.image))
        take.events.append(events)
        self.held_bytes += keyframe.image.size + 16 * len(events)
        self._waiting = [_NO_EVENTS]

    def start(
        self, stamp_ns: int, *, flow: bool = False, confidence: bool = False
    ) -> Future[Rendered]:
        shown: Future[Rendered] = Future()
        shown.set_result(Rendered(self.takes[-1].images[-1]))
        return shown


def read_takes(path: Path, rig: Settings) -> list[Take]:
    """The runs of frames that have events. `rig` gives the clock and the calibration."""
    collector = _Collector()
    settings = rig.changed(mode="interpolate", scale=1, factor=1, rate=0)
    with open_recording(path, bits=rig.image_bits) as recording:
        recording.require_frames()
        for _ in Pipeline(settings, model=collector).run(recording):
            if collector.held_bytes > MOST_BYTES:
                raise InputError(f"{path} unpacks to more than {MOST_BYTES >> 30} GB: use a part")
    takes = [take for take in collector.takes if any(map(len, take.events))]
    if not takes:
        raise InputError(f"{path} has no events between its frames")
    return takes
