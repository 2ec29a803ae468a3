"""What the scorer node makes of the frames that reach it: quality, rate and age. No ROS."""

from __future__ import annotations

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evsr_ros import __version__
from evsr_ros.errors import InputError
from evsr_ros.evaluation.baselines import grey
from evsr_ros.evaluation.metrics import psnr, ssim

BACKLOG = 64
"""Pairs that may wait for their scores. Scoring a frame can take longer than making it."""


class RestartError(InputError):
    """The stream began again, as a looping bag does. What came before can still be reported."""


class Scoreboard:
    """Times are seconds on any steady clock. Scoring has a thread, so that it delays no receipt."""

    def __init__(self, backlog: int = BACKLOG) -> None:
        self._keyframes: dict[int, float] = {}
        self._outputs: list[tuple[int, float]] = []
        self._truths = self._pairs = 0
        self._scores: list[tuple[int, Future[dict[str, float]]]] = []
        self._room = threading.Semaphore(backlog)
        self._worker = ThreadPoolExecutor(1)

    def add_keyframe(self, stamp_ns: int, received_s: float) -> None:
        if self._keyframes and stamp_ns < next(reversed(self._keyframes)):
            raise RestartError("the camera's stamps went back, so scoring ends here")
        self._keyframes.setdefault(stamp_ns, received_s)

    def add_output(self, stamp_ns: int, received_s: float) -> None:
        self._outputs.append((stamp_ns, received_s))

    def add_truth(self) -> None:
        self._truths += 1

    def add_pair(self, stamp_ns: int, picture: NDArray[np.uint8], truth: NDArray[np.uint8]) -> None:
        """An output and the true picture stamped `stamp_ns`. Not scored if the backlog is full."""
        if picture.shape[:2] != truth.shape[:2]:
            ours, true = (f"{each.shape[1]}x{each.shape[0]}" for each in (picture, truth))
            raise InputError(f"the output is {ours} and the truth {true}: change the node's scale")
        self._pairs += 1
        if self._room.acquire(blocking=False):
            future = self._worker.submit(_score, np.atleast_3d(picture), np.atleast_3d(truth))
            future.add_done_callback(lambda _: self._room.release())
            self._scores.append((stamp_ns, future))

    def finish(self) -> dict[str, Any]:
        """Wait for the backlog, and give the result in the form that JSON takes."""
        self._worker.shutdown()
        if not self._scores:
            raise InputError(
                f"no output was paired with a true frame: {len(self._keyframes)} keyframes, "
                f"{len(self._outputs)} outputs and {self._truths} true frames arrived"
            )
        scores = [(stamp_ns in self._keyframes, done.result()) for stamp_ns, done in self._scores]
        span_s = self._outputs[-1][1] - self._outputs[0][1]
        return {
            "version": __version__,
            "true_frames": self._truths,
            "paired_frames": self._pairs,
            "delivered_frames": len(self._outputs),
            "rate_hz": (len(self._outputs) - 1) / span_s if span_s else None,
            "age_ms": self._ages_ms(),
            "between": _means([values for is_keyframe, values in scores if not is_keyframe]),
            "keyframes": _means([values for is_keyframe, values in scores if is_keyframe]),
        }

    def _ages_ms(self) -> dict[str, float] | None:
        """A bag's stamps say nothing of this clock, so the keyframes' arrivals tie the two."""
        keyframes_ns = list(self._keyframes)
        outputs = [o for o in self._outputs if keyframes_ns and o[0] <= keyframes_ns[-1]]
        outputs = [o for o in outputs if o[0] >= keyframes_ns[0]]
        if not outputs:
            return None
        stamps_ns, received_s = zip(*outputs, strict=True)
        shown_s = np.interp(stamps_ns, keyframes_ns, list(self._keyframes.values()))
        median, p99 = np.percentile(1e3 * (np.array(received_s) - shown_s), (50, 99))
        return {"median": float(median), "p99": float(p99)}


def describe(result: dict[str, Any]) -> list[str]:
    """A result of `Scoreboard.finish` as lines of text."""
    rate = f" at {result['rate_hz']:.1f} Hz" if result["rate_hz"] else ""
    lines = [
        f"delivered: {result['delivered_frames']} frames{rate}; "
        f"{result['paired_frames']} of the {result['true_frames']} true frames have one"
    ]
    if age := result["age_ms"]:
        lines.append(f"age: median {age['median']:.1f} ms, 99th percentile {age['p99']:.1f} ms")
    for group in ("between", "keyframes"):
        if (means := result[group])["frames"]:
            quality = f"PSNR {means['psnr']:.2f} dB, SSIM {means['ssim']:.4f}"
            lines.append(f"{group}: {quality} over {means['frames']} frames")
    return lines


def _score(picture: NDArray[np.uint8], truth: NDArray[np.uint8]) -> dict[str, float]:
    if picture.shape != truth.shape:
        picture, truth = grey(picture), grey(truth)
    return {"psnr": psnr(picture, truth), "ssim": ssim(picture, truth)}


def _means(scores: list[dict[str, float]]) -> dict[str, float | None]:
    means = {name: fmean(s[name] for s in scores) if scores else None for name in ("psnr", "ssim")}
    return {**means, "frames": len(scores)}
