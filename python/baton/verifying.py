"""Compares an export with the live model on a few rows: outputs, gradients and buffers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from baton.binding import Arrays
from baton.error import Error, summary_of
from baton.exporting import example_for, input_sizes
from baton.meta_device import tensors_of
from baton.watching import (
    WAY_ROUND,
    functions_behind,
    hooks_of,
    left_unchanged,
    noting_own_backwards,
    refusing_hidden_effects,
)

LONGEST_PROBE = 64
TOLERANCE = 1e-3
HALF_TOLERANCE = 5e-2
# Of the largest gradient: one that is zero in theory still gets this much rounding.
NOISE = 1e-2
# A backward that clips or normalizes shows only in large gradients.
LARGE_SCALE = 2.0**20


@dataclass
class Outcome:
    outputs: dict[str, Tensor]
    gradients: dict[str, Tensor]
    buffers: dict[str, Tensor]


@contextmanager
def same_draws() -> Iterator[None]:
    devices = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    # Other kernels of attention draw their dropout each in its own way.
    with torch.random.fork_rng(devices), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        torch.default_generator.manual_seed(0)
        for device in devices:
            torch.cuda.default_generators[device].manual_seed(0)
        yield


def norm_of(tensor: Tensor) -> float:
    """Of its finite elements."""
    return float(torch.linalg.vector_norm(tensor.abs().nan_to_num(0, 0, 0), dtype=torch.float64))


def few_rows(model: nn.Module, program: ExportedProgram, arrays: Arrays, rows: int, *, cut: bool) -> Arrays:
    """Where the export leaves a size open, a small one."""
    sizes = dict(zip(arrays, input_sizes(program), strict=True))
    fixed = [size[0] for size in sizes.values() if not isinstance(size[0], torch.SymInt)]
    probe = example_for(model, arrays, fixed[0] if fixed else rows)
    for name, array in probe.items():
        if cut and array.ndim == 2 and isinstance(sizes[name][1], torch.SymInt):
            probe[name] = array[:, :LONGEST_PROBE].contiguous()
    return probe


class Verifier:
    """With `whole_output` the loss is still to be added, so any output may reach it."""

    def __init__(self, model: nn.Module, wrapped: nn.Module, *, whole_output: bool, trains: bool) -> None:
        self.model = model
        self.wrapped = wrapped
        self.whole_output = whole_output
        self.trains = trains
        self.suspects = hooks_of(model)
        is_half = any(weight.is_floating_point() and weight.itemsize < 4 for weight in model.parameters())
        self.tolerance = HALF_TOLERANCE if is_half else TOLERANCE

    def verify(self, program: ExportedProgram, arrays: Arrays) -> None:
        """The second pass has other sizes, and meets whatever state the first has left in Python."""
        cut = True
        for rows, scale in ((2, 1.0), (3, LARGE_SCALE)):
            probe = few_rows(self.model, program, arrays, rows, cut=cut)
            live = self.run_live(probe, scale)
            if cut and not all(output.isfinite().all() for output in live.outputs.values()):
                # All labels may lie behind the cut.
                cut = False
                probe = few_rows(self.model, program, arrays, rows, cut=cut)
                live = self.run_live(probe, scale)
            self.compare(live, self.run_export(program, probe, scale))

    def outcome(self, result: Any, held: Mapping[str, Tensor], scale: float) -> Outcome:
        outputs = [
            leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor) and leaf.is_floating_point()
        ]
        if not self.whole_output:
            outputs = [output for output in outputs if output.numel() == 1]
        weights = {name: held[name] for name, weight in self.model.named_parameters() if weight.requires_grad}
        roots = [output for output in outputs if output.requires_grad]
        gradients: Sequence[Tensor] = []
        if self.trains and roots and weights:
            generator = torch.Generator().manual_seed(0)
            directions = [
                (scale * (0.5 + torch.rand(root.shape, generator=generator))).to(root) for root in roots
            ]
            gradients = torch.autograd.grad(roots, list(weights.values()), directions, materialize_grads=True)
        return Outcome(
            {f"output {index}": output.detach() for index, output in enumerate(outputs)},
            {
                f"the gradient of {name}": each.to_dense()
                for name, each in zip(weights, gradients, strict=False)
            },
            {
                f"the buffer {name}": held[name].detach().clone()
                for name, _ in self.model.named_buffers()
                if name in held
            },
        )

    def run_live(self, probe: Arrays, scale: float) -> Outcome:
        try:
            with left_unchanged(self.model), same_draws():
                with refusing_hidden_effects(self.model), noting_own_backwards(self.suspects):
                    result = self.wrapped(*(array.clone() for array in probe.values()))
                self.suspects += functions_behind(
                    [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
                )
                return self.outcome(result, tensors_of(self.model), scale)
        except Error:
            raise
        except Exception as error:
            raise Error(
                f"{type(self.model).__name__} fails in PyTorch on the first rows\n  {summary_of(error)}",
                "see the cause above; labels must be below the number of classes, and ids within their table",
            ) from error

    def run_export(self, program: ExportedProgram, probe: Arrays, scale: float) -> Outcome:
        """On tensors of its own, as the file has them: without hooks, and with no tie to a constant."""
        twins: dict[int, Tensor] = {}
        tensors = {}
        for name, tensor in tensors_of(self.model).items():
            is_parameter = isinstance(tensor, nn.Parameter)
            twin = (
                tensor.detach().requires_grad_(tensor.requires_grad)
                if is_parameter
                else tensor.detach().clone()
            )
            tensors[name] = twins.setdefault(id(tensor), twin)
        arrays = iter(probe.values())
        inputs = []
        for spec in program.graph_signature.input_specs:
            name = spec.target or ""
            if spec.kind == InputKind.USER_INPUT:
                inputs.append(next(arrays).clone())
            elif spec.kind == InputKind.CONSTANT_TENSOR:
                inputs.append(torch.as_tensor(program.constants[name]).detach().clone())
            else:
                inputs.append(tensors[name])
        with same_draws(), refusing_hidden_effects(self.model):
            return self.outcome(program.graph_module(*inputs), tensors, scale)

    def differing(
        self, live: Mapping[str, Tensor], exported: Mapping[str, Tensor], noise: float = 0
    ) -> list[str]:
        def agrees(found: Tensor | None, wanted: Tensor) -> bool:
            if found is None or found.shape != wanted.shape:
                return False
            if not wanted.is_floating_point() and not wanted.is_complex():
                return torch.equal(found, wanted)
            # Large gradients overflow in half precision, and not at the very same places.
            if not noise and not torch.equal(found.isfinite(), wanted.isfinite()):
                return False
            return norm_of(found - wanted) <= self.tolerance * (norm_of(wanted) + noise)

        return [name for name, wanted in live.items() if not agrees(exported.get(name), wanted)]

    def compare(self, live: Outcome, exported: Outcome) -> None:
        outputs = self.differing(live.outputs, exported.outputs)
        names = outputs or self.differing(live.buffers, exported.buffers)
        noise = NOISE * max(map(norm_of, live.gradients.values()), default=0)
        gradients = self.differing(live.gradients, exported.gradients, noise)
        if not names and not gradients:
            return
        first, *others = names or gradients
        text = f"once {type(self.model).__name__} is exported, {first} differs from the live model's"
        if others:
            text += f", as do {len(others)} more"
        if outputs and live.outputs[first].numel() == 1 and first in exported.outputs:
            text += f": {float(exported.outputs[first]):.6g} for {float(live.outputs[first]):.6g}"
        if names:
            raise Error(
                text,
                "forward may depend on Python state or on len() of a tensor, or act otherwise while it is "
                f"exported; keep such state in buffers, and write x.size(0); {WAY_ROUND}",
            )
        if self.suspects:
            raise lost_backwards(self.suspects, text)
        raise Error(
            text,
            "an export takes a parameter for a constant if it is reached through a plain list or dict; "
            f"use nn.ParameterList or nn.ModuleList; {WAY_ROUND}",
        )


def lost_backwards(suspects: Sequence[str], evidence: str) -> Error:
    return Error(
        f"an export loses {', '.join(list(dict.fromkeys(suspects))[:4])}\n  {evidence}",
        f"write the gradient with detach(), such as 2 * x.detach() - x for a reversal; {WAY_ROUND}",
    )
