"""Lets a module export whose weights are on the meta device."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    return dict(
        chain(model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False))
    )


def is_on_meta_device(model: nn.Module) -> bool:
    return any(tensor.is_meta for tensor in tensors_of(model).values())


def twin_of(tensor: Tensor, device: str, dtype: torch.dtype | None = None) -> Tensor:
    twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype, device=device)
    return nn.Parameter(twin, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else twin


@contextmanager
def replacing_tensors(model: nn.Module, replace: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Parameters, buffers and plain attributes. Tied ones stay tied."""
    tables: list[Any] = [
        table for module in model.modules() for table in (module._parameters, module._buffers, vars(module))
    ]
    held = [
        (table, name, each) for table in tables for name, each in table.items() if isinstance(each, Tensor)
    ]
    twins = {id(tensor): replace(tensor) for _, _, tensor in held}
    for table, name, tensor in held:
        table[name] = twins[id(tensor)]
    try:
        yield
    finally:
        for table, name, tensor in held:
            # An attribute that was assigned meanwhile is state, which the caller looks for.
            if "_buffers" not in table or table.get(name) is twins[id(tensor)]:
                table[name] = tensor


def kept_in_float32(model: Any) -> set[int]:
    """The ids of the tensors that from_pretrained widens as it loads them, and from_config does not."""
    kept: set[int] = set()
    for module in model.modules():
        if hasattr(type(module), "_get_dtype_plan") and (plan := module._get_dtype_plan(module.dtype)):
            from transformers.core_model_loading import build_glob_alternation

            pattern = build_glob_alternation(list(plan))[0]
            tensors = module.state_dict(keep_vars=True).items()
            kept |= {id(each) for name, each in tensors if pattern.search(name) and each.is_floating_point()}
    return kept


@contextmanager
def faked_on_cpu(model: nn.Module) -> Iterator[None]:
    """For an export with inputs on the CPU. On the meta device, constants made in forward have no values."""
    mode, widened = FakeTensorMode(), kept_in_float32(model)

    def fake(tensor: Tensor) -> Tensor:
        if tensor.is_cpu:
            return tensor
        if not tensor.is_meta:
            moved = tensor.detach().cpu()
            return nn.Parameter(moved, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else moved
        with mode:
            return twin_of(tensor, "cpu", torch.float32 if id(tensor) in widened else None)

    with replacing_tensors(model, fake):
        yield


def unstored_buffers(model: Any) -> dict[str, Tensor]:
    """Those that no checkpoint holds, such as rotary frequencies, computed as from_pretrained does."""
    stored = model.state_dict()
    names = [name for name, buffer in model.named_buffers() if buffer.is_meta and name not in stored]
    if not names or not any(hasattr(module, "initialize_weights") for module in model.modules()):
        return {}
    with replacing_tensors(model, lambda tensor: twin_of(tensor, "meta")):
        twin = copy.deepcopy(model)
    results = []
    # A buffer that transformers does not fill keeps what it was given, so it differs between the two.
    for filling in (0, 1):
        for name in names:
            owner, _, attribute = name.rpartition(".")
            values = torch.full_like(model.get_buffer(name), filling, device="cpu")
            setattr(twin.get_submodule(owner), attribute, values)
        for module in twin.modules():
            module._is_hf_initialized = False
        for module in twin.modules():
            if hasattr(type(module), "initialize_weights") and not module._is_hf_initialized:
                module.initialize_weights()
        results.append({name: twin.get_buffer(name) for name in names})
    return {name: value for name, value in results[0].items() if value.equal(results[1][name])}


def fill_in_values(program: ExportedProgram, model: nn.Module) -> None:
    """After an export under `faked_on_cpu`. What has no values goes back to the meta device."""
    values = unstored_buffers(model)
    for table in (program.state_dict, program.constants):
        for name, tensor in table.items():
            if isinstance(tensor, FakeTensor):
                table[name] = values[name] if name in values else twin_of(tensor, "meta")
