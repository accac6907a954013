"""Numbers that stay variables while an optimizer's step is traced."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol
from unittest.mock import patch

from torch import Tensor

# Those of each parameter group.
Numbers = list[dict[str, float]]

ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
MATH = {name: getattr(math, name) for name in ("sqrt", "exp", "log", "cos", "sin", "tanh", "pow")}


# These pass the optimizer's own `except Exception`.
class Untraceable(BaseException):
    """Its arguments are what the step does, and the remedy."""


class NeedsValue(BaseException):
    """The step needs these hyperparameters as plain numbers."""


@dataclass(frozen=True)
class Origin:
    """Values with equal digests are computed alike. `sources` are the weights and groups that they read."""

    digest: int
    sources: frozenset[tuple[str, int]] = frozenset()

    @staticmethod
    def of(*parts: Any) -> "Origin":
        digests = tuple(part.digest if isinstance(part, Origin) else repr(part) for part in parts)
        sources = (part.sources for part in parts if isinstance(part, Origin))
        return Origin(hash(digests), frozenset().union(*sources))


class Trace(Protocol):
    def add_number(self, name: str, operands: list[Any]) -> tuple[int, Origin]: ...

    def item(self, tensor: Tensor) -> "Symbol": ...

    def decide(self, condition: "Symbol") -> bool: ...


class Symbol:
    """`compute` gives its value from the hyperparameters `keys`, and is None if it depends on a tensor."""

    def __init__(
        self,
        trace: Trace,
        number: int,
        origin: Origin,
        kind: type,
        compute: Callable[[Numbers], Any] | None = None,
        keys: frozenset[str] = frozenset(),
    ) -> None:
        self.trace = trace
        self.number = number
        self.origin = origin
        self.kind = kind
        self.compute = compute
        self.keys = keys

    # So that isinstance(lr, float) takes the usual branch.
    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

    @classmethod
    def __torch_function__(cls, *_arguments: Any, **_keywords: Any) -> Any:
        """It makes PyTorch accept a Symbol as a number. The trace's mode takes the call."""
        return NotImplemented

    def __bool__(self) -> bool:
        return self.trace.decide(self)

    def __neg__(self) -> "Symbol":
        return apply("mul", self, -1)

    def __abs__(self) -> "Symbol":
        return apply("abs", self)

    def __float__(self) -> NoReturn:
        if self.compute is not None:
            raise NeedsValue(*self.keys)
        raise Untraceable(
            "needs a plain Python number that depends on the state or on a tensor",
            "use .item(), operators and the module math, in place of int() or NumPy",
        )

    __int__ = __index__ = __hash__ = __round__ = __floor__ = __ceil__ = __float__


def is_symbol(value: object) -> bool:
    return type(value) is Symbol


def apply(name: str, *operands: Any) -> Symbol:
    symbols = [each for each in operands if is_symbol(each)]
    function = MATH[name] if name in MATH and name != "pow" else getattr(operator, name)

    def compute(numbers: Numbers) -> Any:
        return function(*(each.compute(numbers) if is_symbol(each) else each for each in operands))

    is_whole = all(isinstance(each, int) for each in operands) and name not in (*MATH, "truediv")
    number, origin = symbols[0].trace.add_number(name, list(operands))
    return Symbol(
        symbols[0].trace,
        number,
        origin,
        int if is_whole or name in COMPARISONS else float,
        compute if all(each.compute for each in symbols) else None,
        frozenset().union(*(each.keys for each in symbols)),
    )


def method_for(name: str, *, is_reflected: bool) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return apply(name, other, self) if is_reflected else apply(name, self, other)

    return method


for _name in (*ARITHMETIC, *COMPARISONS):
    setattr(Symbol, f"__{_name}__", method_for(_name, is_reflected=False))
for _name in ARITHMETIC:
    setattr(Symbol, f"__r{_name}__", method_for(_name, is_reflected=True))


@contextmanager
def symbolic_math(trace: Trace, optimizer: type) -> Iterator[None]:
    """Lets `math`, and in the optimizer's own modules `float`, take a Symbol or a tensor."""

    class Float(type):
        def __call__(cls, value: Any = 0.0) -> Any:
            number = trace.item(value) if isinstance(value, Tensor) else value
            return apply("truediv", number, 1) if is_symbol(number) else float(number)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, float)

    def function_for(name: str) -> Callable[..., Any]:
        def function(*given: Any) -> Any:
            operands = [trace.item(each) if isinstance(each, Tensor) else each for each in given]
            is_known = len(operands) == (2 if name == "pow" else 1) and any(map(is_symbol, operands))
            return apply(name, *operands) if is_known else MATH[name](*operands)

        return function

    with ExitStack() as undoing:
        for name in MATH:
            undoing.enter_context(patch.object(math, name, function_for(name)))
        names = {
            kind.__module__ for kind in optimizer.__mro__[:-1] if not kind.__module__.startswith("torch.")
        }
        for module in filter(None, map(sys.modules.get, names)):
            if "float" not in vars(module):
                vars(module)["float"] = Float("float", (), {})
                undoing.callback(vars(module).pop, "float")
            for name, value in list(vars(module).items()):
                if name in MATH and value is MATH[name]:
                    undoing.enter_context(patch.object(module, name, function_for(name)))
        yield
