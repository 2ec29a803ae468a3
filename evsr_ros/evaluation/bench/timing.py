"""A stopwatch for nested stages, a model that reports to it, and a process's peak memory."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from evsr_ros.models.interface import Model

T = TypeVar("T")

_MODEL_STAGES = {"add_events": "events", "add_keyframe": "keyframe", "start": "render"}


class Stopwatch:
    """Seconds by stage. A stage inside another is not counted in the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._running: list[str] = []

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._running.append(name)
        began_s = time.perf_counter()
        try:
            yield
        finally:
            elapsed_s = time.perf_counter() - began_s
            self.seconds[self._running.pop()] += elapsed_s
            if self._running:
                self.seconds[self._running[-1]] -= elapsed_s

    def calling(self, name: str, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, with its calls counted as this stage."""
        return self.stage(name)(function)

    def iterating(self, name: str, items: Iterable[T]) -> Iterator[T]:
        """`items`, with the time to make each counted as this stage."""
        return iter(self.calling(name, iter(items).__next__), None)


class _Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, inner: object, **replaced: object) -> None:
        self._inner = inner
        vars(self).update(replaced)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def timed_model(model: Model, watch: Stopwatch) -> Any:
    """The same model, whose streams count their work as `events`, `keyframe` and `render`."""

    def open_stream(*arguments: Any, **options: Any) -> _Overlay:
        stream = model.open(*arguments, **options)
        timed = {call: watch.calling(s, getattr(stream, call)) for call, s in _MODEL_STAGES.items()}
        return _Overlay(stream, **timed)

    return _Overlay(model, open=open_stream)


def seconds_of(work: Callable[[], object]) -> float:
    began_s = time.perf_counter()
    work()
    return time.perf_counter() - began_s


def peak_memory_mb(pid: int | str = "self") -> float:
    """The most that was resident at once; 0 for a process that has ended and not been reaped.

    `getrusage` would not do: a child's peak starts from its parent's.
    """
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0
