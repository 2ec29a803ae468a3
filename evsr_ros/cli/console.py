"""Messages and progress bars, on standard error: standard output is for results."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich import progress as bars
from rich.console import Console


class Advance(Protocol):
    def __call__(self, n: float = 1) -> None:
        """Count `n` more units as done."""


def say(text: str) -> None:
    """Print `text` as it is: no markup, no wrapping."""
    print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Advance]:
    """Show a bar while the block runs. `total` is None where it is not known."""
    console = Console(stderr=True)
    if not console.is_terminal:  # Even a disabled bar prints an empty line in older rich.
        yield lambda n=1: None
        return
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda n=1: bar.advance(task, n)
