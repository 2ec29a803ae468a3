"""Output is made in a folder beside its place, and moved there only when it is whole."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from evsr_ros.errors import OutputError

Resource = TypeVar("Resource", bound=AbstractContextManager[Any])


@contextmanager
def staged(
    path: Path, in_the_way: Callable[[], list[Path]], overwrite: bool, source: Path | str | None
) -> Iterator[Path]:
    """A folder whose contents move into `path`'s folder if the block ends without an exception.

    They replace what `in_the_way` lists, which needs `overwrite` and may not touch `source`.
    """

    def replaceable() -> list[Path]:
        existing = [old for old in in_the_way() if old.exists() or old.is_symlink()]
        for old in existing:
            if source is not None and _overlap(old.resolve(), Path(source).resolve()):
                raise OutputError(f"cannot write {path}: that would replace the input")
            if not overwrite:
                raise OutputError(f"{old} exists; --overwrite replaces it")
        return existing

    with writing(path):
        replaceable()
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix="evsr-partial-", dir=path.parent)
    with scratch as name:
        new, aside = Path(name, "new"), Path(name, "old")
        with writing(path):
            new.mkdir()
            aside.mkdir()
        yield new
        with writing(path):
            moves = [(old, aside / old.name) for old in replaceable()]
            _move_all([*moves, *((made, path.parent / made.name) for made in new.iterdir())])


@contextmanager
def writing(path: Path, *others: type[Exception]) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into one line that names the output."""
    failures: tuple[type[Exception], ...] = (OSError, *others)
    try:
        yield
    except failures as error:
        raise OutputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from error


@contextmanager
def closing_output(path: Path, opener: Callable[[], Resource]) -> Iterator[Resource]:
    """Open and close a file of the output at `path`. A failed close hides no earlier failure."""
    with writing(path):
        resource = opener()
    try:
        yield resource
    except BaseException:
        with suppress(OSError):
            resource.__exit__(None, None, None)
        raise
    with writing(path):
        resource.__exit__(None, None, None)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    try:
        for origin, target in moves:
            origin.rename(target)
    except BaseException:  # An interrupt here must not cost the old output.
        for origin, target in reversed(moves):
            if target.exists() and not origin.exists():
                target.rename(origin)
        raise


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)
