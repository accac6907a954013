"""Puts peft's LoRA adapters on a model that has no weights."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

from baton.error import Error
from baton.finetune.options import Options


def within_a_layer(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(re.sub(r"^.*?\.\d+\.", "", name) for name in names))


def ends_one_of(target: str, names: Iterable[str]) -> bool:
    return any(f".{name}".endswith(f".{target}") for name in names)


def is_read_directly(model: Any, name: str) -> bool:
    """Mamba's layers may multiply by these weights without calling their modules, and so without adapters."""
    owner, _, attribute = name.rpartition(".")
    mixer = model.get_submodule(owner)
    return hasattr(mixer, "A_log") and hasattr(mixer, "D") and attribute in ("dt_proj", "out_proj")


def with_adapters(model: Any, rank: int, options: Options) -> Any:
    """The adapters are on the meta device, as their layers are."""
    has_tower = hasattr(model.config, "vision_config") and options.lora_targets is None
    prefix = (
        next(name for name, each in model.named_modules() if each is model.get_decoder()) if has_tower else ""
    )
    linear = within_a_layer(
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
        and module is not model.get_output_embeddings()
        and name.startswith(prefix)
        and not is_read_directly(model, name)
    )
    experts = within_a_layer(
        name for name, each in model.named_parameters() if each.ndim == 3 and ".experts." in name
    )
    targets = options.lora_targets or linear + experts
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=options.lora_alpha or 2 * rank,
        target_modules=[
            each for each in targets if ends_one_of(each, linear) or not ends_one_of(each, experts)
        ],
        target_parameters=[name for name in experts if any(ends_one_of(each, [name]) for each in targets)]
        or None,
        exclude_modules=rf"(?!(.*\.)?{re.escape(prefix)}\.).*" if prefix else None,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
    )
    remedy = f"choose --lora-targets from {', '.join(linear + experts)}"
    try:
        adapted = get_peft_model(model, config)
    except ValueError as error:
        raise Error(f"peft cannot adapt {options.model}: {error}", remedy) from error
    # peft is content if one of several names matches. It has replaced those of single experts' matrices.
    for target in sorted({*(options.lora_targets or ())} & {*adapted.active_peft_config.target_modules}):
        if not ends_one_of(target, adapted.targeted_module_names):
            raise Error(f"{options.model} has no module '{target}' to adapt", remedy)
    return adapted


def fill_adapters(model: Any, seed: int) -> None:
    """Gives the adapters peft's first values, which are the same on every host and in every run."""
    for name, weight in list(model.named_parameters()):
        if weight.requires_grad:
            owner, _, attribute = name.rpartition(".")
            values = torch.nn.Parameter(torch.zeros_like(weight, device="cpu"))
            setattr(model.get_submodule(owner), attribute, values)
    torch.manual_seed(seed)
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            layer.reset_lora_parameters(model.active_adapter, init_lora_weights=True)


def write_adapters(model: Any, file: Path) -> Path:
    """For --init-from, which warns of trained weights that none of its files has."""
    save_file({name: weight for name, weight in model.named_parameters() if weight.requires_grad}, file)
    return file
