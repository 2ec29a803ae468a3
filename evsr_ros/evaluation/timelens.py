"""Reads the Time Lens layout (HS-ERGB, BS-ERGB): frames, their stamps and files of events."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from heapq import merge
from itertools import takewhile
from pathlib import Path

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.evaluation.footage import FIRST_STAMP_NS, Footage, from_sequence
from evsr_ros.events.types import Events
from evsr_ros.frames.types import Keyframe
from evsr_ros.recordings.sequences import FrameSequence, numbered_files

_FOLDERS = (("images_corrected", "events_aligned"), ("images", "events"))
_SUBPIXELS = 32
"""BS-ERGB stores coordinates in 1/32 pixel as 16 bits, in which negative ones wrap around."""


def timelens_folders(sequence: Path) -> tuple[Path, Path] | None:
    """The folders of frames and of events, if `sequence` has this layout."""
    for images, events in _FOLDERS:
        if (sequence / images / "timestamp.txt").is_file() and (sequence / events).is_dir():
            return sequence / images, sequence / events
    return None


def from_timelens(images: Path, events: Path, name: str, limit: int | None = None) -> Footage:
    """One sequence. Events go by their own times, since the two sets number files differently."""
    frame_files, event_files = numbered_files(images), numbered_files(events, [".npz"])
    if not frame_files or not event_files:
        raise InputError(f"{images.parent} needs numbered frames and numbered .npz files of events")
    stamps_ns = _read_stamps(images / "timestamp.txt")
    problems: tuple[str, ...] = ()
    if len(stamps_ns) > len(frame_files):
        # Some BS-ERGB sequences list stamps from before their first frame and events.
        first_ns = _read_events(event_files[0], 2**16, 2**16).t_ns[:1]
        spare = len(stamps_ns) - len(frame_files)
        start = min(range(spare + 1), key=lambda index: abs(first_ns - stamps_ns[index]).sum())
        stamps_ns = stamps_ns[start:]
        problems = (f"{spare} more stamps than frames; the first frame takes line {start + 1}",)
    footage = from_sequence(FrameSequence(name, images, frame_files), stamps_ns[:limit])
    height, width = footage.shape[:2]

    def items() -> Iterator[Keyframe | Events]:
        batches = (_read_events(path, height, width) for path in event_files)
        needed = takewhile(
            lambda batch: batch.t_ns[0] <= footage.stamps_ns[-1], filter(len, batches)
        )
        return merge(needed, footage.frames(), key=_begins_ns)

    return replace(
        footage, event_size=(height, width), items=items, problems=problems, is_plain=False
    )


def _begins_ns(item: Keyframe | Events) -> int:
    return item.stamp_ns if isinstance(item, Keyframe) else int(item.t_ns[0])


def _read_stamps(path: Path) -> list[int]:
    try:
        stamps_us = map(Decimal, path.read_text(encoding="utf-8-sig").split())
        stamps_ns = [FIRST_STAMP_NS + round(stamp_us * 1000) for stamp_us in stamps_us]
    except (ArithmeticError, ValueError, OSError) as error:
        raise InputError(f"{path} must hold one time in microseconds on each line") from error
    if not stamps_ns or sorted(set(stamps_ns)) != stamps_ns:
        raise InputError(f"{path} must hold increasing times")
    return stamps_ns


def _read_events(path: Path, height: int, width: int) -> Events:
    try:
        with np.load(path) as file:
            subpixel = "timestamp" in file
            names = ("timestamp", "x", "y", "polarity") if subpixel else ("t", "x", "y", "p")
            t_us, x, y, polarity = np.stack([file[n].ravel().astype(np.float64) for n in names])
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a file of events: {error}") from error
    x, y = (np.rint(values / _SUBPIXELS if subpixel else values) for values in (x, y))
    inside = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height) & np.isfinite(t_us))
    rows = inside[np.argsort(t_us[inside], kind="stable")]
    return Events(
        width,
        height,
        FIRST_STAMP_NS + np.rint(t_us[rows] * 1000).astype(np.int64),
        x[rows].astype(np.uint16),
        y[rows].astype(np.uint16),
        (polarity[rows] > 0).astype(np.uint8),
    )
