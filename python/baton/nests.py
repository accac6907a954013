"""Takes the arrays out of a nest of dicts, lists and tuples, and puts them back."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from baton.error import Error

CONSTANTS = (bool, int, float, str, type(None))
# No batch is nested as deeply, but one that holds itself is.
DEEPEST = 32


@dataclass(frozen=True)
class Leaf:
    """An array. A single number is repeated for each sample."""

    name: str
    is_number: bool = False


@dataclass(frozen=True)
class Constant:
    name: str
    kind: type
    value: bool | int | float | str | None


@dataclass(frozen=True)
class Branch:
    kind: type
    items: tuple[tuple[Any, "Outline"], ...]


Outline = Leaf | Constant | Branch


def is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray)


def entries_of(value: Any) -> list[tuple[Any, Any]] | None:
    """None for what is no dict, list or tuple."""
    if isinstance(value, Mapping):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list | tuple) else None


def holds_arrays(value: Any, depth: int = DEEPEST) -> bool:
    return is_array(value) or (
        depth > 0 and any(holds_arrays(each, depth - 1) for _, each in entries_of(value) or ())
    )


def outline_of(value: Any, name: str, varying: Container[str], depth: int = DEEPEST) -> Outline:
    """The numbers whose names are in `varying` count as arrays."""
    value = value.item() if isinstance(value, np.generic) else value
    if is_array(value):
        return Leaf(name, value.ndim == 0)
    if type(value) in (int, float) and name in varying:
        return Leaf(name, is_number=True)
    if isinstance(value, CONSTANTS):
        return Constant(name, type(value), value)
    if (entries := entries_of(value)) is None or depth == 0:
        raise Error(
            f"'{name}' of a batch is a {type(value).__name__}",
            "give tensors, NumPy arrays, numbers and strings, in dicts, lists and tuples",
        )
    return Branch(
        dict if isinstance(value, Mapping) else type(value),
        tuple(
            (
                key,
                outline_of(
                    each, name + "_" + re.sub(r"\W", "_", str(key), flags=re.ASCII), varying, depth - 1
                ),
            )
            for key, each in entries
        ),
    )


def ends_of(outline: Outline) -> Iterator[Leaf | Constant]:
    if isinstance(outline, Branch):
        for _, item in outline.items:
            yield from ends_of(item)
    else:
        yield outline


def leaves_of(outline: Outline) -> list[Leaf]:
    return [each for each in ends_of(outline) if isinstance(each, Leaf)]


def values_in(value: Any, outline: Outline) -> Iterator[Any]:
    """One for each leaf."""
    if isinstance(outline, Branch):
        for key, item in outline.items:
            yield from values_in(value[key], item)
    elif isinstance(outline, Leaf):
        yield value


def nest_like(kind: type, entries: list[tuple[Any, Any]]) -> Any:
    if issubclass(kind, Mapping):
        return dict(entries)
    values = [value for _, value in entries]
    if hasattr(kind, "_fields"):
        return kind(*values)
    return tuple(values) if issubclass(kind, tuple) else values


def filled(outline: Outline, arrays: Mapping[str, Tensor]) -> Any:
    if isinstance(outline, Branch):
        return nest_like(outline.kind, [(key, filled(item, arrays)) for key, item in outline.items])
    return arrays[outline.name] if isinstance(outline, Leaf) else outline.value
