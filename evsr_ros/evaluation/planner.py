"""Measures what a planner gains: its tracking error at the moment that it receives a frame.

Run it with `python -m evsr_ros.evaluation.planner`. docs/planners.md gives the method.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray

from evsr_ros.cli.console import progress, say
from evsr_ros.errors import EvsrError, InputError
from evsr_ros.evaluation.tracking import RED, TOLERANCE, Sighting, find_target
from evsr_ros.events.types import Events
from evsr_ros.frames.images import to_uint8
from evsr_ros.frames.types import Frame, Keyframe
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.live import LivePipeline
from evsr_ros.pipeline.settings import Settings, make_settings
from evsr_ros.training.showcase import DISC_COLOUR, Showcase, record

WIDTH, HEIGHT = 320, 180
FRAME_RATE_HZ = 25
PLANNER_RATE_HZ = 1000
START_NS = 10**9
SETTLING_S = 0.2
"""Not scored, so that every source has delivered by the time that scoring starts."""

Timed = tuple[float, Keyframe | Events]
"""An input, after the scene time at which the camera hands it over."""
Path = Callable[[float], tuple[float, float]]


@dataclass(frozen=True)
class Target:
    """A disc, and what the tracker looks for."""

    paint: tuple[float, float, float]
    colour: tuple[int, ...]
    tolerance: int

    def find(
        self, image: NDArray[np.uint8], flow: NDArray[np.float32] | None = None
    ) -> Sighting | None:
        return find_target(image, flow, self.colour, self.tolerance)


# Events carry brightness and no colour, so the two cases differ.
TARGETS = {
    "Black, by brightness": Target((0.03, 0.03, 0.03), (0,), 25),
    "Red, by colour": Target(DISC_COLOUR, RED, TOLERANCE),
}


@dataclass(frozen=True)
class Receipt:
    """A frame as the planner got it. Times are the scene's; pixels are the keyframes'."""

    received_s: float
    shown_s: float
    sighting: Sighting | None


@dataclass(frozen=True)
class Errors:
    """Distances in keyframe pixels from the target's true position at that moment."""

    ages_s: NDArray[np.float64]
    found: NDArray[np.bool_]
    at_receipt: NDArray[np.float64]
    """Of each frame's sighting, as it arrives."""
    any_moment: NDArray[np.float64]
    """Of the newest sighting, at each tick of the planner."""
    extrapolated: NDArray[np.float64]
    """The same, carried forward by its age at its velocity."""


def camera_output(target: Target, seed: int, duration_s: float) -> list[Timed]:
    """A scene's keyframes and events. An empty packet goes with the one before it."""
    timed, now_ns = [], START_NS
    for item in record(
        WIDTH,
        HEIGHT,
        duration_s=duration_s,
        frame_rate_hz=FRAME_RATE_HZ,
        seed=seed,
        disc=target.paint,
    ):
        if isinstance(item, Keyframe):
            now_ns = item.stamp_ns
        elif len(item.t_ns):
            now_ns = int(item.t_ns[-1])
        timed.append(((now_ns - START_NS) / 1e9, item))
    return timed


def from_keyframes(inputs: Iterable[Timed], target: Target) -> list[Receipt]:
    """With no evsr: each keyframe at once, and a velocity from the last two."""
    receipts: list[Receipt] = []
    for now_s, item in inputs:
        if not isinstance(item, Keyframe):
            continue
        sighting = target.find(to_uint8(item.image))
        if sighting and receipts and (last := receipts[-1].sighting):
            velocity = (sighting.position_px - last.position_px) / (now_s - receipts[-1].shown_s)
            sighting = replace(sighting, velocity_px_s=velocity)
        receipts.append(Receipt(now_s, now_s, sighting))
    return receipts


def from_pipeline(
    inputs: Iterable[Timed], target: Target, settings: Settings, delay_s: float
) -> list[Receipt]:
    """On a modelled clock: a frame arrives `delay_s` after the input that released it."""
    pipeline = Pipeline(settings, live=True)
    pipeline.with_flow = True
    # The node paces an interval's frames evenly, so each is as old as the first.
    first_age_s = (1 - 1 / settings.factor) / FRAME_RATE_HZ
    least_age_s = first_age_s if settings.mode == "interpolate" else 0.0
    receipts = []
    for now_s, item in inputs:
        pipeline.push(item)
        for frame in pipeline.frames():
            sent_s = max(now_s, _shown_s(frame) + least_age_s)
            receipts.append(_receive(frame, target, sent_s + delay_s))
    return receipts


def from_live_pipeline(
    inputs: Iterable[Timed], target: Target, settings: Settings
) -> list[Receipt]:
    """In real time, through the node's own worker, pacing and dropping."""
    receipts: list[Receipt] = []
    failures: list[BaseException] = []
    pipeline = LivePipeline(
        settings,
        lambda frame: receipts.append(_receive(frame, target, time.monotonic() - start_s)),
        failures.append,
    )
    pipeline.with_flow = True
    start_s = time.monotonic()
    try:
        for now_s, item in inputs:
            time.sleep(max(start_s + now_s - time.monotonic(), 0))
            pipeline.push(item)
    finally:
        pipeline.close()
    if failures:
        raise failures[0]
    return receipts


def score(receipts: Sequence[Receipt], path: Path, start_s: float, end_s: float) -> Errors:
    """Compare what the planner knows, from `start_s` to `end_s`, with where the target is."""
    seen = [(receipt, receipt.sighting) for receipt in receipts if receipt.sighting]
    if not seen:
        raise InputError("the target was found in none of the frames")
    scored = [receipt for receipt in receipts if start_s <= receipt.received_s < end_s]
    received_s = [receipt.received_s for receipt, _ in seen]

    def errors(moments_s: Iterable[float], extrapolate: bool) -> NDArray[np.float64]:
        misses = []
        for now_s in moments_s:
            receipt, sighting = seen[max(int(np.searchsorted(received_s, now_s, "right")) - 1, 0)]
            belief = sighting.after(now_s - receipt.shown_s if extrapolate else 0)
            misses.append(np.linalg.norm(belief - path(now_s)))
        return np.array(misses)

    # Half a tick off, so that rounding never decides whether a tick is before a receipt.
    ticks_s = np.arange(start_s + 0.5 / PLANNER_RATE_HZ, end_s, 1 / PLANNER_RATE_HZ)
    return Errors(
        ages_s=np.array([receipt.received_s - receipt.shown_s for receipt in scored]),
        found=np.array([receipt.sighting is not None for receipt in scored]),
        at_receipt=errors((receipt.received_s for receipt in scored), False),
        any_moment=errors(ticks_s, False),
        extrapolated=errors(ticks_s, True),
    )


def measure(
    target: Target, settings: Settings, seed: int, duration_s: float, delay_s: float | None
) -> dict[str, Errors]:
    """Each source's errors on one scene. With no `delay_s`, the pipeline runs in real time."""
    end_s = SETTLING_S + duration_s
    inputs = camera_output(target, seed, end_s)
    receipts = {"keyframes": from_keyframes(inputs, target)}
    for mode in ("interpolate", "predict"):
        in_mode = settings.changed(mode=mode)
        receipts[mode] = (
            from_live_pipeline(inputs, target, in_mode)
            if delay_s is None
            else from_pipeline(inputs, target, in_mode, delay_s)
        )
    path = Showcase(WIDTH, HEIGHT, seed).target
    return {source: score(got, path, SETTLING_S, end_s) for source, got in receipts.items()}


def table(results: dict[str, list[dict[str, Errors]]], duration_s: float) -> str:
    """Markdown of each target's scenes. Errors are the mean and, in brackets, the 95th centile."""
    lines = [
        "| Target | Source | Frames/s | Age, ms | Found "
        "| At receipt | At any moment | Extrapolated |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for name, scenes in results.items():
        for source in scenes[0]:
            columns = zip(*(vars(scene[source]).values() for scene in scenes), strict=True)
            ages_s, found, *errors = map(np.concatenate, columns)
            cells = [
                name,
                source,
                f"{len(found) / (len(scenes) * duration_s):.0f}",
                f"{ages_s.mean() * 1e3:.0f}",
                f"{found.mean():.0%}",
                *(f"{misses.mean():.1f} ({np.percentile(misses, 95):.1f})" for misses in errors),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _shown_s(frame: Frame) -> float:
    return (frame.stamp_ns - START_NS) / 1e9


def _receive(frame: Frame, target: Target, received_s: float) -> Receipt:
    sighting = target.find(frame.image, frame.flow)
    if sighting:
        scale = frame.image.shape[1] / WIDTH
        position_px = (sighting.position_px + 0.5) / scale - 0.5
        sighting = Sighting(position_px, sighting.velocity_px_s / scale)
    return Receipt(received_s, _shown_s(frame), sighting)


def main(
    model: Annotated[str, typer.Option(help="A model's name or a checkpoint's path.")] = "fast",
    factor: Annotated[int, typer.Option(help="Frames per keyframe interval.")] = 8,
    scenes: Annotated[int, typer.Option(min=1, help="How many scenes.")] = 4,
    duration_s: Annotated[float, typer.Option(min=0.1, max=30, help="Of each scene.")] = 1.0,
    delay_ms: Annotated[
        float, typer.Option(min=0, max=100, help="Assumed for computing and delivering a frame.")
    ] = 5.0,
    live: Annotated[
        bool, typer.Option("--live", help="Run in real time: assume no delay.")
    ] = False,
) -> None:
    """Track a fast, accelerating target from keyframes alone, `interpolate` and `predict`."""
    try:
        settings = make_settings(model=model, factor=factor)
        delay_s = None if live else delay_ms / 1e3
        results: dict[str, list[dict[str, Errors]]] = {name: [] for name in TARGETS}
        with progress("Tracking", len(TARGETS) * scenes) as advance:
            for (name, target), seed in product(TARGETS.items(), range(scenes)):
                results[name].append(measure(target, settings, seed, duration_s, delay_s))
                advance()
    except EvsrError as error:
        say(f"evsr: {error}")
        raise typer.Exit(1) from None
    print(table(results, duration_s))


if __name__ == "__main__":
    typer.run(main)
