"""What an export assumes of the sizes of a batch: trip counts, remainders and thresholds."""

import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv, ShapeGuardPythonPrinter

from baton.source_lines import is_in_model, line_among

Shapes = Mapping[str, Sequence[int]]
SIZE = re.compile(r"L\['(\w+)'\]\.size\(\)\[(\d+)\]")


@contextmanager
def noting_lines(environments: list[ShapeEnv]) -> Iterator[None]:
    """Around an export. Its guards get the line of the model, and not that of PyTorch's shape rule."""

    def innermost_of_model(environment: ShapeEnv) -> FrameType | None:
        environments[:] = [environment]
        frame: FrameType | None = sys._getframe()
        while frame and not is_in_model(frame.f_code.co_filename):
            frame = frame.f_back
        return frame

    with patch.object(ShapeEnv, "_get_user_frame", innermost_of_model, create=True):
        yield


class LengthFixed(Exception):
    """Its traceback leads to the line that fixes it."""


@contextmanager
def stopping_at_a_fixed_length() -> Iterator[None]:
    """An export would first unroll the loop over the tokens, in all layers."""
    replace: Any = ShapeEnv._set_replacement

    def checked(environment: ShapeEnv, symbol: Any, value: Any, *arguments: Any) -> Any:
        if value.is_Integer and any(
            getattr(each, "idx", 0) != 0 for each in environment.var_to_sources.get(symbol, [])
        ):
            raise LengthFixed
        return replace(environment, symbol, value, *arguments)

    with patch.object(ShapeEnv, "_set_replacement", checked):
        yield


def add_lines(program: ExportedProgram, environment: ShapeEnv) -> None:
    """As comments, which the program's messages show."""
    sources: Any = environment.var_to_sources
    printer = ShapeGuardPythonPrinter(sources, lambda source: source.name, sources)
    lines = {
        printer.doprint(guard.expr): f"{Path(frame.filename).name}:{frame.lineno}"
        for guard in environment.guards
        if all(sources.get(symbol) for symbol in guard.expr.free_symbols)
        and line_among([frame := guard.sloc.framework_loc])
        and not isinstance(frame, str | None)
    }
    program._guards_code = [
        f"{code}  # {lines[code]}" if code in lines else code for code in program._guards_code
    ]


def input_sizes(program: ExportedProgram) -> dict[str, Sequence[int | torch.SymInt]]:
    """By argument, in their order. A size that may vary is a SymInt."""
    inputs = program.graph_signature.user_inputs
    nodes = [node for node in program.graph.find_nodes(op="placeholder") if node.name in inputs]
    signature = program.module_call_graph[0].signature
    assert signature and signature.forward_arg_names
    return {
        name: node.meta["val"].shape for name, node in zip(signature.forward_arg_names, nodes, strict=True)
    }


def exclude_size_one(program: ExportedProgram, name: str, axis: int) -> None:
    program._guards_code.append(f"L['{name}'].size()[{axis}] != 1")


def guards_of(program: ExportedProgram) -> "Guards":
    fixed = [
        f"L['{name}'].size()[{axis}] == {size}"
        for name, sizes in input_sizes(program).items()
        for axis, size in enumerate(sizes)
        if isinstance(size, int)
    ]
    # Each batch is contiguous, as the example was.
    codes = [code for code in program._guards_code if not re.search(r"\.stride\(|\.storage_offset\(", code)]
    return Guards([*sorted(codes, key=lambda code: len(code.partition("  # ")[0])), *fixed])


class Guards:
    def __init__(self, codes: list[str]) -> None:
        self.codes = codes
        self.conditions = [
            (code, compile(SIZE.sub(r"L['\1'][\2]", code), "<guard>", "eval")) for code in codes
        ]
        self.first_broken = cache(self.first_broken_by)

    def broken(self, shapes: Shapes) -> str | None:
        """The most readable of the guards that fail, in words."""
        return self.first_broken(tuple((name, tuple(shape)) for name, shape in shapes.items()))

    def first_broken_by(self, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> str | None:
        names = {"L": dict(shapes), "math": math, "torch": torch}
        for code, condition in self.conditions:
            try:
                holds = eval(condition, names)
            except ZeroDivisionError:
                holds = False
            if not holds:
                return SIZE.sub(r"\1.size(\2)", code).replace("  # ", "\n  at ")
        return None
