"""Gives the tensors of a checkpoint the names that transformers gives them when it loads it."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors
from torch import nn

from baton.error import Error


def pretrained_in(model: nn.Module) -> Any:
    """The transformers model that `model` is or wraps, if there is just one."""
    if "transformers.modeling_utils" not in sys.modules:
        return None
    if isinstance(model, sys.modules["transformers.modeling_utils"].PreTrainedModel):
        return model
    found = [each for each in map(pretrained_in, model.children()) if each is not None]
    return found[0] if len(found) == 1 else None


def names_in(folder: Path) -> Iterable[str]:
    """None for a folder that cannot be read, of which the program says why."""
    try:
        if (folder / "model.safetensors").exists():
            with safetensors.safe_open(folder / "model.safetensors", "pt") as opened:
                return list(opened.keys())
        return list(json.loads((folder / "model.safetensors.index.json").read_bytes())["weight_map"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError, safetensors.SafetensorError):
        return []


def new_names(model: Any, folder: Path) -> dict[str, str]:
    """The program joins the matrices of experts itself, and adds or drops a prefix."""
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping

    transforms = get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, loading.WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, loading.WeightConverter)]
    operations = {pattern: each.operations for each in converters for pattern in each.source_patterns}
    state = {name.replace(".base_layer.", "."): value for name, value in model.state_dict().items()}
    renamed = {}
    for name in names_in(folder):
        target, pattern = loading.rename_source_key(
            name, renamings, converters, model.base_model_prefix, state
        )
        if target not in state:
            continue
        steps = operations[pattern] if pattern else []
        joins = [type(step) for step in steps] in (
            [loading.MergeModulelist],
            [loading.MergeModulelist, loading.Concatenate],
        )
        # With check_dims, a step does nothing to a tensor of the right shape. The program refuses any other.
        if not joins and not all(getattr(step, "check_dims", False) for step in steps):
            raise Error(
                f"transformers converts '{name}' of {folder} with {type(steps[0]).__name__} as it loads it",
                "load the model with from_pretrained, and pass it to baton.train without init_from",
            )
        if (new := loading.rename_source_key(name, renamings, [])[0]) != name:
            renamed[name] = new
    return renamed


def with_new_names(model: nn.Module, paths: list[str] | None, scratch: Path) -> list[str] | None:
    """The values of --init-from, with a table of names before each folder that needs one."""
    if not paths or (pretrained := pretrained_in(model)) is None:
        return paths
    result = []
    for number, path in enumerate(paths):
        if renamed := new_names(pretrained, Path(path).expanduser()):
            table = scratch / f"{number}.names.json"
            table.write_text(json.dumps(renamed))
            result.append(str(table))
        result.append(path)
    return result
