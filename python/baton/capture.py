"""Keeps in an export what torch.export would lose or refuse."""

import builtins
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributions import Distribution

from baton.binding import Loss
from baton.custom_gradients import apply_hooks, capturing_gradients
from baton.meta_device import tensors_of
from baton.source_lines import is_in_model


def symbolic_len(value: Any) -> Any:
    """Python's own must return an int, which fixes the size."""
    return value.size(0) if isinstance(value, Tensor) and value.ndim > 0 else builtins.len(value)


def namespaces_of(model: nn.Module, loss: Loss) -> list[dict[str, Any]]:
    """The globals of the code that is sure to run, outside PyTorch."""
    modules = [*model.modules(), *(loss.modules() if isinstance(loss, nn.Module) else ())]
    functions = [*{type(module).forward for module in modules}, getattr(loss, "func", loss)]
    found = [getattr(function, "__globals__", {}) for function in functions]
    found += [vars(sys.modules[name]) for name in {type(each).__module__ for each in modules} & sys.modules.keys()]
    own = {id(each): each for each in found if each and is_in_model(each.get("__file__") or "a notebook")}
    return [each for each in own.values() if "len" not in each]


class Capture:
    """`updated` gets the names of the frozen parameters that forward changes."""

    def __init__(self, loss: Loss, updated: set[str]) -> None:
        self.loss = loss
        self.updated = updated
        # The backwards that could not be traced, in words.
        self.lost: list[str] = []

    @contextmanager
    def around(self, wrapped: nn.Module) -> Iterator[None]:
        hooks = {name: list(each._backward_hooks.values()) for name, each in wrapped.named_parameters() if each._backward_hooks}
        # Inside the export the module has fake tensors.
        state: dict[int, tuple[str, Tensor, int]] = {}

        def begin(*_: object) -> None:
            fakes = tensors_of(wrapped)
            state.update({id(each): (name, each, each._version) for name, each in reversed(fakes.items())})
            for name, own in hooks.items():
                apply_hooks(fakes[name], own, self.lost)

        def end(*_: object) -> None:
            self.updated.update(name for name, each, version in state.values() if each._version != version)

        def get_data(tensor: Tensor) -> Any:
            return tensor.detach() if id(tensor) in state else vars(torch._C.TensorBase)["data"].__get__(tensor)

        def set_data(tensor: Tensor, value: Tensor) -> None:
            if id(tensor) in state and not tensor.requires_grad and tensor.shape == value.shape:
                tensor.copy_(value.detach())
            else:
                vars(torch._C.TensorBase)["data"].__set__(tensor, value)

        with ExitStack() as undoing:
            undoing.enter_context(wrapped.register_forward_pre_hook(begin))
            undoing.enter_context(wrapped.register_forward_hook(end))
            undoing.enter_context(capturing_gradients(wrapped, self.lost))
            undoing.enter_context(patch.object(FakeTensor, "data", property(get_data, set_data), create=True))
            # It checks the arguments by a branch on their values.
            undoing.enter_context(patch.object(Distribution, "_validate_args", False))
            for namespace in namespaces_of(wrapped, self.loss):
                namespace["len"] = symbolic_len
                undoing.callback(namespace.pop, "len")
            yield
