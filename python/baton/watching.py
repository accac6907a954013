"""Notices what a live model does that no export can hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from baton.draws import state_of_draws
from baton.error import Error

WAY_ROUND = "check_export=False trains what the export holds"


class Writes(TorchDispatchMode):
    """Keeps what each parameter held before it was first written to."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.owners = {
            weight.untyped_storage().data_ptr(): (name, weight) for name, weight in model.named_parameters()
        }
        self.before: dict[str, Tensor] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if not func._schema.is_mutable:
            return func(*args, **(kwargs or {}))
        given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | (kwargs or {})
        for argument in func._schema.arguments:
            for tensor in tree_leaves(given.get(argument.name)) if argument.is_write else ():
                if isinstance(tensor, Tensor) and (
                    owner := self.owners.get(tensor.untyped_storage().data_ptr())
                ):
                    self.before.setdefault(owner[0], owner[1].detach().clone())
        return func(*args, **(kwargs or {}))


@contextmanager
def left_unchanged(model: nn.Module) -> Iterator[None]:
    """Undoes what a forward pass does to buffers."""
    tables = [(module._buffers, dict(module._buffers)) for module in model.modules()]
    values = [(buffer, buffer.data, buffer.detach().clone()) for buffer in model.buffers()]
    try:
        yield
    finally:
        for table, before in tables:
            table.update(before)
        for buffer, data, value in values:
            buffer.data = data.copy_(value)


@contextmanager
def refusing_hidden_effects(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Around a forward pass. These need not show in gradients, as with a clamp that is not reached.

    It undoes all changes of parameters. The dict then has what the frozen ones had been changed to.
    """
    weights = {name: (weight, weight.data, weight._version) for name, weight in model.named_parameters()}
    writes = Writes(model)
    updated: dict[str, Tensor] = {}
    hidden = []
    try:
        with refusing_python_draws(), writes:
            yield updated
    finally:
        for name, (weight, data, version) in weights.items():
            is_replaced = weight.data_ptr() != data.data_ptr()
            if not weight.requires_grad and (is_replaced or name in writes.before):
                updated[name] = weight.detach().clone()
            elif is_replaced or (name in writes.before and weight._version == version):
                hidden.append(name)
            weight.data = data.copy_(writes.before[name]) if name in writes.before else data
    if hidden:
        raise Error(
            f"forward writes to {hidden[0]} through .data, which an export loses",
            f"compute a new tensor from the parameter instead; {WAY_ROUND}",
        )


@contextmanager
def refusing_python_draws() -> Iterator[None]:
    draws = state_of_draws()
    yield
    for module in ("python", "numpy"):
        if state_of_draws()[module] != draws[module]:
            raise Error(
                f"forward draws from {'random' if module == 'python' else 'numpy.random'}, "
                "and an export would keep one number for all steps",
                f"draw with torch.rand instead; {WAY_ROUND}",
            )


def module_hooks_of(model: nn.Module) -> list[str]:
    return [
        f"the backward hook of {name or 'the model'}"
        for name, each in model.named_modules()
        if each._backward_hooks or each._backward_pre_hooks
    ]


def refuse_hooks_after_accumulation(model: nn.Module) -> None:
    for name, weight in model.named_parameters():
        if getattr(weight, "_post_accumulate_grad_hooks", None):
            raise Error(
                f"{name} has a hook on its accumulated gradient, which an export loses",
                f"remove it; {WAY_ROUND}",
            )


@contextmanager
def noting_own_backwards(found: list[str]) -> Iterator[None]:
    """Adds each autograd.Function and each hook on a tensor that the code inside uses."""
    apply: Any = vars(torch.autograd.Function)["apply"]
    register_hook: Any = Tensor.register_hook

    def noting_apply(function: type, *arguments: Any, **keywords: Any) -> Any:
        if not function.__module__.startswith("torch."):
            found.append(f"the backward of {function.__qualname__}")
        return apply.__get__(None, function)(*arguments, **keywords)

    def noting_hook(tensor: Tensor, hook: Any) -> Any:
        found.append(f"the hook {getattr(hook, '__qualname__', hook)} on a tensor")
        return register_hook(tensor, hook)

    with (
        patch.object(torch.autograd.Function, "apply", classmethod(noting_apply)),
        patch.object(Tensor, "register_hook", noting_hook),
    ):
        yield


def functions_behind(outputs: Sequence[Tensor]) -> list[str]:
    """Finds those too whose `apply` was taken before, as in `reverse = Reverse.apply`."""
    seen = set()
    found = []
    waiting: list[Any] = [output.grad_fn for output in outputs]
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        waiting += [following for following, _ in node.next_functions]
        if (function := getattr(node, "_forward_cls", None)) and not function.__module__.startswith("torch."):
            found.append(f"the backward of {function.__qualname__}")
    return found
