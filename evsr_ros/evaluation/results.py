"""Scores, their means, and their forms as JSON, CSV and a table."""

from __future__ import annotations

import csv
import io
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean

from rich.console import Group
from rich.table import Table
from rich.text import Text

from evsr_ros import __version__
from evsr_ros.evaluation.clips import Moment
from evsr_ros.evaluation.protocols import Protocol

GROUPS: dict[str, Callable[[Moment], bool]] = {
    "between": lambda moment: not moment.is_keyframe,
    "keyframes": lambda moment: moment.is_keyframe,
    "center": lambda moment: moment.in_center,
    "average": lambda moment: moment.in_average,
}
_DIGITS = {"psnr": 2, "ssim": 4, "lpips": 4}


@dataclass(frozen=True, slots=True)
class Score:
    """One frame of one method."""

    clip: str
    moment: Moment
    time_s: float
    values: dict[str, float]
    """By the name of the metric."""


@dataclass
class Run:
    """Every method under one protocol. All were scored on the same frames."""

    protocol: Protocol
    metrics: list[str]
    scores: dict[str, list[Score]]
    """By the name of the method; the first is the one under test."""
    problems: list[str] = field(default_factory=list)

    def summary(self, scores: Sequence[Score]) -> dict[str, dict[str, float | None]]:
        """The mean of each metric over each group's frames; None where it has none."""
        summary = {}
        for group, belongs in GROUPS.items():
            values = [score.values for score in scores if belongs(score.moment)]
            means = {m: fmean(v[m] for v in values) if values else None for m in self.metrics}
            summary[group] = {**means, "frames": len(values)}
        return summary

    def by_clip(self, method: str) -> dict[str, list[Score]]:
        clips = defaultdict(list)
        for score in self.scores[method]:
            clips[score.clip].append(score)
        return clips


def to_json(source: str, runs: Sequence[Run]) -> str:
    """The first method's result under the first protocol, and under `results` all of them."""
    results = [
        {
            "model": method,
            "version": __version__,
            "protocol": asdict(run.protocol),
            **run.summary(scores),
            "sequences": {name: run.summary(part) for name, part in run.by_clip(method).items()},
            "problems": run.problems,
        }
        for run in runs
        for method, scores in run.scores.items()
    ]
    return json.dumps({"input": source, **results[0], "results": results}, indent=2)


def to_csv(runs: Sequence[Run]) -> str:
    """One row for each frame of each method."""
    rows = (
        {
            "model": _not_a_formula(method),
            "version": __version__,
            **{
                "protocol" if key == "name" else key: _not_a_formula(value)
                for key, value in vars(run.protocol).items()
            },
            "sequence": _not_a_formula(score.clip),
            "stamp_ns": score.moment.stamp_ns,
            "phase": round(score.moment.phase, 6),
            "is_keyframe": int(score.moment.is_keyframe),
            **{metric: round(value, 6) for metric, value in score.values.items()},
        }
        for run in runs
        for method, scores in run.scores.items()
        for score in scores
    )
    text, first = io.StringIO(), next(rows)
    writer = csv.DictWriter(text, list(first), lineterminator="\n")
    writer.writeheader()
    writer.writerow(first)
    writer.writerows(rows)
    return text.getvalue()


def cells(run: Run, scores: Sequence[Score]) -> list[str]:
    """Each group's means as text, such as `27.31 / 0.8712`."""
    return [
        " / ".join(f"{means[m]:.{_DIGITS[m]}f}" for m in run.metrics) if means["frames"] else "-"
        for means in run.summary(scores).values()
    ]


def caption(run: Run) -> str:
    """What the cells hold, and how many frames stand behind them."""
    summary = run.summary(next(iter(run.scores.values())))
    return (
        f"{' / '.join(metric.upper() for metric in run.metrics)} over "
        f"{summary['between']['frames']} frames between {summary['keyframes']['frames']} keyframes"
    )


def to_table(run: Run) -> Group:
    """A row for each method, under the protocol."""
    table = Table(box=None, pad_edge=False)
    for heading in ("method", *GROUPS):
        table.add_column(heading, overflow="fold")
    for method, scores in run.scores.items():
        table.add_row(Text(method), *cells(run, scores))
    footer = Text(f"{caption(run)}; evsr_ros {__version__}")
    return Group(Text(run.protocol.describe(), "bold"), table, footer)


def _not_a_formula(value: object) -> object:
    """Spreadsheets run a cell that begins with one of these characters."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
