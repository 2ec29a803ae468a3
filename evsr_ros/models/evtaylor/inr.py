"""The local implicit neural representation behind S-INR, ST-INR and the decoder."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt

import torch
from torch import Tensor, nn
from torch.nn import functional

TILE_PIXELS = {"cpu": 1 << 13, "cuda": 1 << 18}
"""Output pixels worked on at a time: few enough for a CPU's cache, enough to fill a GPU."""
_SIREN_FREQUENCY = 30


def nearest_cells(cells: int, pixels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Along one axis, each output pixel's input cell, and its offset from the centre, -1 to 1."""
    doubled_centre = (2 * torch.arange(pixels, device=device) + 1) * cells
    return doubled_centre // (2 * pixels), doubled_centre % (2 * pixels) / pixels - 1


class LocalInr(nn.Module):
    """A SIREN that each output pixel queries with its nearest cell's features.

    The query may also hold the pixel's offset in that cell, and features of the pixel's own. The
    first layer is linear in each, so the cells' part is computed once a cell, not once a pixel.
    """

    def __init__(
        self,
        cell_channels: int,
        widths: Sequence[int],
        outputs: int,
        frequency: float,
        *,
        offsets: bool = True,
        pixel_channels: int = 0,
        start_at_zero: bool = False,
    ) -> None:
        super().__init__()
        self.frequency = frequency
        self.parts = (cell_channels, 2 * offsets, pixel_channels)
        self.first = nn.Linear(sum(self.parts), widths[0])
        self.hidden = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))
        self.last = nn.Linear(widths[-1], outputs)
        # SIREN's initialisation. Any frequency starts as the same function, and only sets how
        # far a step of the optimiser moves it.
        _uniform(self.first, _SIREN_FREQUENCY / sum(self.parts) / frequency)
        for layer, inputs in zip(self.hidden, widths, strict=False):
            _uniform(layer, sqrt(6 / inputs) / frequency)
        _uniform(self.last, 0 if start_at_zero else sqrt(6 / widths[-1]) / _SIREN_FREQUENCY)

    def forward(
        self, features: Sequence[Tensor], size: tuple[int, int], pixels: Sequence[Tensor] = ()
    ) -> Tensor:
        """(B, *, H, W) `features` and (B, *size, *) `pixels` to (B, *size, outputs), in tiles."""
        (weight, bias), *hidden = (
            (layer.weight * self.frequency, layer.bias * self.frequency)
            for layer in (self.first, *self.hidden)
        )
        of_cell, of_offset, of_pixel = weight.split(self.parts, dim=1)
        cells = torch.cat([part.permute(0, 2, 3, 1) for part in features], dim=-1)
        cells = functional.linear(cells, of_cell, bias)
        rows, row_offsets = nearest_cells(cells.shape[1], size[0], cells.device)
        columns, column_offsets = nearest_cells(cells.shape[2], size[1], cells.device)

        def tile(band: slice) -> Tensor:
            x = cells.index_select(1, rows[band])
            if self.parts[1]:
                x += (row_offsets[band, None, None] * of_offset[:, 1]).to(x.dtype)
            x = x.index_select(2, columns)
            if self.parts[1]:
                x += (column_offsets[:, None] * of_offset[:, 0]).to(x.dtype)
            if pixels:
                x += functional.linear(torch.cat([part[:, band] for part in pixels], -1), of_pixel)
            for layer in hidden:
                x = functional.linear(x.sin(), *layer)
            return self.last(x.sin())

        if torch.is_grad_enabled():  # every tile would be kept for the gradient anyway
            return tile(slice(None))
        tile_pixels = TILE_PIXELS.get(cells.device.type, TILE_PIXELS["cuda"])
        step = max(1, tile_pixels // (len(cells) * size[1]))
        result = cells.new_empty(len(cells), *size, self.last.out_features)
        for top in range(0, size[0], step):
            result[:, top : top + step] = tile(slice(top, top + step))
        return result


def _uniform(layer: nn.Module, bound: float) -> None:
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -bound, bound)
