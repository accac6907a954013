"""Exports a live module, also one whose weights are on the meta device."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import nn
from torch.export import Dim, ExportedProgram

from baton.binding import Arrays
from baton.error import Error, summary_of
from baton.form import Axis
from baton.meta_device import faked_on_cpu, fill_in_values, is_hollow, tensors_of


def example_for(model: nn.Module, arrays: Arrays, rows: int) -> Arrays:
    """Copies with so many rows, on the model's device. Doubles become floats unless the model has doubles."""
    weights = list(tensors_of(model).values())
    device = weights[0].device if weights and not is_hollow(model) else "cpu"
    keeps_doubles = any(weight.dtype == torch.float64 for weight in weights)
    return {
        name: array[torch.arange(rows) % len(array)].to(
            device, torch.float32 if array.dtype == torch.float64 and not keeps_doubles else array.dtype
        )
        for name, array in arrays.items()
    }


def export(model: nn.Module, wrapped: nn.Module, example: Arrays, varying: set[Axis]) -> ExportedProgram:
    shapes = [
        {0: Dim.AUTO} | {axis: Dim.DYNAMIC for owner, axis in varying if owner == name} for name in example
    ]
    hollow = is_hollow(model)
    try:
        with faked_on_cpu(model) if hollow else nullcontext(), warnings.catch_warnings(action="ignore"):
            program = torch.export.export(wrapped, tuple(example.values()), dynamic_shapes=tuple(shapes))
    except Error:
        raise
    except Exception as error:
        axes = ", ".join(f"axis {axis} of '{name}'" for name, axis in sorted(varying))
        raise Error(
            f"torch.export cannot export {type(model).__name__}"
            + (f" with any size along {axes}" if axes else "")
            + f"\n  {summary_of(error)}",
            "change the line that the cause above points to; docs/exporting.md says what can be exported",
        ) from error
    if hollow:
        fill_in_values(program, model)
    # Saving them would pickle a whole batch.
    program.example_inputs = None
    return program


def input_sizes(program: ExportedProgram) -> list[Sequence[int | torch.SymInt]]:
    """In the order of the example. A size that may vary is a SymInt."""
    names = program.graph_signature.user_inputs
    return [
        node.meta["val"].shape for node in program.graph.find_nodes(op="placeholder") if node.name in names
    ]


def longest_row(program: ExportedProgram) -> int | None:
    symbols = [
        size.node.expr
        for sizes in input_sizes(program)
        for size in sizes[1:]
        if isinstance(size, torch.SymInt)
    ]
    bounds = [
        program.range_constraints[symbol].upper for symbol in symbols if symbol in program.range_constraints
    ]
    return min((int(bound) for bound in bounds if bound < 2**31), default=None)
