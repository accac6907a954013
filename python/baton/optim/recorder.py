"""Records the ATen calls of an optimizer's step, on tensors without contents."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from baton.declared import TYPES
from baton.optim.symbols import Numbers, Origin, Symbol, Untraceable, is_symbol

aten = torch.ops.aten
Instruction = dict[str, Any]

TYPE_NAMES = {dtype: name for name, dtype in TYPES.items()} | {
    torch.complex64: "c64",
    torch.complex128: "c128",
}
MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
# PyTorch does not tag these as pointwise.
KEEP_ELEMENTS_APART = (
    *("alias", "clone", "copy", "detach", "fill", "masked_fill", "scalar_tensor", "to_copy", "zero"),
    *("empty_like", "full_like", "ones_like", "zeros_like", "zeros", "ones", "full", "local_scalar_dense"),
)
LARGEST_CONSTANT = 4096
ONE_AT_A_TIME = "update each parameter from its own gradient and state; clip_norm= clips by the norm of all"


class Undecided(BaseException):
    """The step has come to a branch beyond the given decisions."""


class NotElementwise(BaseException):
    pass


def is_pointwise(func: Any) -> bool:
    name = func._schema.name.removeprefix("aten::").removeprefix("_foreach").strip("_")
    plain = getattr(aten, name, None)
    tags = [tag for overload in (plain.overloads() if plain else ()) for tag in getattr(plain, overload).tags]
    is_foreach = func._schema.name.startswith("aten::_foreach") and name not in ("max", "min")
    return name in KEEP_ELEMENTS_APART or torch.Tag.pointwise in (
        tags if is_foreach or func._schema.is_mutable else func.tags
    )


class Recorder(TorchDispatchMode):
    """Takes the branches of `decisions`, or without any those of `numbers`.

    With `shape`, it raises NotElementwise unless the step could run on a flat part of such a weight.
    """

    def __init__(self, numbers: Numbers, decisions: Sequence[bool] | None, shape: torch.Size | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.hyperparameters = numbers
        self.decisions = None if decisions is None else list(decisions)
        self.shape = shape
        self.instructions: list[Instruction] = []
        self.count = 0
        self.values: dict[int, tuple[int, Tensor]] = {}
        self.storages: dict[int, Origin] = {}
        self.decided: dict[Origin, bool] = {}
        # ATen takes no Symbol, so an unusual float stands for each during one call.
        self.stand_ins: dict[float, Symbol] = {}
        self.unseen: set[float] = set()

    def next_number(self) -> int:
        self.count += 1
        for instruction in self.instructions[-1:]:
            instruction.setdefault("results", []).append(self.count - 1)
        return self.count - 1

    def define(self, tensor: Tensor, origin: Origin) -> Tensor:
        self.values[id(tensor)] = self.next_number(), tensor
        self.storages.setdefault(tensor.untyped_storage()._cdata, origin)
        if self.shape is not None and tensor.shape not in ((), self.shape):
            raise NotElementwise
        return tensor

    def origin_of(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            geometry = (value.shape, value.stride(), value.storage_offset(), value.dtype)
            return Origin.of(self.storages[value.untyped_storage()._cdata], geometry)
        return value.origin if is_symbol(value) else value

    def spelled(self, value: Any) -> Any:
        if is_symbol(value):
            return {"value": value.number}
        if isinstance(value, Tensor):
            return {"value": self.values[id(value)][0]}
        if isinstance(value, list | tuple):
            return [self.spelled(each) for each in value]
        if isinstance(value, torch.dtype):
            return {"dtype": TYPE_NAMES[value]}
        if isinstance(value, torch.memory_format):
            return MEMORY_FORMATS.index(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if isinstance(value, complex):
            raise Untraceable("computes with a complex Python number", "use its real and imaginary parts")
        return None if isinstance(value, torch.device | torch.layout) else value

    def add(self, name: str, operands: list[Any], **more: Any) -> Origin:
        self.instructions.append({"op": name, "arguments": self.spelled(operands), **more})
        origin = Origin.of(name, *map(self.origin_of, tree_leaves(operands)))
        if sum(kind == "weight" for kind, _ in origin.sources) > 1:
            raise Untraceable("combines values of several parameters", ONE_AT_A_TIME)
        return origin

    def add_number(self, name: str, operands: list[Any]) -> tuple[int, Origin]:
        origin = self.add(name, operands)
        return self.next_number(), origin

    def item(self, tensor: Tensor) -> Symbol:
        with torch._C.DisableTorchFunction():
            if self.shape is not None and tensor.ndim > 0:
                raise NotElementwise
            kind = float if tensor.is_floating_point() else int
            return Symbol(self, *self.add_number("aten::_local_scalar_dense", [tensor]), kind)

    def decide(self, condition: Symbol) -> bool:
        if condition.origin not in self.decided:
            self.add("if", [condition])
            if self.decisions == []:
                raise Undecided
            if self.decisions is None:
                outcome = bool(condition.compute and condition.compute(self.hyperparameters))
            else:
                outcome = self.decisions.pop(0)
            self.decided[condition.origin] = outcome
        return self.decided[condition.origin]

    def stand_in(self, value: Any) -> Any:
        if not is_symbol(value):
            return value
        number = 0.618033988749894 + len(self.stand_ins) * 1e-9
        self.stand_ins[number] = value
        self.unseen.add(number)
        return number

    def constant(self, value: Any) -> Any:
        if not isinstance(value, Tensor) or id(value) in self.values:
            return value
        if isinstance(value, nn.Parameter):
            raise Untraceable("reads another parameter than the one that it updates", ONE_AT_A_TIME)
        if value.is_meta or value.numel() > LARGEST_CONSTANT:
            raise Untraceable("reads a tensor that is not in its state", "keep it in self.state[parameter]")
        if self.shape is not None and value.ndim > 0:
            raise NotElementwise
        with _disable_current_modes():
            origin = self.add("constant", [value.flatten().tolist(), list(value.shape), value.dtype])
            return self.define(torch.empty(value.shape, dtype=value.dtype, device="meta"), origin)

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func.namespace == "profiler":
            return func(*args, **(kwargs or {}))
        if func.namespace != "aten":
            raise Untraceable(
                f"calls {func}, which is no operator of ATen", "write it with PyTorch's operators"
            )
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise Untraceable(
                "draws random numbers, which would differ between the ranks", "leave the noise out"
            )
        if func is aten.lift_fresh.default:
            return self.constant(args[0])
        if func is aten._local_scalar_dense.default:
            return self.stand_in(self.item(self.constant(args[0])))
        if not func._schema.name.startswith("aten::_foreach"):
            return self.call(func, args, kwargs or {})
        count = max(len(each) for each in args if isinstance(each, list | tuple))
        results = [
            self.call(
                func, [[each[i]] if isinstance(each, list | tuple) else each for each in args], kwargs or {}
            )
            for i in range(count)
        ]
        return tree_leaves(results) if func._schema.returns else None

    def call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        def symbol_for(value: Any) -> Any:
            if type(value) is not float or value not in self.stand_ins:
                return value
            self.unseen.discard(value)
            return self.stand_ins[value]

        formals = func._schema.arguments
        given = dict(zip((each.name for each in formals), args, strict=False)) | kwargs
        written = tree_leaves([given.get(each.name) for each in formals if each.is_write])
        if any(id(tensor) not in self.values for tensor in written):
            raise Untraceable("changes a tensor that is not in its state", "keep it in self.state[parameter]")
        given = tree_map(self.constant, given)
        if any(each.name == "device" for each in formals):
            given |= {"device": torch.device("meta"), "pin_memory": None}
        if self.shape is not None and (not is_pointwise(func) or given.get("size")):
            raise NotElementwise
        result = func(**given)
        operands = [tree_map(symbol_for, given.get(each.name, each.default_value)) for each in formals]
        origin = self.add(func.name(), operands)
        self.storages |= {tensor.untyped_storage()._cdata: origin for tensor in written}
        for index, tensor in enumerate(tree_leaves(result) if func._schema.returns else ()):
            self.define(tensor, Origin.of(origin, index))
        return result


class Swapper(TorchFunctionMode):
    """Puts the recorder's tensors in place of the real parameters, which are never changed."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.data: dict[int, Tensor] = {}
        self.gradients: dict[int, Tensor | None] = {}

    def swapped(self, value: Any) -> Any:
        return self.data.get(id(value), value)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return self.attribute(func, func.__self__.__name__, *args)
        recorder = self.recorder
        args, kwargs = tree_map(self.swapped, (list(args), kwargs or {}))
        if name in ("item", "__bool__"):
            symbol = recorder.item(recorder.constant(args[0]))
            return symbol if name == "item" else bool(symbol)
        if name in ("__float__", "__int__", "__index__", "tolist", "numpy", "__array__"):
            float(recorder.item(recorder.constant(args[0])))
        if func in (torch.tensor, torch.as_tensor):
            kwargs.pop("device", None)
            func = torch.scalar_tensor if is_symbol(args[0]) else func
        if name == "__setitem__" and getattr(args[1], "dtype", None) == torch.bool:
            is_fill = isinstance(args[2], int | float) and args[1].shape == args[0].shape
            func = Tensor.masked_fill_ if is_fill else func
        symbols = [each for each in tree_leaves((args, kwargs)) if is_symbol(each)]
        args, kwargs = tree_map(recorder.stand_in, (args, kwargs))
        try:
            result = func(*args, **kwargs)
        except TypeError:
            # It may want an integer.
            for symbol in (each for each in symbols if each.kind is int):
                float(symbol)
            raise
        for number in recorder.unseen:
            float(recorder.stand_ins[number])
        return result

    def attribute(self, access: Callable[..., Any], name: str, tensor: Tensor, *value: Any) -> Any:
        if name == "grad" and id(tensor) in self.gradients:
            if value:
                self.gradients[id(tensor)] = self.swapped(value[0])
            return self.gradients[id(tensor)]
        if name == "data":
            if value:
                self.data[id(tensor)] = self.swapped(value[0])
            return self.swapped(tensor).detach()
        is_of_parameter = name in ("requires_grad", "is_leaf") and not value
        return access(tensor if is_of_parameter else self.swapped(tensor), *value)
