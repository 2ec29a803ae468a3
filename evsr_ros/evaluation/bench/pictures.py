"""The suite `pictures`: what a mean PSNR does not show. Nothing here is timed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import cv2
import numpy as np

from evsr_ros.evaluation.baselines import dis_field
from evsr_ros.evaluation.bench.sections import Check, Row, Section
from evsr_ros.evaluation.bench.workloads import HEIGHT, PERIOD_NS, WIDTH, generated, held
from evsr_ros.evaluation.clips import Clip, hold_back, without_events
from evsr_ros.evaluation.footage import FIRST_STAMP_NS, Footage, to_keyframe
from evsr_ros.evaluation.methods import Method, load_methods, model_method
from evsr_ros.evaluation.metrics import luma, psnr
from evsr_ros.evaluation.scoring import compare
from evsr_ros.frames.images import to_uint8
from evsr_ros.models.interface import Model
from evsr_ros.models.timeline import FULL_DOUBT
from evsr_ros.pipeline.core import Pipeline
from evsr_ros.pipeline.settings import Settings
from evsr_ros.training.showcase import Showcase

SCALES = (1.5, 2, 3, 6)
LARGE_ERROR = 16
"""In grey levels."""

_CONFIDENCE_BANDS = (0, 128, 192, 224, 240, 256)


def pictures(models: Sequence[Model], settings: Settings, clip: Clip) -> Iterator[Section]:
    """Every check but that of the flow, which needs a generated scene, runs on `clip`."""
    ours = [model_method(model, settings) for model in models]
    every_mode = [
        replace(model_method(model, settings.changed(mode=mode)), name=f"{model.name}, {mode}")
        for model in models
        for mode in model.modes
    ]
    crossfade, dis, hold = load_methods(["crossfade", "dis", "hold"], settings)
    yield no_events(ours, crossfade, clip)
    yield flicker(every_mode, clip, settings)
    yield pulsing(every_mode, [crossfade, dis], clip)
    yield scales(ours, hold, clip)
    yield flow(every_mode, settings)
    yield confidence(every_mode, clip)


def no_events(ours: Sequence[Method], crossfade: Method, clip: Clip) -> Section:
    methods = [*ours, crossfade]
    scores = _mean_psnr(methods, without_events(clip), on_keyframes=False)
    return Section(
        f"With no events, between the keyframes of {clip.name}",
        [{"method": name, "PSNR dB": score} for name, score in scores.items()],
        [
            Check(
                f"{m.name} over a cross-fade, dB",
                scores[m.name] - scores[crossfade.name],
                "at least",
                0,
            )
            for m in ours
        ],
    )


def flicker(ours: Sequence[Method], clip: Clip, settings: Settings) -> Section:
    """One picture held still, in front of a simulated sensor that has its usual noise."""
    still = _still(clip, 4 * settings.factor + 1, PERIOD_NS // settings.factor)
    still_clip = hold_back(still, settings.factor, clip.output_size[1] / clip.input_size[1])
    frames = (np.array([luma(p) for p in seen.pictures]) for seen in compare(still_clip, ours, []))
    largest = np.max([np.mean((b - a) ** 2, (1, 2)) for a, b in pairwise(frames)], 0) ** 0.5
    changes = {method.name: float(change) for method, change in zip(ours, largest, strict=True)}
    return Section(
        "Flicker of a still scene: the largest RMS change from one frame to the next",
        [{"method": name, "grey levels": change} for name, change in changes.items()],
        [Check(f"{name}, grey levels", change, "at most", 0.5) for name, change in changes.items()],
    )


def pulsing(ours: Sequence[Method], peers: Sequence[Method], clip: Clip) -> Section:
    """Sharpness is the mean gradient, as a share of the true frame's."""
    methods = [*ours, *peers]
    by_phase = defaultdict(list)
    for seen in compare(clip, methods, []):
        shares = np.array([sharpness(p) for p in seen.pictures]) / max(sharpness(seen.truth), 1e-6)
        by_phase[int(np.ceil(8 * seen.moment.phase - 1e-3))].append(100 * shares)
    means = {phase: np.mean(shares, 0) for phase, shares in by_phase.items()}
    softest, sharpest = np.min([*means.values()], 0), np.max([*means.values()], 0)
    pulses = 100 * (1 - softest / np.maximum(sharpest, 1e-6))
    return Section(
        f"Sharpness through the keyframe interval, in % of the truth's, on {clip.name}",
        [
            {
                "method": method.name,
                "sharpest": float(high),
                "softest": float(low),
                "pulse %": float(pulse),
            }
            for method, high, low, pulse in zip(methods, sharpest, softest, pulses, strict=True)
        ],
        [
            Check(f"{m.name}, pulse %", float(p), "at most", 10)
            for m, p in zip(ours, pulses, strict=False)
        ],
    )


def scales(ours: Sequence[Method], lanczos: Method, clip: Clip) -> Section:
    """The first true frame, shrunk by each scale and enlarged again."""
    still = _still(clip, 2, PERIOD_NS)
    methods = [*ours, replace(lanczos, name="Lanczos")]
    scores = {s: _mean_psnr(methods, hold_back(still, 1, s), on_keyframes=True) for s in SCALES}
    gains = {m.name: min(row[m.name] - row["Lanczos"] for row in scores.values()) for m in ours}
    return Section(
        f"PSNR in dB of a keyframe of {clip.name}, by scale",
        [{"method": m.name, **{f"x{s:g}": scores[s][m.name] for s in SCALES}} for m in methods],
        [Check(f"{name}, least gain, dB", gain, "above", 0) for name, gain in gains.items()],
    )


def flow(ours: Sequence[Method], settings: Settings, seeds: int = 3, intervals: int = 4) -> Section:
    """The distance from the true velocity, after the first interval, which has no history."""
    errors = defaultdict(list)
    for seed in range(seeds):
        workload = generated(settings.changed(scale=1), intervals, seed)
        clip, scene = workload.clip, Showcase(WIDTH, HEIGHT, seed)
        keyframes = [to_uint8(frame.image) for frame in workload.footage.frames()]
        fields = [dis_field(*pair) * (1e9 / PERIOD_NS) for pair in pairwise(keyframes)]
        for seen in compare(clip, [*map(_with_extras, ours)], []):
            moment = seen.moment
            if moment.interval == 0 or not moment.in_average:
                continue
            truth = scene.velocity((moment.stamp_ns - FIRST_STAMP_NS) / 1e9)
            found = {m.name: frame.flow for m, frame in zip(ours, seen.frames, strict=True)}
            for name, field in {**found, "dis": fields[moment.interval], "zero": 0}.items():
                errors[name].append(np.linalg.norm(truth - field, axis=2) * PERIOD_NS / 1e9)
    means = {name: float(np.mean(maps)) for name, maps in errors.items()}
    return Section(
        f"The flow's end-point error on {seeds} generated scenes, in input pixels per interval",
        [
            {"flow": name, "mean": means[name], "median": float(np.median(maps))}
            for name, maps in errors.items()
        ],
        [
            Check(f"{m.name}, share of zero flow's", means[m.name] / means["zero"], "at most", 0.5)
            for m in ours
        ],
    )


def confidence(ours: Sequence[Method], clip: Clip) -> Section:
    """The error between keyframes in each band of confidence."""
    rows: list[Row] = []
    checks = []
    for method in ours:
        counts, sums, large = np.zeros((3, 256))
        for seen in compare(clip, [_with_extras(method)], []):
            if not seen.moment.is_keyframe:
                trust = np.asarray(seen.frames[0].confidence).ravel()
                error = abs(luma(seen.pictures[0]) - luma(seen.truth)).ravel()
                counts += np.bincount(trust, minlength=256)
                sums += np.bincount(trust, error, 256)
                large += np.bincount(trust[error > LARGE_ERROR], minlength=256)
        expected = counts * FULL_DOUBT * np.arange(255, -1, -1)
        for low, high in pairwise(_CONFIDENCE_BANDS):
            if count := counts[low:high].sum():
                rows.append(
                    {
                        "method": method.name,
                        "confidence": f"{low} to {high - 1}",
                        "% pixels": 100 * count / counts.sum(),
                        "% large": 100 * large[low:high].sum() / max(large.sum(), 1),
                        "error": sums[low:high].sum() / count,
                        "expected": expected[low:high].sum() / count,
                    }
                )
        if large.any():
            chance = separation(large, counts - large)
            checks.append(Check(f"{method.name}, area under ROC", chance, "at least", 0.8))
    title = f"Confidence and error in grey levels on {clip.name}; large is over {LARGE_ERROR}"
    return Section(title, rows, checks)


def separation(wrong: np.ndarray, right: np.ndarray) -> float:
    """From two histograms of confidence, the chance that a wrong pixel is trusted less."""
    lower = np.cumsum(wrong) - wrong / 2
    return float(lower @ right / max(wrong.sum() * right.sum(), 1))


def sharpness(picture: np.ndarray) -> float:
    grey = luma(picture)
    return float(np.mean(cv2.magnitude(grey[1:, 1:] - grey[1:, :-1], grey[1:, 1:] - grey[:-1, 1:])))


def _still(clip: Clip, count: int, step_ns: int) -> Footage:
    first = to_keyframe(FIRST_STAMP_NS, next(clip.truths()))
    frames = [replace(first, stamp_ns=first.stamp_ns + number * step_ns) for number in range(count)]
    return replace(held(clip.name, [*frames]), is_plain=True)


def _mean_psnr(methods: Sequence[Method], clip: Clip, on_keyframes: bool) -> dict[str, float]:
    rows = [
        [psnr(picture, seen.truth) for picture in seen.pictures]
        for seen in compare(clip, methods, [])
        if seen.moment.is_keyframe == on_keyframes
    ]
    return {m.name: fmean(row[index] for row in rows) for index, m in enumerate(methods)}


def _with_extras(method: Method) -> Method:
    def start(clip: Clip) -> Pipeline:
        pipeline = method.start(clip)
        assert isinstance(pipeline, Pipeline)
        pipeline.with_flow = pipeline.with_confidence = True
        return pipeline

    return replace(method, start=start)
