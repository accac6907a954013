"""Exports a transformers model without its weights, so that its size does not matter."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from baton.meta_device import faked_on_cpu, fill_in_values


def export_hollow(
    model: nn.Module,
    path: Path | str,
    length: int | None = None,
    arguments: Sequence[str] = ("input_ids", "attention_mask", "labels"),
) -> None:
    """`model` is on the meta device. Each argument holds integers, in rows of `length` or of any."""
    arrays = {name: torch.ones(2, length or 8, dtype=torch.long) for name in arguments}
    open_axes = dict.fromkeys([0] if length else [0, 1], torch.export.Dim.DYNAMIC)
    with faked_on_cpu(model):
        program = torch.export.export(
            model.train(), (), arrays, dynamic_shapes=dict.fromkeys(arguments, open_axes)
        )
    fill_in_values(program, model)
    torch.export.save(program, path)
