"""Opens a recording of any supported format."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from evsr_ros.errors import InputError
from evsr_ros.recordings import aedat4
from evsr_ros.recordings.bag import METADATA
from evsr_ros.recordings.bag_recording import BagRecording
from evsr_ros.recordings.recording import Item, Recording

__all__ = ["Item", "Recording", "open_recording", "open_unselected"]


@contextmanager
def open_recording(
    path: Path | str,
    image_topic: str | None = None,
    event_topic: str | None = None,
    *,
    bits: int = 0,
    ignore: Collection[str | None] = (),
) -> Iterator[Recording]:
    """A ROS 2 bag (its folder or one file), a ROS 1 bag or an `.aedat4` file.

    Topics that are not named are found by type, leaving out those in `ignore`. `bits` is how many
    of a 16-bit image's bits the camera uses; 0 finds that out.
    """
    ignored = {name.strip("/") for name in ignore if name}
    with open_unselected(path, bits) as recording:
        topics = [topic for topic in recording.topics if topic.name.strip("/") not in ignored]
        recording.select(topics, image_topic, event_topic)
        yield recording


@contextmanager
def open_unselected(path: Path | str, bits: int = 0) -> Iterator[Recording]:
    """A recording that lists its topics, and gives no items until `select` is called."""
    path = Path(path)
    with ExitStack() as cleanup:
        try:
            recording = _open(path, bits, cleanup)
        except OSError as error:
            raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from error
        yield recording


def _open(path: Path, bits: int, cleanup: ExitStack) -> Recording:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir() or path.name == METADATA:
        return BagRecording(path if path.is_dir() else path.parent, bits, cleanup)
    if not path.is_file():
        raise InputError(f"{path} is not a file or a folder")
    with path.open("rb") as file:
        is_aedat = file.read(len(aedat4.MAGIC)) == aedat4.MAGIC
    return aedat4.AedatRecording(path, bits) if is_aedat else BagRecording(path, bits, cleanup)
