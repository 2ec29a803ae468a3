"""The training loop: resumable, in mixed precision, alone or under `torchrun`."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed

from evsr_ros import __version__
from evsr_ros.errors import ModelError, OutputError, SettingsError
from evsr_ros.heap import reuse_large_allocations
from evsr_ros.models import checkpoint
from evsr_ros.models.brightness import luma
from evsr_ros.models.devices import Replayed, choose_device, has_bfloat16
from evsr_ros.models.network import Clips, Examples
from evsr_ros.training.data import Data, Sources
from evsr_ros.training.optimizer import Optimizer
from evsr_ros.training.recipe import Recipe, Stage
from evsr_ros.training.shots import Dice

STATE, MODEL, LOG = "state.safetensors", "model.safetensors", "log.jsonl"
_VALIDATION_CLIPS = {"cuda": 256, "cpu": 16}
_MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class Report:
    step: int
    loss: float
    """The mean since the report before."""
    validation_db: float
    """Luma PSNR on clips that no step draws."""
    seconds: float


class Trainer:
    """One run in `folder`. Starting it again goes on from its last saved step."""

    def __init__(
        self,
        recipe: Recipe,
        sources: Sources,
        folder: Path,
        *,
        validation: Sources | None = None,
        start_from: Path | None = None,
        inherit: Path | None = None,
        device: str = "auto",
    ) -> None:
        self._recipe, self._folder = recipe, folder
        self._device = _join_processes(choose_device(device))
        together = distributed.is_initialized()
        self._rank = distributed.get_rank() if together else 0
        self._processes = distributed.get_world_size() if together else 1
        if any(stage.batch % self._processes for stage in recipe.stages):
            raise SettingsError(f"{self._processes} processes cannot share a batch evenly")
        reuse_large_allocations(512 << 20)
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True
        self.network = checkpoint.build(recipe.architecture, recipe.options)
        self.step, self._saved = self._restore(start_from, inherit)
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._data = Data(sources, recipe, self._device)
        self._held_out = Data(validation, recipe, self._device) if validation else self._data
        self._validation: dict[Stage, list[Clips]] = {}
        self._lengths = [stage.length(self._data.clips_per_epoch) for stage in recipe.stages]
        self.steps = sum(self._lengths)
        folder.mkdir(parents=True, exist_ok=True)

    @property
    def leads(self) -> bool:
        """Whether this is the process that saves and reports."""
        return self._rank == 0

    def run(self, save_every_s: float = 120) -> Iterator[Report | None]:
        """Yields after each step: a report if it saved then."""
        started = saved_at = time.monotonic()
        losses: list[Tensor] = []
        for number, (stage, length) in enumerate(
            zip(self._recipe.stages, self._lengths, strict=True)
        ):
            first = sum(self._lengths[:number])
            if self.step >= first + length:
                continue
            optimizer, learn = self._begin(stage, resumed=self.step > first)
            for batch in self._batches(number, stage, self.step - first, length):
                optimizer.rate.fill_(stage.rate_at(self.step - first, length))
                losses.append(learn(batch).clone())
                self.step += 1
                due = self.step == first + length or time.monotonic() - saved_at >= save_every_s
                if not due:
                    yield None
                    continue
                mean, losses = torch.stack(losses).mean().item(), []
                if not math.isfinite(mean):
                    raise ModelError(f"training diverged by step {self.step}: lower learning_rate")
                yield self._save(stage, optimizer, mean, started) if self.leads else None
                saved_at = time.monotonic()
        if distributed.is_initialized():
            distributed.barrier()
            distributed.destroy_process_group()

    def _restore(
        self, start_from: Path | None, inherit: Path | None
    ) -> tuple[int, dict[str, Tensor]]:
        state = self._folder / STATE
        if state.exists():
            tensors, notes = checkpoint.read(state)
            if Recipe.model_validate_json(notes["recipe"]) != self._recipe:
                raise OutputError(f"{self._folder} holds a run of another recipe")
            checkpoint.restore(self.network, tensors, state)
            return int(notes["step"]), tensors
        if (self._folder / MODEL).exists():
            raise OutputError(f"{self._folder / MODEL} exists, with no {STATE} to resume from")
        if start_from:
            checkpoint.restore(self.network, checkpoint.read(start_from)[0], start_from)
        elif inherit:
            checkpoint.inherit(self.network, inherit)
        return 0, {}

    def _begin(self, stage: Stage, resumed: bool) -> tuple[Optimizer, Callable[[Examples], Tensor]]:
        weights = self.network.trained(stage.objective)
        self.network.requires_grad_(False)
        for weight in weights:
            weight.requires_grad_(True)
        optimizer = Optimizer(weights, stage)
        if resumed:
            for name, tensor in optimizer.state.items():
                tensor.copy_(self._saved[checkpoint.TRAINING_PREFIX + name])
        mixed = has_bfloat16(self._device)

        def learn(batch: Examples) -> Tensor:
            self.network.zero_grad()
            with torch.autocast(self._device.type, torch.bfloat16, mixed, cache_enabled=False):
                loss = self.network.loss(batch, stage.objective)
            loss.backward()
            if self._processes > 1:
                _average([weight.grad for weight in weights if weight.grad is not None])
            torch.nn.utils.clip_grad_norm_(weights, _MAX_GRADIENT_NORM)
            optimizer.step()
            return loss.detach()

        replay = stage.cuda_graph and self._device.type == "cuda" and self._processes == 1
        return optimizer, Replayed(learn, rehearsals=2) if replay else learn

    def _batches(self, number: int, stage: Stage, start: int, stop: int) -> Iterator[Examples]:
        """A step's batch depends on the seed alone, so a resumed run draws what it would have."""
        share, span = stage.batch // self._processes, stage.pool * stage.reuse
        for pool in range(start // span, math.ceil(stop / span)):
            dice = self._dice(1, self._rank, number, pool)
            # A short run makes no more examples than it has steps for.
            size = min(stage.pool, math.ceil((stop - pool * span) / stage.reuse))
            with torch.no_grad():
                parts = [*map(self.network.examples, self._data.clips(share * size, stage, dice))]
            rows = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
            order = dice.uniform(0, 1, stage.reuse, share * size).argsort(1).view(-1, share)
            for chosen in order[max(start - pool * span, 0) : stop - pool * span]:
                yield {name: column[chosen] for name, column in rows.items()}

    def _dice(self, *key: int) -> Dice:
        seed = np.random.SeedSequence([self._recipe.seed, *key]).generate_state(1)[0]
        return Dice(int(seed), self._device)

    @torch.no_grad()
    def _validate(self, stage: Stage) -> float:
        if stage not in self._validation:
            count = _VALIDATION_CLIPS[self._device.type]
            self._validation = {stage: [*self._held_out.clips(count, stage, self._dice(0))]}
        scores = []
        self.network.eval()
        for clips in self._validation[stage]:
            truth = clips.targets[:, 0]
            prepared = self.network.prepare(clips.pair, (truth.shape[-2], truth.shape[-1]))
            image = self.network.instant(prepared, clips.times[:, 0]).image.clamp(0, 1)
            scores.append(-10 * (luma(image - truth).square().mean((1, 2, 3)) + 1e-6).log10())
        self.network.train()
        return torch.cat(scores).mean().item()

    def _save(self, stage: Stage, optimizer: Optimizer, loss: float, started: float) -> Report:
        notes = {"recipe": self._recipe.model_dump_json(), "step": str(self.step)}
        notes["evsr_ros"] = __version__
        checkpoint.write(self._folder / STATE, self.network, notes, optimizer.state)
        checkpoint.write(self._folder / MODEL, self.network, notes)
        report = Report(self.step, loss, self._validate(stage), time.monotonic() - started)
        with (self._folder / LOG).open("a") as log:
            print(json.dumps(asdict(report)), file=log)
        return report


def _join_processes(device: torch.device) -> torch.device:
    """Under `torchrun`, meet the other processes and take this one's GPU."""
    if not distributed.is_torchelastic_launched():
        return device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def _average(gradients: list[Tensor]) -> None:
    joined = torch.cat([gradient.flatten() for gradient in gradients])
    distributed.all_reduce(joined)
    means = (joined / distributed.get_world_size()).split([g.numel() for g in gradients])
    for gradient, mean in zip(gradients, means, strict=True):
        gradient.copy_(mean.view(gradient.shape))
