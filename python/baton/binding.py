"""Decides which entry of a batch goes where."""

import difflib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from baton.error import Error
from baton.nests import CONSTANTS, holds_arrays
from baton.spelling import check_names

Arrays = dict[str, Tensor]
Loss = str | Callable[[Any, Tensor], Tensor] | None
TARGET_NAMES = ("target", "labels", "label", "y")
LIKENESS = 0.9


@dataclass(frozen=True)
class Binding:
    """The names of the entries that `forward` takes in order and under each keyword, and of the target."""

    in_order: tuple[str, ...]
    by_keyword: tuple[tuple[str, str], ...]
    target: str | None
    # What is exported in place of the model's own call.
    call: Callable[..., Any] | None = field(default=None, compare=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.in_order, *(name for _, name in self.by_keyword))

    @property
    def names(self) -> tuple[str, ...]:
        return self.inputs if self.target is None else (*self.inputs, self.target)


def items_of(batch: Any) -> Sequence[Any]:
    return batch if isinstance(batch, tuple | list) else [batch]


def bind(model: nn.Module, batch: Any, has_loss: bool) -> Binding:
    check_names((name for name, _ in model.named_modules()), "module")
    check_names((name for name, _ in (*model.named_parameters(), *model.named_buffers())), "weight")
    parameters = inspect.signature(model.forward).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if isinstance(batch, Mapping):
        check_names((name for name, value in batch.items() if holds_arrays(value)), "array")
        return bind_by_name(batch, named, any(each.kind == each.VAR_KEYWORD for each in parameters), has_loss)
    count = len(items_of(batch)) - has_loss
    required = [each.name for each in named if each.default is each.empty]
    takes_any_count = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    if count < max(1, len(required)) or (count > len(named) and not takes_any_count):
        raise Error(
            f"a batch has {count} arrays{' before its target' * has_loss}, "
            f"but the model takes ({', '.join(each.name for each in named)})",
            "give one array for each argument; with loss=, the last one is its target",
        )
    names = [each.name for each in named[:count]]
    if len(names) < count or (has_loss and "target" in names):
        names = [f"input{index}" for index in range(count)]
    return Binding(tuple(names), (), "target" if has_loss else None)


def required_arguments(model: nn.Module) -> int:
    parameters = inspect.signature(model.forward).parameters.values()
    return max(1, sum(each.default is each.empty and each.kind != each.VAR_KEYWORD for each in parameters))


def refuse_misspelt(unknown: Sequence[str], unfed: Sequence[str]) -> None:
    """The model would run without that argument, as without its mask."""
    for name in unknown:
        for argument in difflib.get_close_matches(name.lower(), unfed, cutoff=LIKENESS):
            raise Error(
                f"the data has an array '{name}', which forward does not take, and none for its '{argument}'",
                f"name that array '{argument}', or leave it out",
            )


def bind_by_name(
    batch: Mapping[str, Any], named: Sequence[inspect.Parameter], takes_any_name: bool, has_loss: bool
) -> Binding:
    known = [each.name for each in named]

    def counts(name: str, value: Any) -> bool:
        """Batches often carry each sample's text beside their arrays."""
        is_constant = isinstance(value, CONSTANTS) and value is not None
        return holds_arrays(value) or name in known or (is_constant and takes_any_name)

    names = [name for name, value in batch.items() if counts(name, value)]
    target = None
    if has_loss:
        unknown = [name for name in names if name not in known and holds_arrays(batch[name])]
        candidates = [name for name in TARGET_NAMES if holds_arrays(batch.get(name))] or unknown
        if not candidates or (candidates is unknown and len(unknown) > 1):
            raise Error(
                f"cannot tell which of {', '.join(names)} is the target of the loss",
                "name that array 'target'",
            )
        target = candidates[0]
        names.remove(target)
    taken = [name for name in names if name in known]
    # Where there is one of each, nothing can be mixed up.
    if len(names) == 1 and not taken and (known or not takes_any_name):
        return Binding(tuple(names), (), target)
    if missing := [each.name for each in named if each.default is each.empty and each.name not in names]:
        raise Error(
            f"the model takes '{missing[0]}', but the data has the arrays {', '.join(names)}",
            "name each array after the argument of forward that it feeds",
        )
    keywords = {name: name for name in (names if takes_any_name else taken)}
    # As transformers' collators rename it.
    if "label" in names and "label" not in known and "labels" in known and "labels" not in names:
        keywords.pop("label", None)
        keywords["labels"] = "label"
    refuse_misspelt(
        [name for name in names if name not in known and keywords.get("labels") != name],
        [name for name in known if name not in keywords],
    )
    if passed_over := [name for name in names if name not in keywords.values()]:
        print(
            f"warning: forward takes no {', '.join(passed_over)}, so training does not read that",
            file=sys.stderr,
        )
    return Binding((), tuple(keywords.items()), target)


def samples_in(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))
