"""Puts trained weights back into the live model."""

from pathlib import Path

import safetensors
import torch
from torch import nn

from baton.error import Error
from baton.meta_device import tensors_of


def takes_weights(model: nn.Module) -> bool:
    return any(not weight.is_meta and weight.requires_grad for weight in model.parameters())


def put_back(model: nn.Module, result: Path) -> None:
    """One tensor at a time. Those on the meta device stay there."""
    held = {name: tensor for name, tensor in tensors_of(model).items() if not tensor.is_meta}
    filled = set()
    for file in sorted(result.glob("*.safetensors")) if result.is_dir() else [result]:
        # safetensors opens no path that is not UTF-8.
        with (
            file.open("rb") as raw,
            safetensors.safe_open(f"/proc/self/fd/{raw.fileno()}", "pt") as opened,
            torch.no_grad(),
        ):
            for name in held.keys() & opened.keys():
                held[name].copy_(opened.get_tensor(name))
                filled.add(id(held[name]))
    left = [name for name, tensor in held.items() if tensor.requires_grad and id(tensor) not in filled]
    if left and result.is_dir():
        raise Error(
            f"{result} has the trained weights under the names of init_from, so {left[0]} was not put back",
            "load that folder as you would the base",
        )
