"""`evsr play`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from evsr_ros.cli.console import Advance, progress, say
from evsr_ros.cli.options import EventTopic, ImageTopic, Input
from evsr_ros.errors import InputError, SettingsError
from evsr_ros.recordings.reader import open_recording
from evsr_ros.ros.session import interrupted, open_node, ros_arguments, ros_session

if TYPE_CHECKING:
    from evsr_ros.ros.player import Timed

_SPEEDS = 0.001, 1000
_WARM_UP_ITEMS = 8
_NOTABLY_LATE_S = 0.1


def play(
    context: typer.Context,
    source: Input,
    speed: Annotated[float, typer.Option(help="2 plays twice as fast. Stamps stay the same.")] = 1,
    loop: Annotated[bool, typer.Option("--loop", help="Start again at the end.")] = False,
    clock: Annotated[bool, typer.Option("--clock", help="Publish /clock.")] = False,
    wait: Annotated[
        float, typer.Option(min=0, help="The most seconds to wait for a subscriber.")
    ] = 5,
    image_topic: ImageTopic = None,
    event_topic: EventTopic = None,
) -> None:
    """Publish a recording in real time, as the drivers would, on the topics /event_camera/*."""
    if not _SPEEDS[0] <= speed <= _SPEEDS[1]:
        raise SettingsError(f"speed {speed:g} is not valid: should be from {_SPEEDS[0]} to 1000")
    with (
        ros_session(ros_arguments(context.args)),
        open_recording(source, image_topic=image_topic, event_topic=event_topic) as recording,
    ):
        from evsr_ros.ros.player import Player, as_published

        # Decoders and files are slow the first time, which would show as a gap in the stream.
        if not list(islice(as_published(recording, recording.timed()), _WARM_UP_ITEMS)):
            raise InputError("; ".join([f"{source} has no images or events", *recording.problems]))
        with open_node("evsr_player") as node:
            player = Player(node, clock=clock)
            if not player.wait_for_subscriber(wait):
                topics = f"{player.images.topic_name} or {player.events.topic_name}"
                say(f"evsr: playing, though nothing subscribes to {topics} yet")
            late_s = 0.0
            while not interrupted.is_set():
                with progress("Playing", recording.item_count) as advance:
                    items = as_published(recording, recording.timed())
                    late_s = player.play(_counted(items, advance), speed)
                if not loop:
                    break
            player.flush()
        if late_s > _NOTABLY_LATE_S:
            say(f"evsr: messages went out up to {late_s:.1f} s late; a lower --speed would keep up")
        for problem in recording.problems:
            say(f"evsr: {problem}")


def _counted(items: Iterable[Timed], advance: Advance) -> Iterator[Timed]:
    for item in items:
        yield item
        advance()
