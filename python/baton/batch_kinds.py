"""What a program is compiled for of a batch, besides its sizes: its nest, its constants and its samples."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from baton.binding import Arrays, Binding, items_of, samples_in
from baton.error import Error
from baton.nests import (
    Constant,
    Leaf,
    Outline,
    ends_of,
    filled,
    holds_arrays,
    is_array,
    leaves_of,
    outline_of,
    values_in,
)


@dataclass(frozen=True)
class BatchKind:
    binding: Binding
    # One for each of the binding's names.
    outlines: tuple[Outline, ...]
    # The arrays whose first axis has several rows for each sample, and how many. None where the first axes
    # are unrelated, as a graph's are. The whole batch is then one sample.
    rows: tuple[tuple[str, int], ...] | None = ()

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for outline in self.outlines for leaf in leaves_of(outline)]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(leaf.name for leaf in self.leaves)

    @property
    def slots(self) -> tuple[str, ...]:
        """The arrays whose second axis counts slots for images, and no tokens."""
        return ()

    def telling_first(self, arrays: Arrays) -> torch.Tensor:
        """An order of the samples in which those come first that use most of the model."""
        return torch.arange(samples_in(arrays))

    def around_call(self, arrays: Arrays) -> AbstractContextManager[None]:
        """Around the call of the model on their `entries`."""
        return nullcontext()

    def is_plain(self, entry: str) -> bool:
        """Whether it is an array with a row for each sample."""
        outline = self.outlines[self.binding.names.index(entry)]
        return outline == Leaf(entry) and self.rows is not None and entry not in dict(self.rows)

    def calling(self, call: Callable[..., Any]) -> "BatchKind":
        """Without its target."""
        binding = replace(self.binding, call=call, target=None)
        return replace(self, binding=binding, outlines=self.outlines[: len(binding.names)])

    def by_sample(self, arrays: Arrays) -> Arrays:
        """Gives each array the samples as its first axis."""
        rows = dict(self.rows or ())
        first = next(leaf.name for leaf in self.leaves if not leaf.is_number)
        samples = 1 if self.rows is None else len(arrays[first]) // rows.get(first, 1)
        result = dict(arrays)
        for leaf in self.leaves:
            if leaf.is_number:
                result[leaf.name] = arrays[leaf.name].repeat(samples)
            elif self.rows is None or leaf.name in rows:
                result[leaf.name] = arrays[leaf.name].unflatten(
                    0, (samples, len(arrays[leaf.name]) // samples)
                )
        return result

    def entries(self, arrays: Arrays) -> dict[str, Any]:
        """The way back from `by_sample` to what the loader gave, for the entries whose arrays are there."""
        own = dict(arrays)
        for leaf in (leaf for leaf in self.leaves if leaf.name in arrays):
            if leaf.is_number or self.rows is None:
                own[leaf.name] = arrays[leaf.name][0]
            elif leaf.name in dict(self.rows):
                own[leaf.name] = arrays[leaf.name].flatten(0, 1)
        return {
            name: filled(outline, own)
            for name, outline in zip(self.binding.names, self.outlines, strict=True)
            if all(leaf.name in own for leaf in leaves_of(outline))
        }

    def text(self) -> str:
        ends = [end for outline in self.outlines for end in ends_of(outline)]
        return ", ".join(
            f"{end.name}={end.value!r:.40}" if isinstance(end, Constant) else end.name for end in ends
        )


def flat_kind(binding: Binding) -> BatchKind:
    """Of the arrays of a file."""
    return BatchKind(binding, tuple(map(Leaf, binding.names)))


def in_one_order(binding: Binding) -> Binding:
    return replace(binding, by_keyword=tuple(sorted(binding.by_keyword)))


def rows_for(counts: Mapping[str, int]) -> tuple[tuple[str, int], ...] | None:
    samples = min(counts.values())
    if samples == 0 or any(count % samples for count in counts.values()):
        return None
    return tuple((name, count // samples) for name, count in counts.items() if count != samples)


class BatchKinds:
    """What a batch shows to vary, as a number or the ratio of two first axes, stays so for all later ones."""

    def __init__(self, bind: Callable[[Any], Binding]) -> None:
        self.bind = bind
        self.bindings: dict[Any, Binding] = {}
        self.numbers: dict[str, Any] = {}
        self.varying: set[str] = set()
        self.latest: dict[tuple[Binding, tuple[Outline, ...]], BatchKind] = {}

    def binding_of(self, batch: Any) -> Binding:
        entries = batch.items() if isinstance(batch, Mapping) else enumerate(items_of(batch))
        key = tuple((name, holds_arrays(value) or type(value)) for name, value in entries)
        if key not in self.bindings:
            binding = self.bind(batch)
            # A dict's order is no reason to compile again.
            alike = (each for each in self.bindings.values() if in_one_order(each) == in_one_order(binding))
            self.bindings[key] = next(alike, binding)
        return self.bindings[key]

    def outlines_of(self, values: Mapping[str, Any]) -> tuple[Outline, ...]:
        outlines = tuple(outline_of(value, name, self.varying) for name, value in values.items())
        changed = {
            end.name
            for outline in outlines
            for end in ends_of(outline)
            if isinstance(end, Constant)
            and end.kind in (int, float)
            and self.numbers.setdefault(end.name, end.value) != end.value
        }
        self.varying |= changed
        return self.outlines_of(values) if changed else outlines

    def read(self, batch: Any, place: str) -> tuple[BatchKind, Arrays]:
        """The arrays are on the CPU, in the shapes that the batch has. `place` names it in messages."""
        try:
            binding = self.binding_of(batch)
        except Error as error:
            raise Error(f"{place}: {error.message}", error.help) from None
        given = [batch[name] for name in binding.names] if isinstance(batch, Mapping) else items_of(batch)
        outlines = self.outlines_of(dict(zip(binding.names, given, strict=True)))
        leaves = [leaf for outline in outlines for leaf in leaves_of(outline)]
        values = [
            each for value, outline in zip(given, outlines, strict=True) for each in values_in(value, outline)
        ]
        arrays = {leaf.name: tensor_of(value) for leaf, value in zip(leaves, values, strict=True)}
        if len(arrays) < len(leaves):
            name = Counter(leaf.name for leaf in leaves).most_common(1)[0][0]
            raise Error(f"two arrays of {place} would both be named '{name}'", "give one of them another key")
        counts = {name: len(array) for name, array in arrays.items() if array.ndim > 0}
        if not counts:
            raise Error(
                f"{place} has no array for the model, but only {BatchKind(binding, outlines).text()}",
                "give tensors or NumPy arrays, with the samples along their first axis",
            )
        rows = rows_for(counts)
        kind = self.latest.setdefault((binding, outlines), BatchKind(binding, outlines, rows))
        if kind.rows not in (rows, None):
            kind = self.latest[binding, outlines] = replace(kind, rows=None)
        return kind, arrays


def tensor_of(value: Any) -> torch.Tensor:
    if isinstance(value, np.ndarray):
        value = np.require(value, requirements="C")
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return tensor.detach().cpu().contiguous()


def whole_arrays(data: Mapping[str, Any], binding: Binding, place: str) -> Arrays:
    """Of a dict that holds all samples."""
    if missing := [name for name in binding.names if name not in data]:
        raise Error(
            f"{place} has {', '.join(map(str, data))}, and no {missing[0]}", "give it the same arrays"
        )
    for name in binding.names:
        if not is_array(value := data[name]) or value.ndim == 0:
            kind = "a single number" if is_array(value) else f"a {type(value).__name__}"
            raise Error(
                f"'{name}' of {place} is {kind}, and no array with an entry for each sample",
                "give tensors or NumPy arrays, or pass a list of batches, which may hold more",
            )
    arrays = {name: tensor_of(data[name]) for name in binding.names}
    if len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{len(array)} in '{name}'" for name, array in arrays.items())
        raise Error(f"the samples of {place} are {counts}", "give every array one entry for each sample")
    return arrays
