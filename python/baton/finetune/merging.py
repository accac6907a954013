"""Writes the base's folder with the trained adapters added to its weights."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from peft.tuners import lora
from safetensors.torch import save_file
from torch import Tensor

from baton.checkpoint_names import with_new_names
from baton.error import Error
from baton.process import call


def factors_of(layer: Any, adapter: str) -> tuple[Tensor, Tensor, Tensor]:
    """The adapted weight, and two matrices or stacks of them whose product it gains."""
    if isinstance(layer, lora.Embedding):
        left, right = layer.lora_embedding_A[adapter].T, layer.lora_embedding_B[adapter].T
        return layer.get_base_layer().weight, left, right * layer.scaling[adapter]
    down, up = layer.lora_A[adapter].weight, layer.lora_B[adapter].weight * layer.scaling[adapter]
    if not isinstance(layer, lora.ParamWrapper):
        return layer.get_base_layer().weight, *(
            (down.T, up.T) if layer.fan_in_fan_out else (up, down.flatten(1))
        )
    if layer.get_param().ndim == 2:
        return layer.get_param(), up, down
    down, up = (
        down.unflatten(0, (layer.num_experts, -1)),
        up.unflatten(1, (-1, layer.num_experts)).permute(2, 0, 1),
    )
    return layer.get_param(), *((up, down) if layer._did_swap_in_out_features else (down.mT, up.mT))


def adapted_layers(model: Any) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, lora.LoraLayer)]


def check_mergeable(model: Any) -> None:
    weights = list(model.named_parameters(remove_duplicate=False))
    for layer in adapted_layers(model):
        weight = factors_of(layer, model.active_adapter)[0]
        if len(names := [name for name, each in weights if each is weight]) > 1:
            raise Error(
                f"--merge cannot add an adapter to {names[0]}, which is also {names[1]}",
                "leave the embeddings and the head out of --lora-targets",
            )


def check_replaceable(folder: Path) -> None:
    """Before training. Without a base, the program only looks at the folder."""
    call(["export", "factors.safetensors", "--merge", f"--output={folder}"])


def merge(model: Any, base: list[str], folder: Path) -> None:
    """`model` has the trained adapters. The program reads the base piece by piece."""
    frozen = {name: weight for name, weight in model.named_parameters() if ".lora_" not in name}
    names = {id(weight): name for name, weight in frozen.items()}
    factors = {}
    with torch.no_grad():
        for layer in adapted_layers(model):
            weight, left, right = factors_of(layer, model.active_adapter)
            left = left.flatten(1) if weight.ndim != 3 else left
            for side, matrix in (("left", left), ("right", right)):
                factors[f"{names[id(weight)]}.{side}"] = (
                    matrix.float().reshape(-1, *matrix.shape[-2:]).contiguous()
                )
    types = {
        name: [str(weight.dtype).removeprefix("torch."), list(weight.shape)]
        for name, weight in frozen.items()
    }
    with TemporaryDirectory(prefix="baton-finetune-") as scratch:
        file = Path(scratch, "factors.safetensors")
        save_file(factors, file, {"weights": json.dumps(types)})
        paths = with_new_names(model, base, Path(scratch)) or []
        call(["export", file, "--merge", *(f"--init-from={path}" for path in paths), f"--output={folder}"])
