"""The live benchmark and the soak: the node, a camera and a subscriber on one host, over DDS."""

from __future__ import annotations

import statistics
from functools import cache

import numpy as np

from evsr_ros.evaluation.bench.sections import Check, Row, Section
from evsr_ros.pipeline.settings import Settings
from evsr_ros.ros.require import require_ros
from evsr_ros.ros.trials.faults import BURST_EVENTS_PER_S, FAULTS
from evsr_ros.ros.trials.tape import KEYFRAME_RATE_HZ, Tape, make_tape
from evsr_ros.ros.trials.trial import Arrivals, Outcome, Trial, run_trial

SECONDS = 10.0

_BURST_START_S = 3
_RECOVERY_S = 1.0
_FAULT_SPACING_S = 3
_ROUND_S = _FAULT_SPACING_S * len(FAULTS)
_CALM_S = 1.0
"""The end of each fault's turn, by when the node should be as it was."""


@cache
def _tape(width: int, height: int) -> Tape:
    return make_tape(width, height, intervals=25 if width < 640 else 3)


def _settings(base: Settings, **values: object) -> Settings:
    return Settings(model=base.model, device=base.device, threads=base.threads).changed(**values)


def run(settings: Settings, seconds: float = SECONDS) -> list[Section]:
    """Take the model, device and threads from `settings`, and try them on each live target."""
    require_ros()
    small = _tape(320, 180)
    predict, hundred = _settings(settings, mode="predict", rate=200), _settings(settings, factor=4)
    trials = {
        "interpolate x4": Trial(small, hundred, seconds),
        "interpolate 200 Hz": Trial(small, _settings(settings, rate=200), seconds),
        "predict 200 Hz": Trial(small, predict, seconds),
        "stopped subscriber": Trial(small, hundred, seconds, stopped_subscriber=True),
        "burst": Trial(small, predict, seconds, {_BURST_START_S * KEYFRAME_RATE_HZ: "burst"}),
        "346x260": Trial(_tape(346, 260), _settings(settings), seconds),
        "1280x720, no profile": Trial(
            _tape(1280, 720), _settings(settings, scale=1, factor=1), seconds, plain_camera=True
        ),
    }
    outcomes = {name: run_trial(trial) for name, trial in trials.items()}
    rows = [{"trial": name, **_row(trials[name], outcomes[name])} for name in trials]
    notes = [
        f"Unless named, the input is 320x180 at {KEYFRAME_RATE_HZ} Hz with "
        f"{small.events_per_s / 1e6:.1f} M events/s, and the output 640x360.",
        "Age runs from the instant shown to arrival at a best-effort subscriber with no profile.",
        "Even: the gaps between arrivals that are within half a period of the period.",
        f"The burst is one second of {BURST_EVENTS_PER_S / 1e6:.0f} M events/s in predict.",
    ]
    title = f"Live over DDS: {settings.model}, {seconds:g} s a trial"
    return [Section(title, rows, _checks(trials, outcomes), notes)]


def _row(trial: Trial, outcome: Outcome) -> Row:
    frames = trial.frames_in_span(outcome.arrivals)
    return {
        "arrived %": _arrived_percent(trial, outcome),
        "median age ms": frames.age_ms(50),
        "99% age ms": frames.age_ms(99),
        "even %": 100 * frames.evenly_paced(trial.rate_hz),
        "peak MB": outcome.peak_memory_mb,
        "ready s": outcome.ready_s,
    }


def _arrived_percent(trial: Trial, outcome: Outcome) -> float:
    return 100 * len(trial.frames_in_span(outcome.arrivals)) / (trial.span_s * trial.rate_hz)


def _checks(trials: dict[str, Trial], outcomes: dict[str, Outcome]) -> list[Check]:
    def arrived(name: str, percent: float) -> Check:
        share = _arrived_percent(trials[name], outcomes[name])
        return Check(f"{name}, frames arrived (%)", share, "at least", percent)

    def frames(name: str) -> Arrivals:
        return trials[name].frames_in_span(outcomes[name].arrivals)

    burst, large = outcomes["burst"], "1280x720, no profile"
    calm_ms = burst.arrivals.between(0, _BURST_START_S).age_ms(50)
    after_s = _BURST_START_S + 1 + _RECOVERY_S
    after_ms = burst.arrivals.between(after_s, after_s + 1).age_ms(50)
    lost = trials[large].keyframes - int(outcomes[large].diagnostics["images_received"])
    even = 100 * frames("interpolate 200 Hz").evenly_paced(200)
    disorder = sum(outcome.arrivals.steps_back for outcome in outcomes.values())
    ready_s = statistics.median(outcome.ready_s for outcome in outcomes.values())
    return [
        arrived("interpolate x4", 95),
        arrived("predict 200 Hz", 95),
        Check(
            "predict 200 Hz, median age (ms)", frames("predict 200 Hz").age_ms(50), "at most", 10
        ),
        Check("interpolate 200 Hz, even gaps (%)", even, "at least", 90),
        arrived("stopped subscriber", 90),
        Check("burst, greatest age (ms)", frames("burst").age_ms(100), "at most", 500),
        Check("burst, age added a second after it (ms)", after_ms - calm_ms, "at most", 2),
        Check("burst, peak memory (MB)", burst.peak_memory_mb, "at most", 1000),
        Check("346x260, peak memory (MB)", outcomes["346x260"].peak_memory_mb, "at most", 1000),
        Check(f"{large}, images lost", lost, "at most", 0),
        Check("frames out of order", disorder, "at most", 0),
        Check("median time to ready (s)", ready_s, "at most", 5),
    ]


def soak(settings: Settings, minutes: float = 20.0) -> list[Section]:
    """Rounds of every fault in turn, in `predict` at 100 Hz. There are at least two."""
    require_ros()
    rounds = max(round(60 * minutes / _ROUND_S), 2)
    names = list(FAULTS) * rounds
    spacing = _FAULT_SPACING_S * KEYFRAME_RATE_HZ
    faults = {(turn + 1) * spacing: name for turn, name in enumerate(names)}
    trial = Trial(
        _tape(320, 180),
        _settings(settings, mode="predict", rate=100),
        _FAULT_SPACING_S + rounds * _ROUND_S,
        faults,
    )
    outcome = run_trial(trial)
    starts_s = [_FAULT_SPACING_S + number * _ROUND_S for number in range(rounds)]
    table = [_round(trial, outcome, start_s) for start_s in starts_s]
    rows: list[Row] = [{"round": number + 1, **row} for number, row in enumerate(table)]

    # The first round meets each fault for the first time, and so sizes every buffer.
    settled = table[1:] if rounds > 2 else table
    memory_mb = [row["median MB"] for row in settled]
    ages_ms, third = [row["median age ms"] for row in settled], max(len(settled) // 3, 1)
    growth_ms = statistics.median(ages_ms[-third:]) - statistics.median(ages_ms[:third])
    restarts = sum(FAULTS[name].restarts for name in names)
    checks = [
        Check("exit status on Ctrl-C at the end", abs(outcome.exit_status), "at most", 0),
        Check("memory, spread (%)", 100 * (max(memory_mb) / min(memory_mb) - 1), "at most", 5),
        Check("median age, last third over first (ms)", growth_ms, "at most", 1),
        Check(
            "frames out of order, restarts aside",
            abs(outcome.arrivals.steps_back - restarts),
            "at most",
            0,
        ),
        Check(
            "frames arrived after the worst fault (%)",
            min(row["least recovered %"] for row in table),
            "at least",
            80,
        ),
    ]
    notes = [
        f"A round is {_ROUND_S} s, with a fault every {_FAULT_SPACING_S} s: {', '.join(FAULTS)}.",
        f"Recovered: the frames that arrive in the last {_CALM_S:g} s before the next fault.",
        "Memory and age are compared from the second round on, where there are three or more.",
    ]
    title = f"Soak: {settings.model}, predict at 100 Hz, 640x360, {trial.seconds / 60:.1f} minutes"
    return [Section(title, rows, checks, notes)]


def _round(trial: Trial, outcome: Outcome, start_s: float) -> dict[str, float]:
    frames = outcome.arrivals.between(start_s, start_s + _ROUND_S)
    ends_s = start_s + _FAULT_SPACING_S * np.arange(1, len(FAULTS) + 1)
    calm = min(len(frames.between(end_s - _CALM_S, end_s)) for end_s in ends_s)
    times_s, memory_mb = outcome.memory_mb.T
    during = (times_s >= start_s) & (times_s < start_s + _ROUND_S)
    return {
        "arrived %": 100 * len(frames) / (_ROUND_S * trial.rate_hz),
        "least recovered %": 100 * calm / (_CALM_S * trial.rate_hz),
        "median age ms": frames.age_ms(50),
        "99% age ms": frames.age_ms(99),
        "median MB": float(np.median(memory_mb[during])),
    }
