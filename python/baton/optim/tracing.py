"""Traces an optimizer's step into one update function for each kind of weight."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from baton.nests import CONSTANTS
from baton.optim.recorder import (
    ONE_AT_A_TIME,
    TYPE_NAMES,
    Instruction,
    NotElementwise,
    Recorder,
    Swapper,
    Undecided,
)
from baton.optim.state import State, kind_of, master_type
from baton.optim.symbols import Numbers, Origin, Symbol, Untraceable, is_symbol, symbolic_math

MOST_VARIANTS, MOST_BRANCHES = 8, 10
NO_SETTINGS = ("params", "param_names", "state", "param_groups", "_opt_called")
# These choose among implementations of the same step.
IMPLEMENTATION = ("foreach", "fused", "capturable")
OWN = "self."

# By group and key: the next value of each hyperparameter that the step changes.
Counters = dict[tuple[int, str], Any]


def attributes_of(optimizer: Optimizer) -> dict[str, Any]:
    return {key: value for key, value in vars(optimizer).items() if key not in (*NO_SETTINGS, "step")}


def settings_of(optimizer: Optimizer, group: dict[str, Any]) -> dict[str, Any]:
    """A group's entries and the optimizer's attributes. A pair such as `betas` gives one for each item."""
    attributes = {OWN + key: value for key, value in attributes_of(optimizer).items()}
    settings: dict[str, Any] = {}
    for key, value in (group | attributes).items():
        if key in NO_SETTINGS:
            continue
        is_pair = type(value) in (tuple, list) and key in group and value
        settings |= {f"{key}.{index}": item for index, item in enumerate(value)} if is_pair else {key: value}
    return settings


def is_number(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not value.requires_grad and not value.is_meta
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def set_setting(optimizer: Optimizer, group: dict[str, Any], key: str, value: Any) -> None:
    name, _, index = key.rpartition(".")
    if key.startswith(OWN):
        vars(optimizer)[key.removeprefix(OWN)] = value
    elif key not in group and name in group:
        group[name] = type(group[name])(
            value if str(at) == index else old for at, old in enumerate(group[name])
        )
    else:
        group[key] = value


def copy_of(value: Any) -> Any:
    if type(value) is dict:
        return {key: copy_of(item) for key, item in value.items()}
    return type(value)(map(copy_of, value)) if type(value) in (list, set) else value


def fingerprint(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple((fingerprint(key), fingerprint(item)) for key, item in value.items())
    if isinstance(value, list | tuple | set):
        return tuple(map(fingerprint, value))
    return repr(value) if type(value) in CONSTANTS else id(value)


class Trial:
    """A copy of an optimizer for some of its weights, which steps on tensors without contents."""

    def __init__(
        self, optimizer: Optimizer, recorder: Recorder, states: Sequence[tuple[int, Tensor, State]]
    ) -> None:
        """Each of `states` is a group, a weight and its state. The ranks run traces of one weight."""
        self.recorder = recorder
        self.swapper = Swapper(recorder)
        self.weights = [weight for _, weight, _ in states]
        self.twin: Any = object.__new__(type(optimizer))
        vars(self.twin).update(copy_of(attributes_of(optimizer)), state=defaultdict(dict))
        self.groups: dict[int, dict[str, Any]] = {}
        for index, weight, state in states:
            if index not in self.groups:
                group = optimizer.param_groups[index]
                self.groups[index] = copy_of(group | {"params": []}) | dict.fromkeys(
                    group.keys() & IMPLEMENTATION, False
                )
            self.groups[index]["params"].append(weight)
            self.add_weight(weight, state)
        self.twin.param_groups = list(self.groups.values())
        for index, group in self.groups.items():
            for key in recorder.hyperparameters[index]:
                set_setting(self.twin, group, key, self.hyperparameter(index, key))
        self.at_first = {index: settings_of(self.twin, group) for index, group in self.groups.items()}

    def new_tensor(self, name: str, weight: Tensor, like: Tensor) -> Tensor:
        tensor = torch.empty(like.shape, dtype=master_type(like.dtype, weight), device="meta")
        return self.recorder.define(tensor, Origin(hash(name), frozenset({("weight", id(weight))})))

    def add_weight(self, weight: Tensor, state: State) -> None:
        self.swapper.data[id(weight)] = self.new_tensor("weight", weight, weight)
        self.swapper.gradients[id(weight)] = self.new_tensor("gradient", weight, weight)
        entries = sorted((self.kind_of(key, value, weight), key) for key, value in state.items())
        tensors = {
            key: self.new_tensor(
                kind, weight, state[key] if "=" not in kind else torch.empty((), dtype=torch.float64)
            )
            for kind, key in entries
        }
        for kind, key in entries:
            value = tensors[key] if "=" not in kind else state[key]
            if kind.endswith(("=int", "=float")):
                value = self.recorder.item(tensors[key])
                value.kind = int if kind.endswith("=int") else float
            self.twin.state[weight][key] = value

    def kind_of(self, key: str, value: Any, weight: Tensor) -> str:
        return kind_of(key, value, weight, is_elementwise=self.recorder.shape is not None)

    def hyperparameter(self, index: int, key: str) -> Symbol:
        number, origin = self.recorder.add_number("hyperparameter", [key])
        origin = Origin(origin.digest, frozenset(() if key.startswith(OWN) else {("group", index)}))
        kind = type(self.recorder.hyperparameters[index][key])
        return Symbol(
            self.recorder, number, origin, kind, lambda numbers: numbers[index][key], frozenset({key})
        )

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with self.swapper, self.recorder, symbolic_math(self.recorder, type(self.twin)):
            yield

    def step(self) -> Counters:
        before = {index: fingerprint(settings) for index, settings in self.others().items()}
        for weight in self.weights:
            if self.swapper.gradients[id(weight)] is None:
                self.swapper.gradients[id(weight)] = self.new_tensor("gradient", weight, weight)
        with self.tracing():
            type(self.twin).step(self.twin)
        remedy = "keep all that changes in self.state[parameter]"
        if any(not isinstance(key, Tensor) for key in self.twin.state):
            raise Untraceable("keeps state that belongs to no parameter", remedy)
        counters = {}
        for index, group in self.groups.items():
            for key, value in settings_of(self.twin, group).items():
                if value is self.at_first[index].get(key, NotImplemented):
                    continue
                if not (value.compute if is_symbol(value) else type(value) in (int, float)):
                    raise Untraceable(
                        f"changes {key if key.startswith(OWN) else f'its group entry {key!r}'}", remedy
                    )
                counters[index, key] = value
        if before != {index: fingerprint(settings) for index, settings in self.others().items()}:
            raise Untraceable("changes a list or a dict outside its state", remedy)
        return counters

    def others(self) -> dict[int, list[Any]]:
        return {
            index: [value for value in settings.values() if isinstance(value, dict | list | set)]
            for index, settings in self.at_first.items()
        }

    def state_of(self, weight: Tensor) -> State:
        return {key: self.swapper.swapped(value) for key, value in self.twin.state[weight].items()}

    def outcome(self, weight: Tensor) -> Origin:
        values = [
            self.swapper.swapped(weight),
            *(item for entry in self.state_of(weight).items() for item in entry),
        ]
        return Origin.of(*(self.recorder.origin_of(self.recorder.constant(value)) for value in values))


class Tracer:
    def __init__(self, optimizer: Optimizer, numbers: Numbers) -> None:
        self.optimizer = optimizer
        self.numbers = numbers

    def two_steps(self, states: Sequence[tuple[int, Tensor, State]]) -> tuple[list[Origin], Counters]:
        """How each weight comes out of them. The first step often only makes the state."""
        trial = Trial(self.optimizer, Recorder(self.numbers, None, None), states)
        counters = trial.step()
        trial.step()
        outcomes = [trial.outcome(weight) for _, weight, _ in states]
        for (index, weight, _), outcome in zip(states, outcomes, strict=True):
            if not outcome.sources <= {("group", index), ("weight", id(weight))}:
                raise Untraceable(
                    "reads another parameter or group than the one that it updates", ONE_AT_A_TIME
                )
        return outcomes, counters

    def function_for(self, index: int, weight: Tensor, state: State, outcome: Origin) -> dict[str, Any]:
        if self.two_steps([(index, weight, state)])[0] != [outcome]:
            raise Untraceable(
                "updates a parameter differently beside others than alone, or differently in each call",
                "keep what changes in self.state[parameter], and use a group for each kind of parameter",
            )
        try:
            return self.variants(index, weight, state, weight.shape or None)
        except NotElementwise:
            return self.variants(index, weight, state, None)

    def variants(self, index: int, weight: Tensor, first: State, shape: torch.Size | None) -> dict[str, Any]:
        """One for each set of names that the state may come to have."""
        states: dict[tuple[str, ...], State] = {}
        countings = set()

        def note(state: State) -> dict[str, Any]:
            by_kind = {
                kind_of(*entry, weight, is_elementwise=shape is not None): entry[1] for entry in state.items()
            }
            known = states.setdefault(tuple(sorted(by_kind)), state)
            shapes_differ = any(
                getattr(known[key], "shape", 0) != getattr(state[key], "shape", 0) for key in state
            )
            if shapes_differ or len(states) > MOST_VARIANTS:
                raise Untraceable(
                    "has a state that keeps changing its form", "make all of it in the first step"
                )
            return by_kind

        def block(state: State, decisions: list[bool], start: int) -> list[Instruction]:
            if len(decisions) > MOST_BRANCHES:
                raise Untraceable(
                    f"has more than {MOST_BRANCHES} branches on numbers", "use torch.where or clamp"
                )
            recorder = Recorder(self.numbers, decisions, shape)
            trial = Trial(self.optimizer, recorder, [(index, weight, state)])
            try:
                counters = trial.step()
            except Undecided:
                end = len(recorder.instructions)
                for name, decision in (("then", True), ("else", False)):
                    recorder.instructions[-1][name] = block(state, [*decisions, decision], end)
            except (ValueError, LookupError, AssertionError) as error:
                recorder.add("raise", [repr(error)])
            else:
                countings.add(Origin.of(*counters, *map(recorder.origin_of, counters.values())))
                result = {
                    kind: recorder.spelled(
                        0 if isinstance(value, bool | str | None) else recorder.constant(value)
                    )
                    for kind, value in note(trial.state_of(weight)).items()
                }
                recorder.add("return", [trial.swapper.swapped(weight)], state=result)
            return recorder.instructions[start:]

        note(first)
        variants: list[dict[str, Any]] = []
        while len(variants) < len(states):
            kinds, state = list(states.items())[len(variants)]
            variants.append({"state": kinds, "body": block(state, [], 0)})
        if len(countings) > 1:
            raise Untraceable(
                "changes a hyperparameter only in some steps", "keep it in self.state[parameter]"
            )
        dtype = TYPE_NAMES[master_type(weight.dtype, weight)]
        return {"elementwise": shape is not None, "dtype": dtype, "variants": variants}
