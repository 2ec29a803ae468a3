"""Training clips from real recordings: some frames are keyframes, and those between the truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evsr_ros.errors import InputError
from evsr_ros.events.types import PixelEvents
from evsr_ros.models.network import Clips, EventBatch, Pair
from evsr_ros.models.upscaler import resize
from evsr_ros.training.camera import make_pair
from evsr_ros.training.shots import Dice

FEWEST_FRAMES = 5
"""Two intervals, each with one frame held back."""
_WIDEST_SPACING = 4
_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Take:
    """An unbroken run of a recording, as a model would have been given it."""

    stamps_ns: list[int]
    images: list[NDArray[np.uint8]]
    """(height, width, 1 or 3)."""
    events: list[PixelEvents]
    """For each frame, those since the frame before."""

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, frames: slice) -> Take:
        return Take(self.stamps_ns[frames], self.images[frames], self.events[frames])


def split(takes: list[Take]) -> tuple[list[Take], list[Take]]:
    """Takes to train on, and to validate on: the last tenth of each that is long enough."""
    cut = [
        (take, len(take) - max(round(len(take) * _VALIDATION_SHARE), FEWEST_FRAMES))
        for take in takes
    ]
    long = [(take, at) for take, at in cut if at >= FEWEST_FRAMES]
    if not long:
        raise InputError(f"fine-tuning needs {2 * FEWEST_FRAMES} frames in a row, with events")
    return [take[:at] for take, at in long], [take[at:] for take, at in long]


class Recorded:
    """Cuts clips from takes. Frames and events are shrunk by the scale to be learned."""

    def __init__(self, takes: list[Take]) -> None:
        self._starts = [(t, n) for t in takes for n in range(len(t) - FEWEST_FRAMES + 1)]
        self._smallest = min(min(take.images[0].shape[:2]) for take in takes)
        self.clip_count = len(self._starts)

    def clips(self, count: int, crop: int, side: int, instants: int, dice: Dice) -> Clips:
        """`count` clips of `crop` pixels square, from windows of `side` pixels."""
        if side > self._smallest:
            raise InputError(
                f"a recording has only {self._smallest} pixels on its shorter side, and this "
                f"crop and scale need {side}"
            )
        cuts = [self._cut(number, crop, side, instants, dice) for number in range(count)]
        pictures, phases, _ = zip(*cuts, strict=True)
        frames, times = (torch.stack(rows).to(dice.device) for rows in (pictures, phases))
        keys = (
            resize(frames[:, :3].flatten(0, 1), (crop, crop)).clamp(0, 1).unflatten(0, (count, 3))
        )

        def pair(first: int) -> Pair:
            columns = zip(*(cut[2][first] for cut in cuts), strict=True)
            events = EventBatch(*(torch.cat(column).to(dice.device) for column in columns))
            return make_pair(keys[:, first], keys[:, first + 1], events)

        unknown = frames.new_full((count, instants, 6, crop, crop), torch.nan)
        return Clips(pair(1), times, frames[:, 3:], frames[:, 1:3], unknown, pair(0), unknown[:, 0])

    def _cut(
        self, sample: int, crop: int, side: int, instants: int, dice: Dice
    ) -> tuple[Tensor, Tensor, list[list[Tensor]]]:
        """Three keyframes and then the true frames; their times; both intervals' events."""
        take, first = self._starts[dice.below(len(self._starts))]
        spacing = 2 + dice.below(min((len(take) - 1 - first) // 2, _WIDEST_SPACING) - 1)
        earlier, later = (take[n : n + spacing + 1] for n in (first, first + spacing))
        height, width, _ = take.images[0].shape
        window = Window(dice.below(height - side + 1), dice.below(width - side + 1), side, crop)
        held = [1 + dice.below(spacing - 1) for _ in range(instants)]
        images = [earlier.images[0], *(later.images[n] for n in (0, spacing, *held))]
        times = _phases(later, np.array(later.stamps_ns)[held])
        events = [window.events(interval, sample) for interval in (earlier, later)]
        return torch.stack([window.picture(image) for image in images]), times, events


@dataclass(frozen=True)
class Window:
    """A square of `side` recorded pixels, whose events are binned into `crop` pixels."""

    top: int
    left: int
    side: int
    crop: int

    def picture(self, image: NDArray[np.uint8]) -> Tensor:
        inside = image[self.top : self.top + self.side, self.left : self.left + self.side]
        return (torch.tensor(inside).permute(2, 0, 1) / 255).expand(3, -1, -1)

    def events(self, interval: Take, sample: int) -> list[Tensor]:
        """The columns of an `EventBatch`."""
        events = PixelEvents.joined(interval.events[1:])
        y, x = np.divmod(events.pixel, interval.images[0].shape[1])
        y, x = (
            (at - edge) * self.crop // self.side for at, edge in ((y, self.top), (x, self.left))
        )
        inside = (np.minimum(y, x) >= 0) & (np.maximum(y, x) < self.crop)
        index = ((sample * self.crop + y) * self.crop + x)[inside].astype(np.int32)
        share = torch.from_numpy(events.weight[inside]) * (self.crop / self.side) ** 2
        return [_phases(interval, events.t_ns[inside]), torch.from_numpy(index), share]


def _phases(interval: Take, t_ns: NDArray[np.int64]) -> Tensor:
    start_ns, end_ns = interval.stamps_ns[0], interval.stamps_ns[-1]
    return torch.from_numpy((t_ns - start_ns) / (end_ns - start_ns)).float()
