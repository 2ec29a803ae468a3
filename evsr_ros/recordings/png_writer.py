"""Writes numbered PNG files, and a table of their stamps."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import cv2

from evsr_ros.errors import OutputError
from evsr_ros.frames.types import Frame
from evsr_ros.recordings.staging import closing_output, staged, writing

_NUMBER = re.compile(r"%(0\d)?d")


class _Names:
    """`a%04d.png` gives `a0000.png` and so on; a plain `a.png` gives `a_000000.png`."""

    def __init__(self, path: Path) -> None:
        pattern = path.name if _NUMBER.search(path.name) else f"{path.stem}_%06d{path.suffix}"
        self._prefix, digits, self._suffix = _NUMBER.split(pattern, maxsplit=1)
        self._digits = int(digits or 1)
        ends = self._prefix, self._suffix[: -len(path.suffix)], "stamps.csv"
        self.table = "_".join(filter(None, (end.strip("_-.") for end in ends)))

    def of(self, number: int) -> str:
        return f"{self._prefix}{number:0{self._digits}d}{self._suffix}"

    def include(self, name: str) -> bool:
        number = name.removeprefix(self._prefix).removesuffix(self._suffix)
        return name == self.table or (number.isdecimal() and name == self.of(int(number)))


class PngWriter:
    def __init__(self, path: Path, folder: Path, names: _Names, table: TextIO) -> None:
        self._path, self._folder, self._names = path, folder, names
        self._table = csv.writer(table, lineterminator="\n")
        self._table.writerow(("file", "stamp_ns", "is_keyframe"))
        self._count = 0

    def write(self, frame: Frame) -> None:
        image, name = frame.image, self._names.of(self._count)
        _, data = cv2.imencode(
            ".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.shape[2] == 3 else image
        )
        with writing(self._path):
            (self._folder / name).write_bytes(data.data)
            self._table.writerow((name, frame.stamp_ns, int(frame.is_keyframe)))
        self._count += 1


@contextmanager
def open_pngs(path: Path, overwrite: bool, source: Path | str | None) -> Iterator[PngWriter]:
    names = _Names(path)

    def in_the_way() -> list[Path]:
        """The whole of an earlier series, so that none of it is left to mix with this one."""
        series = sorted(file for file in path.parent.glob("*") if names.include(file.name))
        for folder in filter(Path.is_dir, series):
            raise OutputError(f"cannot write {folder}: it is a folder")
        return series

    def table() -> TextIO:
        return (stage / names.table).open("w", encoding="utf-8", errors="replace")

    with staged(path, in_the_way, overwrite, source) as stage, closing_output(path, table) as file:
        yield PngWriter(path, stage, names, file)
