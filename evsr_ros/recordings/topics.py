"""Finds a recording's images, events and calibration among its topics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from evsr_ros.errors import InputError


@dataclass(frozen=True)
class Topic:
    name: str
    type_name: str
    count: int


@dataclass(frozen=True)
class Choice:
    """The topics to read; None where the recording has none."""

    image: str | None = None
    events: str | None = None
    triggers: str | None = None
    camera_info: str | None = None


class AmbiguousTopicsError(InputError):
    """Several topics would do, and the user has to choose."""

    def __init__(self, kind: str, names: Sequence[str]) -> None:
        super().__init__(
            f"the recording has several {kind} topics: "
            f"choose one of {', '.join(names)} with --{kind}-topic"
        )
        self.kind, self.names = kind, names


def choose(
    candidates: Sequence[Topic], kind: str, asked: str | None, partner: str | None = None
) -> str | None:
    """The `kind` topic that was asked for, the only one, or that of the `partner`'s camera."""
    names = [topic.name for topic in candidates]
    if asked:
        for name in names:
            if name.strip("/") == asked.strip("/"):
                return name
        others = f"it has {', '.join(names)}" if names else "it has none"
        raise InputError(f"the recording has no {kind} topic {asked}: {others}")
    names = [topic.name for topic in candidates if topic.count]
    names = [name for name in names if not _is_companion(name, names)]
    if partner:
        names = nearest(names, partner)
    if len(names) > 1:
        raise AmbiguousTopicsError(kind, names)
    return names[0] if names else None


def nearest(names: Sequence[str], partner: str) -> list[str]:
    """Those of `names` that share the longest namespace with `partner`."""

    def shared(name: str) -> int:
        pairs = zip(_namespace(name), _namespace(partner), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    longest = max(map(shared, names), default=0)
    return [name for name in names if shared(name) == longest]


def calibration_of(image: str, infos: Sequence[Topic], images: Sequence[Topic]) -> str | None:
    """The `CameraInfo` beside `image`, or the only one if there is only one camera."""
    beside = [info.name for info in infos if _namespace(info.name) == _namespace(_raw(image))]
    standard = [name for name in beside if name.rpartition("/")[2] == "camera_info"]
    if standard or len(beside) == 1:
        return (standard or beside)[0]
    is_alone = len(infos) == len({_raw(topic.name) for topic in images}) == 1
    return infos[0].name if is_alone else None


def _is_companion(name: str, names: Sequence[str]) -> bool:
    """image_transport's copy of another topic, or one of this package's optional outputs."""
    parent, _, last = name.rpartition("/")
    if last in ("flow", "confidence"):
        return f"{parent}/image_raw" in names
    return last == "compressed" and parent in names


def _raw(name: str) -> str:
    return name.removesuffix("/compressed")


def _namespace(name: str) -> list[str]:
    return name.strip("/").split("/")[:-1]
