"""The caller's optimizer object, as the ranks need it."""

import inspect
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from baton.error import Error, summary_of
from baton.optim.state import master_type, pieces_of, state_from
from baton.optim.symbols import NeedsValue, Numbers, Untraceable, is_symbol
from baton.optim.tracing import Counters, Tracer, fingerprint, is_number, set_setting, settings_of
from baton.source_lines import at, line_of

UNFUSED = ("amsgrad", "maximize", "nesterov", "dampening")


class UserOptimizer:
    def __init__(self, optimizer: object, model: nn.Module) -> None:
        if not isinstance(optimizer, Optimizer):
            raise Error(f"the optimizer is a {type(optimizer).__name__}", "pass a torch.optim.Optimizer")
        self.optimizer = optimizer
        self.model = model
        self.name = type(optimizer).__name__
        # The hyperparameters whose values the step's operations depend on.
        self.fixed: set[str] = set()
        # These are of the latest trace, by the weights' ids.
        self.functions: dict[int, dict[str, Any]] = {}
        self.counters: Counters = {}
        self.refuse_what_no_trace_shows()

    def refusal(self, what: str, remedy: str) -> Error:
        return Error(f"the optimizer {self.name} cannot be traced, since it {what}", remedy)

    def refuse_what_no_trace_shows(self) -> None:
        optimizer = self.optimizer
        arguments = list(inspect.signature(type(optimizer).step).parameters.values())[1:]
        if any(each.default is each.empty and each.kind == each.POSITIONAL_OR_KEYWORD for each in arguments):
            raise self.refusal("needs a closure", "use one that steps on the gradients alone")
        if any(isinstance(value, Optimizer) for value in vars(optimizer).values()):
            raise self.refusal(
                "wraps another optimizer", "pass the inner one, and do the rest between two steps"
            )
        has_own_step = "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched")
        if has_own_step or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
            raise self.refusal(
                "has a hook on its step", "do that work between two steps, or in a subclass's step"
            )
        held = {id(weight) for weight in self.model.parameters()}
        for index, weight in self.trained():
            if id(weight) not in held:
                raise Error(
                    f"a parameter {list(weight.shape)} in the optimizer's group {index} is not the model's",
                    "make the optimizer from this model's parameters",
                )

    def trained(self) -> list[tuple[int, Tensor]]:
        """Each with the number of its group."""
        groups = enumerate(self.optimizer.param_groups)
        return [
            (index, weight) for index, group in groups for weight in group["params"] if weight.requires_grad
        ]

    @contextmanager
    def others_frozen(self) -> Iterator[None]:
        trained = {id(weight) for _, weight in self.trained()}
        with ExitStack() as undoing:
            for weight in self.model.parameters():
                if weight.requires_grad and id(weight) not in trained:
                    undoing.callback(weight.requires_grad_, True)
                    weight.requires_grad_(False)
            yield

    def numbers(self) -> Numbers:
        return [
            {
                key: int(value) if isinstance(value, int) else float(value)
                for key, value in settings_of(self.optimizer, group).items()
                if is_number(value) and key not in self.fixed
            }
            for group in self.optimizer.param_groups
        ]

    def fused_as(self, group: dict[str, Any]) -> str | None:
        """The ranks have a kernel of their own for these."""
        if type(self.optimizer) not in (SGD, Adam, AdamW) or any(group.get(key) for key in UNFUSED):
            return None
        return (
            "sgd"
            if type(self.optimizer) is SGD
            else "adamw"
            if group.get("decoupled_weight_decay")
            else "adam"
        )

    def constants_of(self, group: dict[str, Any]) -> Any:
        if fused := self.fused_as(group):
            return fused, not group.get("momentum")
        settings = settings_of(self.optimizer, group).items()
        return tuple(
            (
                key,
                (None if key not in self.fixed else float(value)) if is_number(value) else fingerprint(value),
            )
            for key, value in settings
        )

    def structure(self) -> Any:
        """All that a trace depends on, but for the state."""
        return [
            (list(map(id, group["params"])), self.constants_of(group))
            for group in self.optimizer.param_groups
        ]

    def write_trace(self, scratch: Path) -> dict[str, Any]:
        """Returns the flags that give it to the compiler."""
        self.refuse_what_no_trace_shows()
        while True:
            try:
                with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
                    self.trace()
                break
            except NeedsValue as need:
                self.fixed |= set(need.args)
            except Untraceable as why:
                raise self.refusal(why.args[0] + at(line_of(why)), why.args[1]) from None
            except Exception as error:
                remedy = (
                    "its step() must work on dense gradients, without a closure, with PyTorch's operators"
                )
                raise self.refusal(f"raises {summary_of(error)}{at(line_of(error))}", remedy) from error
        functions = list({id(function): function for function in self.functions.values()}.values())
        places = {id(function): place for place, function in enumerate(functions)}
        groups = {id(weight): index for index, weight in self.trained()}
        weights = {
            name: {"group": groups[id(weight)], "function": places[id(self.functions[id(weight)])]}
            for name, weight in self.model.named_parameters(remove_duplicate=False)
            if id(weight) in groups
        }
        file = scratch / "optimizer.json"
        file.write_text(
            json.dumps(
                {"name": self.name, "functions": functions, "groups": self.numbers(), "weights": weights}
            )
        )
        return {"optimizer_trace": file, "optimizer_states": self.count_of_state_tensors()}

    def trace(self) -> None:
        groups = self.optimizer.param_groups
        fused = {name: {"fused": name} for name in map(self.fused_as, groups) if name}
        self.functions |= {
            id(weight): fused[name]
            for index, weight in self.trained()
            if (name := self.fused_as(groups[index]))
        }
        states = [
            (index, weight, self.state_of(weight))
            for index, weight in self.trained()
            if not self.fused_as(groups[index])
        ]
        self.counters = {}
        if not states:
            return
        tracer = Tracer(self.optimizer, self.numbers())
        outcomes, self.counters = tracer.two_steps(states)
        functions: dict[Any, dict[str, Any]] = {}
        for (index, weight, state), outcome in zip(states, outcomes, strict=True):
            key = (
                outcome.digest,
                self.constants_of(groups[index]),
                tuple(map(fingerprint, vars(weight).values())),
            )
            if key not in functions:
                functions[key] = tracer.function_for(index, weight, state, outcome)
            self.functions[id(weight)] = functions[key]

    def state_of(self, weight: Tensor) -> dict[str, Any]:
        """As it is here, without a fetch from the ranks."""
        return dict.get(self.optimizer.state, weight, {})

    def count_of_state_tensors(self) -> int:
        """For the planner, in sizes of the weights."""
        counts = [
            sum(kind.startswith("state.") for kind in variant["state"]) if function["elementwise"] else 2
            for function in self.functions.values()
            for variant in function.get("variants", ())
        ]
        for group in self.optimizer.param_groups:
            if fused := self.fused_as(group):
                counts.append(2 if fused != "sgd" else int(bool(group["momentum"])))
        return max(counts, default=0)

    def pieces(self, weight: Tensor) -> dict[str, Tensor]:
        function = self.functions.get(id(weight))
        pieces = pieces_of(self.state_of(weight), weight, function) if function else {}
        return {kind: piece.to(master_type(piece.dtype, weight)) for kind, piece in pieces.items()}

    def has_step_for_its_state(self) -> bool:
        return all(
            tuple(sorted(self.pieces(weight))) in [variant["state"] for variant in function["variants"]]
            for _, weight in self.trained()
            if "variants" in (function := self.functions.get(id(weight), {}))
        )

    def take(self, weight: Tensor, pieces: dict[str, Tensor]) -> None:
        """Into the tensors that it has, which the caller may hold."""
        if pieces.get("second_moment") is not None and pieces.get("whole.step") == 0:
            return
        state = dict.setdefault(self.optimizer.state, weight, {})
        fresh = state_from(pieces, weight)
        for key, value in fresh.items():
            old = state.get(key)
            if isinstance(old, Tensor) and isinstance(value, Tensor) and old.shape == value.shape:
                old.data.copy_(value)
                fresh[key] = old
        state.clear()
        state.update(fresh)

    def state_tensors(self) -> Iterable[Tensor]:
        states = dict.values(self.optimizer.state)
        return [value for state in states for value in state.values() if isinstance(value, Tensor)]

    def after_step(self) -> None:
        """Does what its own step() would have done to the object."""
        numbers = self.numbers() if self.counters else []
        for (index, key), value in self.counters.items():
            group = self.optimizer.param_groups[index]
            set_setting(self.optimizer, group, key, value.compute(numbers) if is_symbol(value) else value)
        vars(self.optimizer)["_opt_called"] = True
