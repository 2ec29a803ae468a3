"""One HTML file that needs no other file and no network."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from statistics import fmean

import jinja2
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from evsr_ros import __version__
from evsr_ros.evaluation import results
from evsr_ros.evaluation.gallery import FULL_ERROR, Gallery, data_uri, error_legend
from evsr_ros.evaluation.results import Run, Score

Curve = tuple[Sequence[float], Sequence[float]]

_MAX_POINTS = 600
_PHASE_BINS = 48
_MAX_SEQUENCE_ROWS = 100
_AXES = {"psnr": "PSNR (dB)", "ssim": "SSIM", "lpips": "LPIPS"}


def render_report(source: str, runs: Sequence[Run], galleries: Sequence[Gallery]) -> str:
    """The page for these runs, each with the pictures that were gathered during it."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evsr_ros.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    sections = [
        {
            "run": run,
            "gallery": gallery,
            "clip": [asdict(frame) for frame in gallery.clip],
            "over_time": _over_time(run),
            "by_phase": _chart(run, _by_phase, "Position in the keyframe interval"),
            "sequences": _hardest_sequences(run),
        }
        for run, gallery in zip(runs, galleries, strict=True)
    ]
    return environment.get_template("report.html.j2").render(
        source=source,
        version=__version__,
        sections=sections,
        results=results,
        colour=_colour,
        full_error=FULL_ERROR,
        error_legend=error_legend(),
    )


def _hardest_sequences(run: Run) -> list[tuple[str, list[Score]]]:
    clips = run.by_clip(next(iter(run.scores))).items()
    hardest = sorted(clips, key=lambda clip: fmean(score.values["psnr"] for score in clip[1]))
    return hardest[:_MAX_SEQUENCE_ROWS]


def _over_time(run: Run) -> str:
    is_one_clip = len(run.by_clip(next(iter(run.scores)))) == 1

    def curve(scores: Sequence[Score], metric: str) -> Curve:
        shown = [score for score in scores if not score.moment.is_keyframe] or scores
        places = [score.time_s for score in shown] if is_one_clip else range(len(shown))
        step = -(-len(shown) // _MAX_POINTS)
        starts = range(0, len(shown), step)
        means = [fmean(score.values[metric] for score in shown[i : i + step]) for i in starts]
        return places[::step], means

    return _chart(run, curve, "Time (s)" if is_one_clip else "Frame, through all sequences")


def _by_phase(scores: Sequence[Score], metric: str) -> Curve:
    bins = defaultdict(list)
    for score in scores:
        # At the input's size a keyframe is an exact copy, and its score would flatten the rest.
        if not score.moment.is_keyframe:
            bins[round(score.moment.phase * _PHASE_BINS)].append(score)
    groups = [bins[index] for index in sorted(bins)]
    return (
        [fmean(score.moment.phase for score in group) for group in groups],
        [fmean(score.values[metric] for score in group) for group in groups],
    )


def _chart(run: Run, curve: Callable[[Sequence[Score], str], Curve], x_label: str) -> str:
    """A panel for each metric. The methods' names are users' text, so the page sets the legend."""
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for axes, metric in zip(figure.subplots(1, len(run.metrics)), run.metrics, strict=True):
        for index, scores in enumerate(run.scores.values()):
            is_tested = index == 0
            axes.plot(
                *curve(scores, metric),
                ".-",
                color=_colour(index),
                markersize=4,
                linewidth=2 if is_tested else 1,
                zorder=3 if is_tested else 2,
            )
        axes.set(xlabel=x_label, ylabel=_AXES[metric])
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return data_uri("svg+xml", svg.getvalue())


def _colour(index: int) -> str:
    return to_hex(colormaps["tab10"](index % 10))
