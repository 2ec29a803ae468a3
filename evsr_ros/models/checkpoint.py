"""Checkpoints: safetensors files whose metadata names the architecture and its options."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from operator import gt
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from evsr_ros.errors import ModelError, OutputError
from evsr_ros.models.network import Network

FORMAT_VERSION = "1"
ARCHITECTURES = {
    "realtime": "RealtimeNet",
    "evtaylor": "EvTaylorNet",
    "proxywarp": "ProxyWarpNet",
}
TRAINING_PREFIX = "training/"
"""Marks the tensors that only a resumed run needs."""


def build(architecture: str, options: Mapping[str, Any] | str) -> Network:
    """An untrained network. `options` is a mapping or its JSON."""
    if architecture not in ARCHITECTURES:
        raise ModelError(f"unknown architecture {architecture!r}: use {', '.join(ARCHITECTURES)}")
    module = importlib.import_module(f"evsr_ros.models.{architecture}.network")
    network_type = getattr(module, ARCHITECTURES[architecture])
    schema = network_type.options_type
    parse = schema.model_validate_json if isinstance(options, str) else schema.model_validate
    try:
        return network_type(parse(options))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise ModelError(f"{architecture} option {place}: {first['msg']}") from error


def write(
    path: Path,
    network: Network,
    notes: Mapping[str, str],
    training: Mapping[str, Tensor] | None = None,
) -> None:
    """Replace `path` in one step. With no `training` state, weights are halved to 16 bits."""
    tensors = dict(network.state_dict())
    if training is None:
        tensors = {name: t.half() if t.is_floating_point() else t for name, t in tensors.items()}
    else:
        tensors |= {TRAINING_PREFIX + name: tensor for name, tensor in training.items()}
    names = {class_name: name for name, class_name in ARCHITECTURES.items()}
    metadata = {
        **notes,
        "format_version": FORMAT_VERSION,
        "architecture": names[type(network).__name__],
        "options": network.options.model_dump_json(),
    }
    data = save({name: t.cpu().contiguous() for name, t in tensors.items()}, metadata)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OutputError(f"cannot write {path}: {error.strerror}") from error


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A checkpoint's tensors and metadata."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path} is not a readable safetensors checkpoint: {error}") from error
    if not {"format_version", "architecture", "options"} <= metadata.keys():
        raise ModelError(f"{path} was not written by evsr train: it names no architecture")
    if metadata["format_version"] != FORMAT_VERSION:
        raise ModelError(
            f"{path} has checkpoint format {metadata['format_version']}, and this release reads "
            f"format {FORMAT_VERSION}: upgrade evsr_ros"
        )
    return tensors, metadata


def restore(network: Network, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load weights, or say which one does not fit."""
    weights = {name: t for name, t in tensors.items() if not name.startswith(TRAINING_PREFIX)}
    wanted = network.state_dict()
    for name in sorted(weights.keys() | wanted.keys()):
        found, needed = (tuple(s[name].shape) if name in s else "none" for s in (weights, wanted))
        if found != needed:
            raise ModelError(f"{path} does not fit: for {name} it has {found}, not {needed}")
        if not weights[name].isfinite().all():
            raise ModelError(f"{path} is damaged: {name} is not finite")
    network.load_state_dict(weights)


@torch.no_grad()
def inherit(network: Network, path: Path) -> None:
    """Take the weights of each top-level part that `network` has room for. Others start anew.

    A wider or deeper part computes what the smaller did: new channels keep their random weights,
    and the old ones do not read them yet.
    """
    wanted, given = network.state_dict(), read(path)[0]

    def fits(name: str) -> bool:
        small, large = given[name], wanted.get(name)
        if large is None or large.ndim != small.ndim:
            return False
        return not any(map(gt, small.shape, large.shape))

    anew = {name.partition(".")[0] for name in given if not fits(name)}
    taken = {name: small for name, small in given.items() if name.partition(".")[0] not in anew}
    if not taken:
        raise ModelError(f"this network has no room for any part of {path}")
    for name, small in taken.items():
        wanted[name][: len(small)] = 0
        wanted[name][tuple(map(slice, small.shape))] = small


def load(path: Path) -> Network:
    """The trained network in a checkpoint, on the CPU."""
    tensors, metadata = read(path)
    # Building draws initial weights; that must not move the caller's random numbers on.
    with torch.random.fork_rng(devices=[]):
        network = build(metadata["architecture"], metadata["options"])
    restore(network, tensors, path)
    return network.eval()
