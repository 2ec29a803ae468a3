"""Works out what an input is: a recording, a video, or a data set in one of the known layouts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evsr_ros.errors import InputError
from evsr_ros.evaluation.footage import (
    BY_TYPE,
    Footage,
    Selection,
    even_stamps,
    from_recording,
    from_sequence,
)
from evsr_ros.evaluation.timelens import from_timelens, timelens_folders
from evsr_ros.recordings.sequences import (
    VIDEO_SUFFIXES,
    FrameSequence,
    find_sequences,
    name_under,
    walk,
)

DEFAULT_RATE_HZ = 240.0
"""For numbered frames, which state none: the rate of GoPro and Adobe240."""

_RECORDING_SUFFIXES = {".bag", ".aedat4"}
_ROS2_SUFFIXES = {".mcap", ".db3"}


@dataclass(frozen=True)
class Dataset:
    """The sequences of an input. Each is opened only when its turn comes."""

    layout: str
    """`recording`, `timelens`, `triplets` or `footage`."""
    sequences: list[Callable[[], Footage]]

    @property
    def has_events(self) -> bool:
        """False where they have to be simulated."""
        return self.layout in ("recording", "timelens")


def open_dataset(
    path: Path,
    *,
    rate_hz: float | None = None,
    names: set[str] | None = None,
    selection: Selection = BY_TYPE,
    limit: int | None = None,
) -> Dataset:
    """The test split of whatever is at `path`; with `names`, only the sequences so called.

    `limit` is the most frames to take from the start of each.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist")
    found: dict[str, Callable[[], Footage]] = {}
    layout = "recording"
    for recording in _recordings(path):
        name = name_under(path, recording)
        found[name] = partial(from_recording, recording, name, selection, limit)
    if not found and path.is_dir():
        layout = "timelens"
        for folder in walk(path, "test"):
            if folders := timelens_folders(folder):
                name = name_under(path, folder)
                found[name] = partial(from_timelens, *folders, name, limit)
    if not found:
        sequences = find_sequences(path, "test")
        layout = "triplets" if all(len(each.files) == 3 for each in sequences) else "footage"
        found = {sequence.name: partial(_plain, sequence, rate_hz, limit) for sequence in sequences}
    if names is not None:
        if unknown := names.difference(*map(_aliases, found)):
            raise InputError(f"{path} has no sequence {min(unknown)}")
        found = {name: opener for name, opener in found.items() if names & _aliases(name)}
    return Dataset(layout, list(found.values()))


def is_recording(path: Path) -> bool:
    """Whether `path` is one bag or other recording, and not footage or a data set."""
    if path.is_dir():
        return any(file.suffix in _ROS2_SUFFIXES or _is_metadata(file) for file in path.iterdir())
    return path.suffix.lower() not in VIDEO_SUFFIXES


def _is_metadata(file: Path) -> bool:
    return file.name == "metadata.yaml" and b"rosbag2_bagfile_information" in file.read_bytes()


def _recordings(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if is_recording(path) else []
    found = []
    for folder in walk(path, "test"):
        if is_recording(folder):
            found.append(folder)
        else:
            found += sorted(file for file in folder.glob("[!.]*") if _is_whole_recording(file))
    return found


def _is_whole_recording(file: Path) -> bool:
    return file.suffix in _RECORDING_SUFFIXES and file.is_file()


def _plain(sequence: FrameSequence, rate_hz: float | None, limit: int | None) -> Footage:
    stamps_ns = even_stamps(rate_hz or sequence.rate_hz or DEFAULT_RATE_HZ)
    return from_sequence(sequence, stamps_ns[:limit])


def _aliases(name: str) -> set[str]:
    """Lists of test videos name them with or without their folder and suffix."""
    return {name, Path(name).name, Path(name).stem}
