"""Replaces parts of a model for the time of a call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from torch import nn


@contextmanager
def replaced(table: dict[str, Any], name: str, value: Any) -> Iterator[None]:
    """Unlike patch.dict, it leaves alone what else changes in the table meanwhile."""
    before = {name: table[name]} if name in table else {}
    table[name] = value
    try:
        yield
    finally:
        del table[name]
        table.update(before)


def around(module: nn.Module, method: str, wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
    """`wrapper` takes the method, and then its arguments."""
    return replaced(vars(module), method, partial(wrapper, getattr(module, method)))


def modeling_files(model: nn.Module) -> list[dict[str, Any]]:
    """The globals of the files of transformers that define parts of the model."""
    names = {base.__module__ for kind in set(map(type, model.modules())) for base in kind.__mro__}
    return [vars(sys.modules[name]) for name in sorted(names) if name.startswith("transformers.models.")]
