"""Adam and Muon, with all state in tensors so that a CUDA graph can hold a step."""

from __future__ import annotations

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from evsr_ros.models.devices import has_bfloat16
from evsr_ros.training.recipe import Stage

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""Keller Jordan's quintic, five rounds of which bring all singular values near one."""


class Optimizer:
    """Muon orthogonalises each weight matrix's update, which small networks learn faster from.

    torch's own takes no convolutions. Biases, and all weights under `adam`, use torch's Adam.
    """

    def __init__(self, weights: list[nn.Parameter], stage: Stage) -> None:
        self._stage, device = stage, weights[0].device
        self._dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
        self.rate = torch.zeros((), device=device)
        self._plain: list[nn.Parameter] = []
        by_shape = defaultdict(list)
        for weight in weights:
            if stage.optimizer == "muon" and weight.ndim > 1:
                by_shape[weight.shape].append(weight)
            else:
                self._plain.append(weight)
        self._groups = list(by_shape.values())
        self._momenta = [
            torch.stack([torch.zeros_like(_channels_last(weight)) for weight in group]).contiguous()
            for group in self._groups
        ]
        self._means, self._squares = ([torch.zeros_like(w) for w in self._plain] for _ in range(2))
        self._counts = [torch.zeros((), device=device) for _ in self._plain]

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors themselves: copy into them to resume."""
        tensors = [*self._momenta, *self._means, *self._squares, *self._counts]
        return {str(number): tensor for number, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self) -> None:
        """Apply each weight's `grad` at the learning rate in `rate`."""
        on_gpu = self.rate.is_cuda
        adam(
            list(self._plain),
            [_gradient(weight) for weight in self._plain],
            self._means,
            self._squares,
            [],
            self._counts,
            foreach=on_gpu,
            capturable=on_gpu,
            amsgrad=False,
            beta1=self._stage.betas[0],
            beta2=self._stage.betas[1],
            lr=self.rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        for group, momentum in zip(self._groups, self._momenta, strict=True):
            gradient = torch.stack([_channels_last(_gradient(weight)) for weight in group])
            ahead = gradient.lerp_(momentum.lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).flatten(2)
            # Scaled to the size of Adam's updates, so that one learning rate serves both.
            size = 0.2 * max(ahead.shape[1:]) ** 0.5
            update = self._orthogonal(ahead).float().reshape(momentum.shape) * (-size * self.rate)
            weights = [_channels_last(weight) for weight in group]
            torch._foreach_mul_(weights, 1 - self._stage.weight_decay * self.rate)
            torch._foreach_add_(weights, update.unbind())

    def _orthogonal(self, matrices: Tensor) -> Tensor:
        if matrices.shape[1] > matrices.shape[2]:
            return self._orthogonal(matrices.mT).mT
        x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(self._dtype)
        a, b, c = _NEWTON_SCHULZ
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x


def _channels_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1)


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad
