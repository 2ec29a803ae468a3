"""One method for each suite of `evsr bench`. Suites share the models and the workload."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from evsr_ros.evaluation.bench import rates, workloads
from evsr_ros.evaluation.bench.peers import peers
from evsr_ros.evaluation.bench.pictures import pictures
from evsr_ros.evaluation.bench.sections import Section
from evsr_ros.evaluation.evaluate import Truth
from evsr_ros.evaluation.footage import Selection, from_recording
from evsr_ros.models.interface import Model
from evsr_ros.models.load import load_model
from evsr_ros.pipeline.settings import Settings


@dataclass
class Bench:
    """The fields are the command's options."""

    settings: Settings
    grid_scale: float
    model_names: list[str]
    source: Path | None
    selection: Selection
    truth: Path | None
    truth_first: int
    intervals: int
    rounds: int
    scratch: Path
    minutes: float

    def peers(self) -> list[Section]:
        return peers(self._models, self.settings, self._workload, self.rounds, self.scratch)

    def pictures(self) -> list[Section]:
        return list(pictures(self._models, self.settings, self._workload.clip))

    def events(self) -> list[Section]:
        if self.source:
            packets = workloads.first_packets(self.source, self.selection)
            return [rates.decoding({self.source.name: packets}, 3 * self.rounds)]
        return rates.events(self._models, self.settings, self.rounds)

    def grid(self) -> list[Section]:
        return rates.grid(self._models, self.settings.changed(scale=self.grid_scale), self.rounds)

    def live(self) -> list[Section]:
        from evsr_ros.ros import benchmark

        return self._for_each_model(benchmark.run)

    def soak(self) -> list[Section]:
        from evsr_ros.ros import benchmark

        return self._for_each_model(partial(benchmark.soak, minutes=self.minutes))

    def _for_each_model(self, run: Callable[[Settings], list[Section]]) -> list[Section]:
        return [s for name in self.model_names for s in run(self.settings.changed(model=name))]

    @cached_property
    def _models(self) -> list[Model]:
        return [
            load_model(n, self.settings.device, self.settings.threads) for n in self.model_names
        ]

    @cached_property
    def _workload(self) -> workloads.Workload:
        if self.source is None:
            return workloads.generated(self.settings, self.intervals)
        opener = partial(from_recording, self.source, self.source.name, self.selection)
        truth = None
        if self.truth:
            truth = Truth(self.truth, first=self.truth_first, factor=self.settings.factor)
        return workloads.recorded(opener, self.settings, self.intervals, truth)
