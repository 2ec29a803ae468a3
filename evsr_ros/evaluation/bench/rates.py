"""The suites `events` and `grid`: what an event costs, and how cost grows with the input."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from evsr_ros.errors import InputError
from evsr_ros.evaluation.bench.sections import Check, Row, Section
from evsr_ros.evaluation.bench.timing import seconds_of
from evsr_ros.evaluation.bench.workloads import PERIOD_NS, packed, packets_of, traffic
from evsr_ros.evaluation.footage import Item
from evsr_ros.events.decoder import Decoder
from evsr_ros.events.types import Packet
from evsr_ros.models.interface import Model
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import Settings

ENCODINGS = ("evt3", "libcaer_cmp", "libcaer", "mono")
SIZES = ((180, 240), (260, 346), (480, 640), (720, 1280))
RATES_PER_S = (0.1e6, 1e6, 5e6, 20e6)

_GROWTH_ALLOWED = 1.25
"""Room for noise, and for large pictures that leave the processor's caches."""


def decoding(streams: dict[str, list[Packet]], rounds: int) -> Section:
    """Each stream of packets through the decoder, on one core."""
    rates = {name: _decoded_per_s(packets, rounds) / 1e6 for name, packets in streams.items()}
    return Section(
        f"Decoding on one core, best of {rounds}",
        [{"stream": name, "M events/s": rate} for name, rate in rates.items()],
        [Check("slowest decoder, M events/s", min(rates.values()), "at least", 100)],
    )


def events(
    models: Sequence[Model],
    settings: Settings,
    rounds: int,
    size: tuple[int, int] = (480, 640),
    intervals: int = 16,
) -> list[Section]:
    """Decoding alone, and the whole way from a packet's bytes into each model's tensors."""
    rates = RATES_PER_S[0], RATES_PER_S[-1]
    sparse, dense = (traffic(size, rate, intervals) for rate in rates)
    streams = {encoding: list(packed(dense, encoding)) for encoding in ENCODINGS}
    few = list(packed(sparse))
    extra_m = (rates[1] - rates[0]) * PERIOD_NS / 1e15
    rows: list[Row] = []
    checks = []
    for model, mode in [(each, mode) for each in models for mode in each.modes]:
        plain = settings.changed(mode=mode, scale=1, factor=8, clock="shared")
        base_s = _interval_s(model, plain, few, rounds)
        speeds = {
            encoding: extra_m / max(_interval_s(model, plain, items, rounds) - base_s, 1e-6)
            for encoding, items in streams.items()
            if encoding in ENCODINGS[:2]
        }
        rows.append({"model": model.name, "mode": mode, **speeds})
        name = f"{model.name} in {mode}, M events/s"
        checks.append(Check(name, min(speeds.values()), "at least", 50))
    title = f"From packet bytes to the model's tensors at {size[1]}x{size[0]}, M events/s"
    method = "The extra events at 20 M/s over 0.1 M/s, divided by the pipeline's extra time."
    return [
        decoding({name: packets_of(items) for name, items in streams.items()}, 3 * rounds),
        Section(title, rows, checks, [method]),
    ]


def grid(
    models: Sequence[Model],
    settings: Settings,
    rounds: int,
    sizes: Sequence[tuple[int, int]] = SIZES,
    intervals: int = 4,
) -> list[Section]:
    """Milliseconds per output frame at each size and event rate."""
    costs: list[dict[tuple[tuple[int, int], float], float]] = [{} for _ in models]
    for size, rate in product(sizes, RATES_PER_S):
        items = list(packed(traffic(size, rate, intervals)))
        for model, cost in zip(models, costs, strict=True):
            cost[size, rate] = 1e3 * _interval_s(model, settings, items, rounds) / settings.factor
    return [
        Section(
            f"{model.name}: ms per frame by input size and M events/s, at scale "
            f"{settings.scale:g} and factor {settings.factor}, best of {rounds}",
            [
                {"input": f"{w}x{h}", **{f"{r / 1e6:g} M": cost[(h, w), r] for r in RATES_PER_S}}
                for h, w in sizes
            ],
            [Check("worst cost over linear growth", growth(cost), "at most", _GROWTH_ALLOWED)],
        )
        for model, cost in zip(models, costs, strict=True)
    ]


def growth(cost: dict[tuple[tuple[int, int], float], float]) -> float:
    """The worst ratio of a cost to a pixels + b events, with a and b from the smallest size."""
    (smallest, lowest), (_, highest) = min(cost), max(cost)
    per_pixel = cost[smallest, lowest] / (smallest[0] * smallest[1])
    per_event = max(cost[smallest, highest] - cost[smallest, lowest], 0) / (highest - lowest)
    return max(
        value / (per_pixel * height * width + per_event * (rate - lowest))
        for ((height, width), rate), value in cost.items()
    )


def _interval_s(model: Model, settings: Settings, items: list[Item], rounds: int) -> float:
    """The median time for a keyframe interval, late in a run, when buffers have their size."""

    def once() -> float:
        frames = Pipeline(settings, model=model).run(items)
        spans_s = np.diff([time.perf_counter() for frame in frames if frame.is_keyframe])
        return float(np.median(spans_s[len(spans_s) // 2 :]))

    return min(once() for _ in range(rounds))


def _decoded_per_s(packets: list[Packet], rounds: int) -> float:
    def decode() -> int:
        decoder = Decoder()
        for packet in packets:
            with suppress(InputError):
                decoder.decode(packet)
        return decoder.counts.events

    return decode() / min(seconds_of(decode) for _ in range(rounds))
