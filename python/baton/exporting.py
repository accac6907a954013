"""Exports a live module, also one whose weights are on the meta device."""

import gc
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from baton.binding import Arrays, samples_in
from baton.capture import Capture
from baton.error import Error, summary_of
from baton.form import Axis
from baton.guards import LengthFixed, add_lines, input_sizes, noting_lines, stopping_at_a_fixed_length
from baton.meta_device import faked_on_cpu, fill_in_values, is_on_meta_device, tensors_of
from baton.source_lines import at, line_of, module_of

LIBRARIES = ("transformers", "peft", "timm")


def example_for(
    model: nn.Module, arrays: Arrays, batch_size: int, order: torch.Tensor | None = None
) -> Arrays:
    """Copies with so many samples, on the model's device. Doubles become floats unless the model has any."""
    weights = list(tensors_of(model).values())
    device = weights[0].device if weights and not is_on_meta_device(model) else "cpu"
    keeps_doubles = any(weight.dtype == torch.float64 for weight in weights)
    rows = torch.arange(batch_size) % samples_in(arrays)
    return {
        name: array[rows if order is None else order[rows]].to(
            device, torch.float32 if array.dtype == torch.float64 and not keeps_doubles else array.dtype
        )
        for name, array in arrays.items()
    }


@contextmanager
def silenced() -> Iterator[None]:
    """A failing export prints its graph, and logs advice on PyTorch's own debugging."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


@contextmanager
def garbage_left_for_later() -> Iterator[None]:
    """An export makes millions of lasting objects, which the collector would scan again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def changes_left_in_place() -> AbstractContextManager[object]:
    """An export ends by giving the modules copies of their old attributes, which hides what forward did."""
    return patch("torch.export._trace._detect_attribute_assignment", lambda _: nullcontext(), create=True)


def export(
    model: nn.Module, wrapped: nn.Module, example: Arrays, varying: set[Axis], capture: Capture
) -> ExportedProgram:
    """Call it within a PythonState, which undoes what forward changes."""
    shapes = [
        {0: Dim.AUTO} | {axis: Dim.DYNAMIC for owner, axis in varying if owner == name} for name in example
    ]
    is_meta = is_on_meta_device(model)
    environments: list[ShapeEnv] = []
    try:
        with (
            faked_on_cpu(model) if is_meta else nullcontext(),
            silenced(),
            noting_lines(environments),
            stopping_at_a_fixed_length(),
            changes_left_in_place(),
            capture.around(wrapped),
        ):
            program = torch.export.export(wrapped, tuple(example.values()), dynamic_shapes=tuple(shapes))
    except Error:
        raise
    except Exception as error:
        axes = ", ".join(f"axis {axis} of '{name}'" for name, axis in sorted(varying))
        fixes_length = isinstance(error, LengthFixed) or "Constraints violated" in str(error)
        cause = (
            f"{module_of(error, model)} works for only one size there" if fixes_length else summary_of(error)
        )
        if "GuardOnDataDependent" in type(error).__name__:
            raise branch_on_data(model, error) from None
        raise Error(
            f"torch.export cannot export {type(model).__name__}"
            + (f" with any size along {axes}" if axes else "")
            + f"\n  {cause}{at(line_of(error))}",
            "take that size from x.size(1), or pad all batches to one length; --fixed-length does so for a "
            "file or a table"
            if fixes_length
            else "docs/exporting.md says what can be exported, and what to write instead",
        ) from None
    for environment in environments:
        add_lines(program, environment)
    if is_meta:
        fill_in_values(program, model)
    # Saving them would pickle a whole batch.
    program.example_inputs = None
    return program


def branch_on_data(model: nn.Module, error: Exception) -> Error:
    line = line_of(error)
    if library := next((name for name in LIBRARIES if f"/{name}/" in line), None):
        remedy = (
            f"that line is inside {library}. Avoid it by an argument or in the model's config, as with "
            "layerdrop=0 or experts_implementation='grouped_mm'; docs/exporting.md lists the settings"
        )
    else:
        remedy = (
            "keep the value a tensor: compute both sides and choose with torch.where, or multiply by the mask"
        )
    return Error(
        f"torch.export cannot export {type(model).__name__}: {module_of(error, model)} branches on the "
        f"data, or takes a size from it\n  {summary_of(error)}{at(line)}",
        remedy,
    )


def save(program: ExportedProgram, file: Path) -> None:
    try:
        # That only sorts and renames the nodes, and takes most of the time.
        unsorted = patch(
            "torch._export.serde.serialize.canonicalize", lambda program, *_: program, create=True
        )
        with silenced(), unsorted:
            torch.export.save(program, file)
    except Exception as error:
        raise Error(
            f"cannot save the export of the model to {file}\n  {summary_of(error)}",
            "return only tensors in tuples, lists and dicts, and leave room for the weights in TMPDIR",
        ) from None


def longest_sample(program: ExportedProgram) -> int | None:
    symbols = [
        size.node.expr
        for sizes in input_sizes(program).values()
        for size in sizes[1:]
        if isinstance(size, torch.SymInt)
    ]
    bounds = [
        program.range_constraints[symbol].upper for symbol in symbols if symbol in program.range_constraints
    ]
    return min((int(bound) for bound in bounds if bound < 2**31), default=None)
