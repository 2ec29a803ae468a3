"""`evsr info`: what a recording holds, and what is wrong with it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from evsr_ros.cli.console import progress
from evsr_ros.cli.options import EventTopic, ImageTopic, Input, Json
from evsr_ros.errors import InputError

if TYPE_CHECKING:
    from evsr_ros.recordings.summary import Summary


def info(
    source: Input,
    image_topic: ImageTopic = None,
    event_topic: EventTopic = None,
    as_json: Json = False,
) -> None:
    """List a recording's topics, sizes, rates and problems."""
    from evsr_ros.recordings.reader import open_unselected
    from evsr_ros.recordings.summary import select_what_is_clear, summarise

    with open_unselected(source) as recording:
        open_choices = select_what_is_clear(recording, image_topic, event_topic)
        with progress("Reading", recording.item_count) as advance:
            summary = summarise(recording, open_choices, advance)
    if as_json:
        print(json.dumps(asdict(summary), indent=2))
    else:
        for line in _lines(summary):  # A topic's name may hold anything, escape codes included.
            print("".join(letter if letter.isprintable() else "?" for letter in line))
    if summary.failure:
        raise InputError(summary.failure)


def _lines(summary: Summary) -> Iterator[str]:
    yield summary.path
    yield "Topics"
    name_width = max((len(topic.name) for topic in summary.topics), default=0)
    for topic in summary.topics:
        yield f"  {topic.name:<{name_width}}  {topic.count:>9,}  {topic.type_name}"
    if (frames := summary.frames) and frames.count:
        colour = "grey" if frames.channels == 1 else "colour"
        calibration = "calibrated" if frames.calibrated else "not calibrated"
        rate = f", {frames.rate_hz:.5g} per second" if frames.rate_hz else ""
        yield f"Frames: {frames.topic}"
        yield f"  {frames.width}x{frames.height}, {colour}, {calibration}"
        yield f"  {frames.count:,} in {frames.duration_s:.3f} s{rate}"
    if (events := summary.events) and events.packets:
        rate = f", {events.rate_hz:,.0f} per second" if events.rate_hz else ""
        yield f"Events: {events.topic}"
        yield f"  {events.width}x{events.height}, {events.encoding}, {events.packets:,} packets"
        yield f"  {events.on + events.off:,} in {events.duration_s:.3f} s{rate}"
        yield f"  {events.on:,} on, {events.off:,} off, {events.triggers:,} triggers"
    yield "Problems" if summary.problems else "No problems"
    yield from (f"  {problem}" for problem in summary.problems)
