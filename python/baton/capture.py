"""Keeps in an export what torch.export would lose or refuse."""

import builtins
import math
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from traceback import StackSummary
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch.distributions import Distribution
from torch.fx.proxy import TracerBase

from baton.binding import Loss
from baton.custom_gradients import apply_hooks, capturing_gradients
from baton.meta_device import tensors_of
from baton.source_lines import is_in_model

INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    site.getusersitepackages(),
)
SQRT = math.sqrt
FILTER_FRAMES = TracerBase._filter_traceback_frames


def symbolic_len(value: Any) -> Any:
    """Python's own must return an int, which fixes the size."""
    return value.size(0) if isinstance(value, Tensor) and value.ndim > 0 else builtins.len(value)


def symbolic_sqrt(value: Any) -> Any:
    """The same goes for `math.sqrt`, which takes a float."""
    return torch.sym_float(value) ** 0.5 if isinstance(value, torch.SymInt | torch.SymFloat) else SQRT(value)


def namespaces_of(model: nn.Module, loss: Loss) -> list[dict[str, Any]]:
    """The globals of the script's own code, and of the libraries' that defines a part of the model."""
    modules = [*model.modules(), *(loss.modules() if isinstance(loss, nn.Module) else ())]
    functions = [*{type(module).forward for module in modules}, getattr(loss, "func", loss)]
    found = [getattr(function, "__globals__", {}) for function in functions]
    loaded = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    found += [
        each
        for each in loaded
        if isinstance(each.get("__file__"), str) and not each["__file__"].startswith(INSTALLED)
    ]
    own = {id(each): each for each in found if each and is_in_model(each.get("__file__") or "a notebook")}
    return [each for each in own.values() if "len" not in each]


def frames_with_helpers(tracer: Any, frames: StackSummary) -> StackSummary:
    """An export keeps only the lines of methods named forward, and not of the functions that those call."""
    kept = list(FILTER_FRAMES(tracer, frames))
    start = next((place for place, frame in enumerate(frames) if frame.name == "forward"), len(frames))
    own = [
        frame
        for frame in frames[start:]
        if is_in_model(frame.filename) and not frame.filename.startswith(INSTALLED)
    ]
    if own and all(frame is not own[-1] for frame in kept):
        kept = [frame for frame in frames if frame is own[-1] or any(frame is each for each in kept)]
    return StackSummary.from_list(kept)


def assign_in_place(buffers: dict[str, Any], before: dict[str, Any]) -> None:
    """An export loses `self.mean = ...`, and keeps a copy into the old buffer."""
    assigned = {
        name: buffers[name].detach().clone()
        for name, old in before.items()
        if (new := buffers.get(name)) is not old and type_of(new) == type_of(old)
    }
    for name, value in assigned.items():
        buffers[name] = before[name].copy_(value)


def type_of(buffer: Tensor | None) -> object:
    """As text, since comparing a size that varies would fix it."""
    return None if buffer is None else (buffer.dtype, [str(size) for size in buffer.shape])


class Capture:
    """`updated` gets the names of the frozen parameters that forward changes."""

    def __init__(self, loss: Loss, updated: set[str]) -> None:
        self.loss = loss
        self.updated = updated
        # The backwards that could not be traced, in words.
        self.lost: list[str] = []

    @contextmanager
    def around(self, wrapped: nn.Module) -> Iterator[None]:
        hooks = {
            name: list(each._backward_hooks.values())
            for name, each in wrapped.named_parameters()
            if each._backward_hooks
        }
        # Inside the export the module has fake tensors.
        state: dict[int, tuple[str, Tensor, int]] = {}

        buffers: list[tuple[dict[str, Any], dict[str, Any]]] = []

        def begin(*_: object) -> None:
            fakes = tensors_of(wrapped)
            buffers.extend((module._buffers, dict(module._buffers)) for module in wrapped.modules())
            state.update({id(each): (name, each, each._version) for name, each in reversed(fakes.items())})
            for name, own in hooks.items():
                apply_hooks(fakes[name], own, self.lost)

        def end(*_: object) -> None:
            for table, before in buffers:
                assign_in_place(table, before)
            self.updated.update(name for name, each, version in state.values() if each._version != version)

        def get_data(tensor: Tensor) -> Any:
            return (
                tensor.detach() if id(tensor) in state else vars(torch._C.TensorBase)["data"].__get__(tensor)
            )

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
            undoing.enter_context(patch.object(TracerBase, "_filter_traceback_frames", frames_with_helpers))
            undoing.enter_context(patch.object(math, "sqrt", symbolic_sqrt))
            # It checks the arguments by a branch on their values.
            undoing.enter_context(patch.object(Distribution, "_validate_args", False))
            for namespace in namespaces_of(wrapped, self.loss):
                namespace["len"] = symbolic_len
                undoing.callback(namespace.pop, "len")
            yield
