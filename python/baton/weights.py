"""Puts trained weights back into the live model."""

from pathlib import Path

import safetensors
import torch
from torch import nn

from baton.error import Error
from baton.meta_device import tensors_of


def result_in(out: Path) -> Path | None:
    """An earlier run's result is still there if this one started from it."""
    results = filter(Path.exists, (out / "weights.safetensors", out / "model"))
    return max(results, key=lambda path: path.stat().st_mtime_ns, default=None)


def put_back(model: nn.Module, result: Path) -> None:
    """One tensor at a time. Those on the meta device stay there."""
    held = {name: tensor for name, tensor in tensors_of(model).items() if not tensor.is_meta}
    filled = set()
    for file in sorted(result.glob("*.safetensors")) if result.is_dir() else [result]:
        with safetensors.safe_open(file, "pt") as opened, torch.no_grad():
            for name in held.keys() & opened.keys():
                held[name].copy_(opened.get_tensor(name))
                filled.add(id(held[name]))
    left = [name for name, tensor in held.items() if tensor.requires_grad and id(tensor) not in filled]
    if left and result.is_dir():
        raise Error(
            f"{result} has the trained weights under the names of init_from, so {left[0]} was not put back",
            "load that folder as you would the base",
        )
