"""What a recording of any format offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from evsr_ros.errors import InputError
from evsr_ros.events.types import Packet
from evsr_ros.frames.types import CameraInfo, Keyframe
from evsr_ros.recordings.topics import Choice, Topic

Item = Packet | Keyframe | CameraInfo


class Recording(ABC):
    """One camera's items, in recorded order. Each iteration streams them from the start."""

    def __init__(self, path: Path, topics: list[Topic]) -> None:
        self.path = path
        self.topics = topics
        self.choice = Choice()
        self._skipped: dict[str, tuple[int, str]] = {}

    @abstractmethod
    def select(self, topics: list[Topic], image_topic: str | None, event_topic: str | None) -> None:
        """Set `choice` from among `topics`."""

    @abstractmethod
    def _read(self, choice: Choice) -> Iterator[tuple[int, str, Item | InputError]]:
        """Log time, topic, and the item or why it cannot be read."""

    @abstractmethod
    def _faults(self) -> list[str]:
        """What is wrong with the files themselves."""

    @property
    def image_topic(self) -> str | None:
        return self.choice.image

    @property
    def event_topic(self) -> str | None:
        return self.choice.events

    @property
    def frame_count(self) -> int:
        return sum(topic.count for topic in self.topics if topic.name == self.choice.image)

    @property
    def item_count(self) -> int:
        chosen = vars(self.choice).values()
        return sum(topic.count for topic in self.topics if topic.name in chosen)

    @property
    def problems(self) -> list[str]:
        """One line each. Damage is only found by reading, so ask afterwards."""
        return self._faults() + [
            f"messages on {topic} skipped: {count:,} ({cause})"
            for topic, (count, cause) in self._skipped.items()
        ]

    def __iter__(self) -> Iterator[Item]:
        return (item for _, item in self.timed())

    def timed(self) -> Iterator[tuple[int, Item]]:
        """Each item with the time, in nanoseconds, at which the recorder received it."""
        return self._readable(self.choice)

    def frames(self) -> Iterator[Keyframe]:
        items = self._readable(Choice(image=self.choice.image))
        return (item for _, item in items if isinstance(item, Keyframe))

    def require_frames(self) -> None:
        """Raise an InputError that says why, unless there is a frame that can be read."""
        if next(self.frames(), None) is None:
            raise InputError(self.why_no_frames())

    def why_no_frames(self) -> str:
        names = ", ".join(topic.name for topic in self.topics if topic.count)
        contents = f"it has only {names}" if names else "it has no messages"
        reasons = self.problems if self.frame_count else [contents, *self.problems]
        return f"{self.path} holds no readable frames: {'; '.join(reasons)}"

    def _readable(self, choice: Choice) -> Iterator[tuple[int, Item]]:
        skipped: dict[str, tuple[int, str]] = {}
        for log_ns, topic, item in self._read(choice):
            if isinstance(item, InputError):
                count, cause = skipped.get(topic, (0, str(item)))
                skipped[topic] = count + 1, cause
                # Reading again must not count the same messages twice.
                self._skipped[topic] = max(skipped[topic], self._skipped.get(topic, (0, "")))
            else:
                yield log_ns, item
