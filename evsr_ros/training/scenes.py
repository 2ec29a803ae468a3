"""Generated training scenes: photographs moved with acceleration under textured occluders.

Places are complex numbers, in input pixels from the centre of the view.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evsr_ros.errors import InputError
from evsr_ros.models.brightness import luma
from evsr_ros.models.upscaler import resize
from evsr_ros.recordings.sequences import IMAGE_SUFFIXES, read_picture, walk
from evsr_ros.training.shots import STEPS, Dice, Shots, recolouring

_TILE = 448
_MAX_SIDE = 1344
"""Larger photographs are shrunk, which makes them as sharp as the true frames should be."""
_MAX_TILES = 2000
_OCCLUDERS = 4


class Layer:
    """A textured plane for each sample, which moves, turns and zooms."""

    def __init__(
        self, texture: Tensor, crop: int, backdrop: bool, still: Tensor, dice: Dice
    ) -> None:
        shape = len(texture), 1, 1, 1
        self.texture, self.backdrop = texture, backdrop
        moves = dice.chance(0.6 if backdrop else 0.95, *shape) & ~still
        speed = dice.log_uniform(*((0.2, 24) if backdrop else (0.8, 40)), *shape) * moves
        erratic = dice.uniform(0, 1, *shape) ** 2 * dice.chance(0.7, *shape)
        self._velocity = speed * dice.direction(*shape)
        self._acceleration = speed * erratic * 1.5 * dice.direction(*shape)
        self._wobble = speed * erratic * 0.15 * dice.direction(*shape)
        self._wobble_rate = dice.uniform(2, 9, *shape)
        twist = torch.complex(dice.normal(*shape) * 0.5, dice.normal(*shape))
        self._twist = twist * speed.clamp_max(15) * (0.002 if backdrop else 0.015) * erratic.sqrt()
        place = torch.complex(*dice.uniform(-0.55 * crop, 0.55 * crop, 2, *shape))
        self._place = place * (not backdrop)
        upright = dice.chance(0.6 if backdrop else 0.2, *shape)
        self._facing = torch.where(upright, 1j ** dice.integers(4, *shape), dice.direction(*shape))
        self._texels = dice.log_uniform(2.6, 5.2, *shape) * (2 / _TILE)
        self._corner = torch.complex(*dice.uniform(-0.45, 0.45, 2, *shape))

        size = dice.log_uniform(2.5, 0.5 * crop, *shape)
        stretch = dice.log_uniform(1, 5, *shape).sqrt()
        self._radii = size * stretch, size / stretch
        self._boxy = dice.chance(0.35, *shape)
        self._lumps = dice.uniform(0, 0.3, *shape) * dice.chance(0.6, *shape)
        self._lump_rates = dice.uniform(1, 4, 2, *shape)
        soft = dice.chance(0.25, *shape)
        self._edge = torch.where(soft, dice.uniform(0.5, 3, *shape), 0.35)
        shadow = torch.where(dice.chance(0.08, *shape), dice.uniform(0.2, 0.6, *shape), 1.0)
        self._opacity = shadow * dice.chance(0.65, *shape)

    def pose(self, time: Tensor) -> tuple[Tensor, Tensor]:
        """The origin, and the turn and zoom about it, at (B, N, 1, 1) times."""
        since = time - 0.5
        swing = self._wobble * (self._wobble_rate * since).sin()
        origin = self._place + since * (self._velocity + 0.5 * since * self._acceleration) + swing
        return origin, self._facing * (self._twist * since).exp()

    def locate(self, grid: Tensor, time: Tensor) -> Tensor:
        """The point of the plane under each place of the view."""
        origin, turn = self.pose(time)
        return (grid - origin) * turn.reciprocal()

    def coverage(self, local: Tensor) -> Tensor:
        u, v = local.real / self._radii[0], local.imag / self._radii[1]
        reach = torch.where(self._boxy, torch.maximum(u.abs(), v.abs()), torch.hypot(u, v))
        lumps = (u * self._lump_rates[0] + 1).sin_() * (v * self._lump_rates[1]).cos_()
        inside = (1 - reach).addcmul_(lumps, self._lumps) * (self._radii[1] / self._edge)
        return inside.add_(0.5).clamp_(0, 1).mul_(self._opacity)

    def paint(self, local: Tensor, where: Tensor, colour: bool) -> Tensor:
        """(C, N): the texture, mirrored at its edges, at the flat indices `where` of `local`."""
        sample = where // local[0].numel()
        place = local.take(where) * self._texels.take(sample) + self._corner.take(sample)
        place = torch.view_as_real(place).add_(1).remainder_(4).sub_(2).abs_().neg_().add_(1)
        # The samples' textures lie one above the other, so that one call reads them all.
        place *= 1 - 4 / _TILE
        place[:, 1].add_(2 * sample + 1).div_(len(local)).sub_(1)
        texture = self.texture if colour else luma(self.texture)
        atlas = texture.transpose(0, 1).flatten(1, 2)[None]
        # The film is shrunk afterwards, so it does not need the sharper filter.
        mode = "bicubic" if colour else "bilinear"
        painted = functional.grid_sample(atlas, place[None, None], mode, "border", False)
        return painted[0, :, 0].clamp_(0, 1)


class Scenes:
    """Makes shots, with their true motion, from the photographs at `paths`."""

    def __init__(self, paths: list[Path], device: torch.device) -> None:
        files = [file for path in paths for file in _photographs(path)]
        most = max(_MAX_TILES // len(files), 1)
        tiles = [tile for file in files[:_MAX_TILES] for tile in _tiles(read_picture(file))[:most]]
        self._tiles = torch.from_numpy(np.stack(tiles)).to(device).permute(0, 3, 1, 2)

    def shoot(self, count: int, crop: int, side: int, instants: int, dice: Dice) -> Shots:
        """`count` shots of `crop` pixels square, whose large pictures have `side` pixels."""
        still = dice.chance(0.06, count, 1, 1, 1)
        layers = [
            Layer(self._textures(count, number > 0, dice), crop, number == 0, still, dice)
            for number in range(1 + _OCCLUDERS)
        ]
        ticks = torch.arange(-STEPS, STEPS + 1, device=dice.device) / STEPS
        film = _render(layers, _grid(crop, 2 * crop, dice), ticks.expand(count, -1), colour=False)
        film = resize(film[:, 0], (crop, crop)).clamp_(0, 1)
        # Events simulated from video know nothing between its frames: show some such too.
        stepped = dice.chance(0.35, count, 1)
        between = (film[:, :-2:2] * film[:, 2::2]).sqrt()
        film[:, 1::2] = torch.where(stepped[..., None, None], between, film[:, 1::2])
        tick = 1 + dice.integers(STEPS, count, instants)
        times = torch.where(stepped, tick + tick % 2, tick) / STEPS
        keys = ticks[::STEPS].expand(count, -1)
        frames = _render(layers, _grid(crop, side, dice), torch.cat([keys, times], 1), colour=True)
        moments = functional.pad(times, (1, 0), value=0.5)
        motion = _motion(layers, _grid(crop, crop, dice), moments)
        return Shots(film, times, frames.transpose(1, 2), motion)

    def _textures(self, count: int, flatten: bool, dice: Dice) -> Tensor:
        tiles = self._tiles[dice.integers(len(self._tiles), count)] / 255
        tiles = recolouring(count, dice)(tiles[:, None])[:, 0]
        if not flatten:
            return tiles
        # Many things that move are plain, and much brighter or darker than their surroundings.
        shade = dice.uniform(-0.1, 1.1, count, 1, 1, 1) + 0.12 * dice.normal(count, 3, 1, 1)
        kept = dice.uniform(0, 2, count, 1, 1, 1)
        plain = (tiles - tiles.mean((2, 3), keepdim=True)) * kept + shade
        return torch.where(dice.chance(0.5, count, 1, 1, 1), plain.clamp_(0, 1), tiles)


def _grid(crop: int, side: int, dice: Dice) -> Tensor:
    axis = ((torch.arange(side, device=dice.device) + 0.5) / side - 0.5) * crop
    return axis + 1j * axis[:, None]


def _render(layers: list[Layer], grid: Tensor, times: Tensor, colour: bool) -> Tensor:
    """(B, C, N, h, w) at (B, N) times."""
    times = times[..., None, None]
    local = layers[0].locate(grid, times)
    view = layers[0].paint(local, torch.arange(local.numel(), device=grid.device), colour)
    for layer in layers[1:]:
        local = layer.locate(grid, times)
        coverage = layer.coverage(local).flatten()
        where = coverage.nonzero()[:, 0]
        view[:, where] = view[:, where].lerp_(layer.paint(local, where, colour), coverage[where])
    return view.unflatten(1, local.shape).transpose(0, 1)


def _motion(layers: list[Layer], grid: Tensor, times: Tensor) -> Tensor:
    times, moment = times[..., None, None], 0.01
    motion = torch.zeros((), device=grid.device)
    for layer in layers:
        local = layer.locate(grid, times)
        poses = map(layer.pose, (times * 0, times * 0 + 1, times - moment, times + moment))
        start, end, before, after = (origin + local * turn for origin, turn in poses)
        moves = torch.stack([start - grid, end - grid, (after - before) / (2 * moment)], 2)
        own = torch.view_as_real(moves).movedim(-1, 3).flatten(2, 3)
        hides = layer.backdrop | (layer.coverage(local) > 0.6)
        motion = torch.where(hides[:, :, None], own, motion)
    return motion


def _photographs(path: Path) -> Iterator[Path]:
    inside = (file for folder in walk(path) for file in sorted(folder.iterdir()))
    found = [path] if path.is_file() else [f for f in inside if f.suffix.lower() in IMAGE_SUFFIXES]
    if not found:
        raise InputError(f"there are no photographs at {path}")
    yield from found


def _tiles(picture: np.ndarray) -> list[np.ndarray]:
    height, width = picture.shape[:2]
    zoom = max(min(_MAX_SIDE / max(height, width), 1), _TILE / min(height, width))
    size = max(round(width * zoom), _TILE), max(round(height * zoom), _TILE)
    picture = np.broadcast_to(picture, (height, width, 3)).copy()
    picture = cv2.resize(
        picture, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    )
    lefts, tops = (np.linspace(0, n - _TILE, -(-n // _TILE)).astype(int) for n in size)
    return [picture[top : top + _TILE, left : left + _TILE] for top in tops for left in lefts]
