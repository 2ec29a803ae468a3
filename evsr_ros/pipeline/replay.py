"""A recording in, a file out, with no frame dropped."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from evsr_ros.errors import InputError
from evsr_ros.frames.types import Frame
from evsr_ros.pipeline.core import Item, Pipeline

_FRAMES_IN_FLIGHT = 2


def replay(
    pipeline: Pipeline,
    items: Iterable[Item],
    write: Callable[[Frame], None],
    advance: Callable[[], None] = lambda: None,
) -> None:
    """Write every frame, while the model makes the next. `advance` is called for each item."""

    def counted() -> Iterator[Item]:
        for item in items:
            yield item
            advance()

    writes: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1, "evsr-writer") as writer:
        for frame in pipeline.run(counted()):
            if len(writes) == _FRAMES_IN_FLIGHT:
                writes.popleft().result()
            writes.append(writer.submit(write, frame))
    if not writes:
        raise InputError("no frame was made: the images span no multiple of the rate's period")
    for written in writes:
        written.result()
