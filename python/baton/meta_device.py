"""Lets a module export whose weights are on the meta device."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return dict(
        chain(model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False))
    )


def is_hollow(model: nn.Module) -> bool:
    return any(tensor.is_meta for tensor in tensors_of(model).values())


@contextmanager
def wholly_on_meta(model: nn.Module) -> Iterator[None]:
    """An export takes only one device, and adapters or buffers may have values where the base has none."""
    tables: list[Any] = [
        table for module in model.modules() for table in (module._parameters, module._buffers)
    ]
    held = [(table, name, tensor) for table in tables for name, tensor in table.items() if tensor is not None]
    twins: dict[int, Tensor] = {}
    for table, name, tensor in held:
        twin = tensor.detach().to("meta")
        if isinstance(tensor, nn.Parameter):
            twin = nn.Parameter(twin, tensor.requires_grad)
        table[name] = twins.setdefault(id(tensor), twin)
    try:
        yield
    finally:
        for table, name, tensor in held:
            table[name] = tensor


def values_of_hollow(model: Any) -> dict[str, Tensor]:
    """Those that it has, and from transformers the buffers that no checkpoint holds, such as frequencies."""
    values = {name: tensor for name, tensor in tensors_of(model).items() if not tensor.is_meta}
    known = {*model.state_dict(), *values}
    unstored = [name for name, _ in model.named_buffers() if name not in known]
    if unstored and hasattr(model, "initialize_weights"):
        with wholly_on_meta(model):
            twin = copy.deepcopy(model)
        for name in unstored:
            owner, _, attribute = name.rpartition(".")
            setattr(
                twin.get_submodule(owner), attribute, torch.empty_like(twin.get_buffer(name), device="cpu")
            )
        for module in twin.modules():
            module._is_hf_initialized = False
        twin.initialize_weights()
        values |= {name: twin.get_buffer(name) for name in unstored}
    return values


def fill_in_values(program: ExportedProgram, model: nn.Module) -> None:
    for name, value in values_of_hollow(model).items():
        for table in (program.state_dict, program.constants):
            if name in table:
                table[name] = value
