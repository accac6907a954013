"""The live model's weights during a run, and after it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import nn

from baton.meta_device import tensors_of


def takes_weights(model: nn.Module) -> bool:
    return any(not weight.is_meta and weight.requires_grad for weight in model.parameters())


def is_on_gpu(model: object) -> bool:
    return isinstance(model, nn.Module) and any(weight.is_cuda for weight in model.parameters())


@contextmanager
def off_the_gpu(model: nn.Module) -> Iterator[None]:
    """The ranks have copies of their own, and have planned for all of the memory."""
    with ExitStack() as undoing:

        def move(weight: nn.Parameter, device: torch.device | str) -> None:
            weight.data = weight.data.to(device)

        for weight in (each for each in model.parameters() if each.is_cuda):
            undoing.callback(move, weight, weight.device)
            move(weight, "cpu")
        torch.cuda.empty_cache()
        yield


def files_of(result: Path) -> set[Path]:
    if (index := result / "model.safetensors.index.json").exists():
        return {result / shard for shard in json.loads(index.read_bytes())["weight_map"].values()}
    return {result / "model.safetensors" if result.is_dir() else result}


def put_back(model: nn.Module, result: Path) -> None:
    """One tensor at a time. Those on the meta device stay there."""
    held = {name: tensor for name, tensor in tensors_of(model).items() if not tensor.is_meta}
    with ExitStack() as closing, torch.no_grad():
        files: dict[str, Any] = {}
        stored_names: dict[str, list[str]] = {}
        for path in files_of(result):
            # safetensors opens no path that is not UTF-8.
            raw = closing.enter_context(path.open("rb"))
            opened = closing.enter_context(safetensors.safe_open(f"/proc/self/fd/{raw.fileno()}", "pt"))
            files |= dict.fromkeys(opened.keys(), opened)
            stored_names |= json.loads((opened.metadata() or {}).get("baton.stored_names", "{}"))
        # A folder may have a weight under another name, or in pieces that lie end to end in it.
        for name, tensor in held.items():
            pieces = stored_names.get(name, [name])
            if pieces[0] in files:
                parts = [files[piece].get_tensor(piece).flatten() for piece in pieces]
                tensor.copy_((torch.cat(parts) if len(parts) > 1 else parts[0]).view(tensor.shape))
