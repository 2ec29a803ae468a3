"""What a suite returns: tables of measurements, and the targets that they are held against."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from rich.console import Group
from rich.table import Table
from rich.text import Text

Row = dict[str, str | float | None]
"""By the column's heading, which carries the unit. None was not measured."""

_RELATIONS = {"at most": operator.le, "at least": operator.ge, "above": operator.gt}


@dataclass(frozen=True)
class Check:
    """One figure and its target."""

    name: str
    value: float
    relation: Literal["at most", "at least", "above"]
    target: float

    @property
    def is_met(self) -> bool:
        return bool(_RELATIONS[self.relation](self.value, self.target))


@dataclass(frozen=True)
class Section:
    """One table. Its title says what was run, and on what."""

    title: str
    rows: Sequence[Row]
    checks: Sequence[Check] = ()
    notes: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        checks = [{**asdict(check), "met": check.is_met} for check in self.checks]
        return {**asdict(self), "checks": checks}

    def __rich__(self) -> Group:
        table = Table(box=None, pad_edge=False)
        headings = list(dict.fromkeys(heading for row in self.rows for heading in row))
        for heading in headings:
            is_text = any(isinstance(row.get(heading), str) for row in self.rows)
            table.add_column(Text(heading), justify="left" if is_text else "right", overflow="fold")
        for row in self.rows:
            table.add_row(*(Text(_cell(row.get(heading))) for heading in headings))
        verdicts = (
            Text.assemble(
                ("met     ", "green") if check.is_met else ("MISSED  ", "red"),
                f"{check.name}: {_cell(check.value)} ({check.relation} {check.target:g})",
            )
            for check in self.checks
        )
        return Group(Text(self.title, "bold"), table, *verdicts, *map(Text, self.notes), "")


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.{3 if abs(value) < 1 else 2 if abs(value) < 100 else 0}f}"
    return "-" if value is None else str(value)
