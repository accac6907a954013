"""What a model keeps outside its parameters and buffers. An export takes all of that for constant."""

import operator
import sys
import sysconfig
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from random import Random
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from baton.error import Error
from baton.watching import WAY_ROUND

# A model may refer to a whole data set, or to the application around it.
DEEPEST = 4
MOST_ITEMS = 1000
MOST_ELEMENTS = 1 << 22

ABSENT = object()
SCALARS = (bool, int, float, complex, str, bytes, type(None), np.generic)
# These change without a sign on the outside.
OPAQUE = (Iterator, Random, np.random.Generator, np.random.RandomState)
LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass
class Variable:
    """An attribute, a global, an item of a dict or a variable of a closure, with what it held."""

    name: str
    owner: Any
    key: Any
    value: Any
    contents: Any

    def assign(self, value: Any) -> None:
        if isinstance(self.owner, dict) and value is ABSENT:
            self.owner.pop(self.key, None)
        elif isinstance(self.owner, dict):
            self.owner[self.key] = value
        elif value is ABSENT:
            delattr(self.owner, self.key)
        else:
            setattr(self.owner, self.key, value)

    def is_as(self, earlier: "Variable") -> bool:
        now, then = self.value, earlier.value
        if isinstance(now, SCALARS) and type(now) is type(then):
            return now is then or bool(now == then)
        if now is not then or isinstance(now, OPAQUE):
            return False
        if isinstance(now, Tensor) and self.contents is not None:
            return bool(self.contents.shape == earlier.contents.shape) and torch.allclose(
                self.contents, earlier.contents, rtol=0, atol=0, equal_nan=True
            )
        if isinstance(now, np.ndarray) and self.contents is not None:
            return bool(self.contents.tobytes() == earlier.contents.tobytes())
        if isinstance(now, list | set | deque):
            return len(self.contents) == len(earlier.contents) and all(
                map(operator.is_, self.contents, earlier.contents)
            )
        return True

    def put_back(self) -> None:
        self.assign(self.value)
        if self.contents is None:
            return
        if isinstance(self.value, Tensor):
            self.value.data = self.contents
        elif isinstance(self.value, np.ndarray):
            self.value[...] = self.contents
        else:
            self.value.clear()
            (self.value.update if isinstance(self.value, set) else self.value.extend)(self.contents)


def contents_of(value: Any) -> Any:
    """A copy of what can change in place."""
    if type(value) is Tensor and not value.is_meta and not value.is_sparse and value.numel() <= MOST_ELEMENTS:
        return value.detach().clone()
    if isinstance(value, np.ndarray) and value.size <= MOST_ELEMENTS:
        return value.copy()
    return list(value) if isinstance(value, list | set | deque) else None


def is_from_library(thing: type | FunctionType) -> bool:
    if thing.__module__ == "__main__":
        return False
    file = getattr(sys.modules.get(thing.__module__), "__file__", None)
    return thing.__module__ in sys.builtin_module_names or (file or "").startswith(LIBRARY_FOLDERS)


def is_plain_object(value: Any) -> bool:
    """Loggers, locks and the like are no part of a model."""
    package = type(value).__module__.partition(".")[0]
    is_foreign = package == "torch" or package in sys.stdlib_module_names
    return isinstance(value, nn.Module | SimpleNamespace | Namespace) or (
        not is_foreign and not isinstance(value, Tensor | ModuleType | dict) and hasattr(value, "__dict__")
    )


class Snapshot:
    """The variables that the code of a model and its loss can reach."""

    def __init__(self, model: nn.Module, loss: Any) -> None:
        self.variables: dict[tuple[int, Any], Variable] = {}
        modules = [(name or type(model).__name__, module) for name, module in model.named_modules()]
        self.own = {id(each) for each in chain(model.modules(), model.parameters(), model.buffers())}
        self.seen: set[int] = set()
        # They are held, so that no other object gets the id of one.
        self.owners: dict[int, object] = {}
        self.waiting: deque[tuple[str, Any, int]] = deque((*each, 0) for each in (*modules, ("loss", loss)))
        while self.waiting:
            name, value, depth = self.waiting.popleft()
            if id(value) not in self.seen and depth <= DEEPEST:
                self.seen.add(id(value))
                self.look_into(name, value, depth)

    def add(self, name: str, owner: Any, key: Any, value: Any, depth: int) -> None:
        contents = None if id(value) in self.own else contents_of(value)
        self.variables[id(owner), key] = Variable(name, owner, key, value, contents)
        if not isinstance(value, SCALARS):
            self.waiting.append((name, value, depth + 1))

    def look_into(self, name: str, value: Any, depth: int) -> None:
        if isinstance(value, dict) and len(value) <= MOST_ITEMS:
            self.owners[id(value)] = value
            for key, item in list(value.items()):
                self.add(f"{name}[{key!r}]", value, key, item, depth)
        elif isinstance(value, list | tuple | deque):
            items = enumerate(value if len(value) <= MOST_ITEMS else ())
            self.waiting += [(f"{name}[{index}]", item, depth + 1) for index, item in items]
        elif isinstance(value, MethodType):
            self.waiting += [(name, value.__self__, depth), (name, value.__func__, depth)]
        elif isinstance(value, partial):
            self.waiting += [(name, part, depth) for part in (value.func, value.args, value.keywords)]
        elif isinstance(value, FunctionType):
            self.look_into_function(value, depth)
        elif isinstance(value, type):
            for base in (base for base in value.__mro__ if not is_from_library(base)):
                self.owners[id(base)] = base
                for key, item in vars(base).items():
                    if not key.startswith("__") or isinstance(item, FunctionType):
                        self.add(f"{base.__name__}.{key}", base, key, item, depth - 1)
        elif isinstance(value, staticmethod | classmethod):
            self.waiting.append((name, value.__func__, depth))
        elif is_plain_object(value):
            self.look_into_object(name, value, depth)

    def look_into_function(self, function: FunctionType, depth: int) -> None:
        cells: zip[tuple[str, CellType]] = zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        )
        for key, cell in cells:
            with suppress(ValueError):
                self.add(key, cell, "cell_contents", cell.cell_contents, depth)
        if not is_from_library(function):
            for key in function.__globals__.keys() & function.__code__.co_names:
                self.add(key, function.__globals__, key, function.__globals__[key], depth)

    def look_into_object(self, name: str, value: Any, depth: int) -> None:
        self.waiting.append((name, type(value), depth))
        attributes = self.owners[id(vars(value))] = vars(value)
        tables = ("_parameters", "_buffers", "_modules") if isinstance(value, nn.Module) else ()
        for key, item in list(attributes.items()):
            if key not in tables:
                self.add(f"{name}.{key}", attributes, key, item, depth)
        # Baton keeps the buffers of the model's own modules, and of no others.
        if tables and id(value) not in self.own:
            for key, item in value._buffers.items():
                self.add(f"{name}.{key}", value._buffers, key, item, depth)
            self.waiting += [(f"{name}.{key}", child, depth) for key, child in value.named_children()]

    def changed_since(self, earlier: "Snapshot") -> list[Variable]:
        return [
            variable
            for place, variable in self.variables.items()
            if (
                not variable.is_as(earlier.variables[place])
                if place in earlier.variables
                # What has only come within reach is not new.
                else id(variable.owner) in earlier.owners
            )
        ]


class Tripwire:
    """Stands in for the value of a variable, and notes any use."""

    def __init__(self, name: str, used: list[str]) -> None:
        vars(self)["trip"] = partial(used.append, name)

    def use(self, *_arguments: Any, **_keywords: Any) -> NoReturn:
        vars(self)["trip"]()
        raise RuntimeError("the value is from an earlier call")

    @classmethod
    def __torch_function__(
        cls, _function: Any, _types: Any, arguments: Any = (), keywords: Any = None
    ) -> NoReturn:
        next(leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, cls)).use()


ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
OTHER_USES = "getattr getitem setitem call bool int float index len iter next neg abs lt le gt ge eq ne hash"
for method in (*ARITHMETIC.split(), *(f"r{each}" for each in ARITHMETIC.split()), *OTHER_USES.split()):
    setattr(Tripwire, f"__{method}__", Tripwire.use)


class PythonState:
    """As a context, it puts back all that was changed inside."""

    def __init__(self, model: nn.Module, loss: Any) -> None:
        self.snapshot = partial(Snapshot, model, loss)

    def __enter__(self) -> Self:
        self.before = self.snapshot()
        return self

    def __exit__(self, *_exception: object) -> None:
        now = self.snapshot()
        for variable in now.changed_since(self.before):
            earlier = self.before.variables.get((id(variable.owner), variable.key))
            earlier.put_back() if earlier else variable.assign(ABSENT)

    def changed(self) -> list[str]:
        return [variable.name for variable in self.snapshot().changed_since(self.before)]

    def refuse_carried_state(self, forward: Callable[[], object]) -> None:
        """After a call of `forward`. A cache stops changing, and what is only written is never used."""
        earlier = self.snapshot()
        forward()
        changing = self.snapshot().changed_since(earlier)
        used: list[str] = []
        try:
            for variable in changing:
                variable.assign(Tripwire(variable.name, used))
            with suppress(Exception):
                if changing:
                    forward()
        finally:
            for variable in changing:
                variable.assign(variable.value)
        if used:
            raise Error(
                f"forward both reads and changes {used[0]}, which is Python state that an export would "
                "keep at one value",
                "keep it in a buffer of the model, and choose with torch.where in place of a branch on it; "
                + WAY_ROUND,
            )
