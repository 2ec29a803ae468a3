"""Where a model's work runs: on which device, on how many cores, and how many jobs at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import cv2
import torch

from evsr_ros.errors import ModelError

T = TypeVar("T")
_Batch = list[tuple[Callable[[], Any], Future[Any]]]


class Lanes:
    """Runs up to `count` jobs side by side, each on its share of `threads`.

    A small network's steps are too short to share well among cores, and whatever interrupts one
    core would hold up the others. With one lane, a job runs at once on the caller's thread.
    """

    def __init__(self, device: torch.device, threads: int, count: int = 1) -> None:
        self.device, self.count, self._threads = device, count, threads // count
        self._pool = ThreadPoolExecutor(count, "evsr-lane")
        self._waiting: deque[_Batch] = deque()

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Without gradients, on the right GPU, and with its lack of memory told in a line."""
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
            cv2.setNumThreads(self._threads)
        gpu = self.device.index if self.device.type == "cuda" else -1
        try:
            with torch.inference_mode(), torch.cuda.device(gpu):
                yield
        except torch.OutOfMemoryError as error:
            advice = "lower scale, choose the model fast or set device to cpu"
            raise ModelError(f"{self.device} is out of memory: {advice}") from error

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """Call this while `computing`. The job may wait for those given to `submit_first`."""
        return self._queue(self._waiting.append, [job])[0]

    def submit_first(self, *jobs: Callable[[], Any]) -> list[Future[Any]]:
        """Run these one after the other in the next free lane, ahead of all that wait."""
        return self._queue(self._waiting.appendleft, jobs)

    def _queue(
        self, place: Callable[[_Batch], None], jobs: Sequence[Callable[[], T]]
    ) -> list[Future[T]]:
        batch = [(job, Future[T]()) for job in jobs]
        if self.count == 1:
            for job, future in batch:
                future.set_result(job())
        else:
            place(batch)
            self._pool.submit(self._run_next)
        return [future for _, future in batch]

    def _run_next(self) -> None:
        for job, future in self._waiting.popleft():
            try:
                with self.computing():
                    result = job()
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)
