"""All that an export depends on, but for the weights' values."""

import dis
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from baton.nests import CONSTANTS

# Their code reads no setting of the script's.
LIBRARIES = ("torch", "transformers", "peft", "timm", "torchvision", "accelerate", "baton")
# Enough for `self.state.global_step`, from a function that the loss calls.
DEEPEST = 4
Structure = dict[tuple[str, str], Any]


def snapshot(value: Any) -> Any:
    if isinstance(value, Tensor):
        return id(value), value.is_inference() or value._version
    return repr(value) if value != value else value


def structure_of(
    model: nn.Module, functions: Iterable[object], *, with_modes: bool, with_training: bool
) -> Structure:
    """By module and attribute. `functions` are exported with it, such as the loss."""
    found: Structure = {}
    with torch._C.DisableTorchFunction():
        modules = dict(model.named_modules())
        for path, module in modules.items():
            found[path, "forward"] = id(module), len(module._forward_hooks), len(module._forward_pre_hooks)
            for name, value in vars(module).items():
                is_setting = type(value) in CONSTANTS or isinstance(value, Tensor)
                if is_setting and (with_modes or name != "training"):
                    found[path, name] = snapshot(value)
            for name, value in (*module._parameters.items(), *module._buffers.items()):
                found[path, name] = (
                    None
                    if value is None
                    else (with_training and value.requires_grad, value.shape, value.dtype)
                )
        config = getattr(getattr(model, "config", None), "__dict__", {})
        found |= {
            ("config", name): snapshot(value)
            for name, value in config.items()
            if type(value) in CONSTANTS and name not in ("use_cache", "transformers_version")
        }
        seen = {*map(id, modules.values()), *map(id, model.parameters()), *map(id, model.buffers())}
        forwards = {type(module).forward: None for module in modules.values()}
        for function in (*functions, *forwards):
            found |= {
                ("", path): value
                for path, value in settings_in(function, "the loss", frozenset(), seen, DEEPEST)
            }
    return found


@cache
def names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that it reads, and what it may read of an object or a dict."""
    inner = [names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    own = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    members = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    return frozenset(own.union(*(each[0] for each in inner))), frozenset(
        members.union(*(each[1] for each in inner))
    )


def settings_in(
    value: Any, path: str, members: frozenset[str], seen: set[int], depth: int
) -> Iterator[tuple[str, Any]]:
    """The numbers and tensors that a function reads from outside the model."""
    if type(value) in CONSTANTS or (isinstance(value, Tensor) and id(value) not in seen):
        yield path, snapshot(value)
        return
    if depth == 0 or id(value) in seen or isinstance(value, ModuleType | type):
        return
    parts: dict[str, Any] = {}
    function = value.__func__ if isinstance(value, MethodType) else value
    if isinstance(function, FunctionType):
        if (function.__module__ or "").partition(".")[0] in LIBRARIES:
            return
        names, members = names_in(function.__code__)
        parts = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):
                parts[name] = cell.cell_contents
        parts |= {"self": value.__self__} if function is not value else {}
        path = function.__qualname__
    elif isinstance(value, nn.Module):
        parts = (
            {"forward": type(value).forward} | dict(value.named_parameters()) | dict(value.named_buffers())
        )
        parts |= {
            name: each for name, each in vars(value).items() if type(each) in CONSTANTS and name != "training"
        }
    elif isinstance(value, partial):
        parts = {"func": value.func} | value.keywords
    else:
        entries = value if type(value) is dict else getattr(value, "__dict__", {})
        parts = {name: entries[name] for name in members if name in entries}
    for name, part in parts.items():
        yield from settings_in(part, f"{path}.{name}", members, seen, depth - 1)


def difference(one: Structure, other: Structure) -> str:
    path, name = next(key for key in (*one, *other) if one.get(key, one) != other.get(key, other))
    return f"{path}.{name}".removeprefix(".")
