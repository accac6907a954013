"""Exports a transformers model without its weights, so that its size does not matter."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn


def with_rebuilt_buffers(model: Any) -> Any:
    """Returns a copy with values for the buffers that no checkpoint holds, such as rotary frequencies."""
    model = copy.deepcopy(model)
    stored = model.state_dict().keys()
    for name, buffer in list(model.named_buffers()):
        if name not in stored:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, torch.empty_like(buffer, device="cpu"))
    model.initialize_weights()
    return model


def export_hollow(
    model: nn.Module,
    path: Path | str,
    length: int | None = None,
    arguments: Sequence[str] = ("input_ids", "attention_mask", "labels"),
) -> None:
    """`model` is on the meta device. Each argument holds integers, in rows of `length` or of any."""
    arrays = {name: torch.ones(2, length or 8, dtype=torch.long, device="meta") for name in arguments}
    open_axes = dict.fromkeys([0] if length else [0, 1], torch.export.Dim.DYNAMIC)
    program = torch.export.export(
        model.train(), (), arrays, dynamic_shapes=dict.fromkeys(arguments, open_axes)
    )
    for name, buffer in with_rebuilt_buffers(model).named_buffers():
        if name in program.constants:
            program.constants[name] = buffer
    torch.export.save(program, path)
