"""How a test is set: which frames are kept, how far they are shrunk and what is measured."""

from __future__ import annotations

from dataclasses import dataclass, replace

from evsr_ros.errors import SettingsError
from evsr_ros.evaluation.metrics import Channels
from evsr_ros.models.interface import Mode

PAPER_PROTOCOLS = ("evtaylor", "evtaylor-unseen", "proxywarp")

# Table I of the proxy-and-warping paper. Its other data sets are all run at x2 and x4.
_PROXYWARP_FACTORS = {"triplets": (2,), "timelens": (6, 8)}


@dataclass(frozen=True)
class Protocol:
    """Recorded with every result: scores under different protocols cannot be compared."""

    name: str
    """`hold-back`, `ground-truth`, or one of `PAPER_PROTOCOLS`."""
    factor: int | None
    """None where the ground truth's own stamps set the instants."""
    scale: float
    mode: Mode
    events: str
    """`recorded`, `simulated` or `withheld`."""
    channels: Channels = "y"
    truth: str | None = None
    """The separate ground truth, if any, and its alignment."""

    def describe(self) -> str:
        """One line for a table's title."""
        factor = f"time x{self.factor}, " if self.factor else ""
        channels = "luma" if self.channels == "y" else "RGB"
        return (
            f"{self.name}: {factor}space x{self.scale:g}, {self.mode}, {self.events} events, "
            f"scored on {channels}"
        )


def expand(protocol: Protocol, paper: str, layout: str) -> list[Protocol]:
    """The runs that a paper makes on a data set of this layout."""
    named = replace(protocol, name=paper, channels="y")
    if paper == "evtaylor":
        return [replace(named, factor=8, scale=4)]
    if paper == "evtaylor-unseen":
        return [replace(named, factor=f, scale=s) for f in (6, 12, 16) for s in (4, 6, 12)]
    if paper == "proxywarp":
        factors = _PROXYWARP_FACTORS.get(layout, (2, 4))
        return [replace(named, factor=factor, scale=1, channels="rgb") for factor in factors]
    raise SettingsError(f"unknown protocol {paper!r}; choose from {', '.join(PAPER_PROTOCOLS)}")
