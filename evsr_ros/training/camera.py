"""Films shots with randomly flawed rigs, so that a model meets no real one as a stranger."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from evsr_ros.models.brightness import DARK, fit_contrast, luma, moments
from evsr_ros.models.interface import Contrast
from evsr_ros.models.network import Clips, EventBatch, Pair
from evsr_ros.models.realtime import pixels
from evsr_ros.models.upscaler import resize
from evsr_ros.training.shots import STEPS, Dice, Shots
from evsr_ros.training.simulator import PixelArray, SensorModel

_INTERVAL_S = 0.04


def capture(shots: Shots, size: int, dice: Dice) -> Clips:
    """What rigs record of `shots`, with the truth at `size` pixels square."""
    batch, crop = len(shots.film), shots.film.shape[-1]
    each = batch, 1, 1, 1, 1
    frames = torch.where(dice.chance(0.25, *each), luma(shots.frames), shots.frames)
    # The frame camera clips and changes its exposure; the event sensor sees neither.
    moments_ = torch.cat([torch.arange(-1, 2, device=dice.device).expand(batch, 3), shots.times], 1)
    drift = 0.1 * dice.normal(*each) * dice.chance(0.08, *each) * moments_[..., None, None, None]
    gain = torch.where(dice.chance(0.2, *each), dice.log_uniform(0.5, 3, *each), 1.0)
    frames = (frames * gain * drift.exp()).clamp_(0, 1)

    keys = _keyframes(frames[:, :3], shots.film * gain[..., 0], crop, dice)
    events = _events(shots.film, dice)
    sample = events.index // (crop * crop)
    # A stream's first keyframe has no interval before it.
    first = dice.chance(0.1, batch)
    past = _select(events, (events.time <= 0) & (events.time > -1) & ~first[sample], shift=1)
    present = _select(events, (events.time > 0) & (events.time <= 1), shift=0)
    before = torch.where(first[:, None, None, None], keys[:, 1], keys[:, 0])
    truth = resize(frames[:, 1:].flatten(0, 1), (size, size)).unflatten(0, (batch, -1))
    return Clips(
        pair=make_pair(keys[:, 1], keys[:, 2], present),
        times=shots.times,
        targets=truth[:, 2:],
        keyframes=truth[:, :2],
        motion=shots.motion[:, 1:],
        earlier=make_pair(before, keys[:, 1], past),
        midway=shots.motion[:, 0],
    )


def make_pair(image0: Tensor, image1: Tensor, events: EventBatch) -> Pair:
    """A pair whose thresholds are fitted to itself, as a stream's would be."""
    batch, _, height, width = image0.shape
    counts = image0.new_zeros(2, batch * height * width)
    pixels.count(counts, events.index, events.weight)
    counts = counts.view(2, batch, height, width).transpose(0, 1)
    contrast = fit_contrast(moments(luma(image0), luma(image1), counts), Contrast())
    return Pair(image0, image1, events, contrast)


def _select(events: EventBatch, chosen: Tensor, shift: int) -> EventBatch:
    rows = chosen.nonzero()[:, 0]
    return EventBatch(events.time[rows] + shift, events.index[rows], events.weight[rows])


def _keyframes(frames: Tensor, film: Tensor, crop: int, dice: Dice) -> Tensor:
    """(B, 3, 3, crop, crop): shrunk, sometimes blurred by their exposure, noisy and in 8 bits."""
    batch = len(frames)
    each = batch, 1, 1, 1, 1
    keys = resize(frames.flatten(0, 1), (crop, crop)).unflatten(0, (batch, 3))
    film = film.clamp_max(1)
    exposed = functional.avg_pool3d(
        film[:, None], (3, 1, 1), (STEPS, 1, 1), (1, 0, 0), False, False
    )
    smear = (exposed[:, 0] - film[:, ::STEPS])[:, :, None]
    keys = keys + smear * dice.chance(0.06, *each)
    grain = dice.log_uniform(0.4, 4, *each) / 255 * dice.chance(0.4, *each)
    keys = keys + grain * dice.normal(batch, 3, 1, crop, crop)
    return (keys * 255).round_().clamp_(0, 255) / 255


def _random_sensor(batch: int, dice: Dice) -> SensorModel:
    """Half are mild, as a well-lit and well-tuned sensor is; the rest are slow and noisy."""
    each = batch, 1, 1
    harsh = dice.chance(0.5, *each)

    def either(mild: tuple[float, float], rough: tuple[float, float]) -> Tensor:
        return torch.where(harsh, dice.log_uniform(*rough, *each), dice.log_uniform(*mild, *each))

    threshold = either((0.12, 0.35), (0.1, 0.7))
    bias = (either((0.02, 0.1), (0.05, 0.25)) * dice.normal(*each)).exp()
    return SensorModel(
        on=threshold * bias,
        off=threshold / bias,
        mismatch=either((0.04, 0.18), (0.08, 0.3)),
        refractory_s=either((1e-6, 3e-4), (2e-5, 2e-3)),
        lag_s=either((5e-6, 3e-4), (5e-5, 2.5e-3)),
        leak_hz=either((0.01, 0.5), (0.01, 1.5)),
        shot_hz=either((0.03, 3), (0.01, 8)),
        hot_share=1e-3 * dice.chance(0.15, *each),
        dark=either((DARK / 3, DARK * 3), (0.003, 0.12)),
    )


def _events(film: Tensor, dice: Dice) -> EventBatch:
    """From time -1 to 1, from sensors that may be misplaced, mistimed or silent for a while."""
    batch, _, crop, _ = film.shape
    slip = 0.35 * dice.normal(batch, 2, 1, 1) * dice.chance(0.15, batch, 1, 1, 1)
    film = pixels.sample(film, slip.expand(-1, -1, crop, crop))
    # A sensor sees linear light, whatever curve the frames were stored with.
    curve = torch.where(dice.chance(0.15, batch), dice.uniform(0.8, 1.6, batch), 1.0)
    film = film.clamp_min(0) ** curve[:, None, None, None]
    array = PixelArray(_random_sensor(batch, dice), film[:, 0], dice.generator)
    steps = []
    for step in range(2 * STEPS):
        seconds, index, sign = array.step(film[:, step + 1], _INTERVAL_S / STEPS)
        steps.append((seconds / _INTERVAL_S + (step / STEPS - 1), index, sign))
    time, index, sign = (torch.cat(column) for column in zip(*steps, strict=True))

    sample = index // (crop * crop)
    late = 0.025 * dice.normal(batch) * dice.chance(0.2, batch)
    silence_from = dice.uniform(-1, 1, batch)
    silence = dice.uniform(0, 0.6, batch) * dice.chance(0.03, batch) + 9 * dice.chance(0.06, batch)
    heard = (time - silence_from[sample]).abs() >= silence[sample] / 2
    return _select(EventBatch(time + late[sample], index.int(), sign), heard, shift=0)
