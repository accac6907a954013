"""Compares an export with the live model on a few samples: outputs, gradients and buffers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from baton.binding import Arrays, Loss, samples_in
from baton.error import Error, summary_of
from baton.eval_mode import ATTENTION, calls_of, draws_mask
from baton.exporting import example_for
from baton.form import shapes_of
from baton.gradient_operators import Interpreter, has_custom_gradients
from baton.guards import exclude_size_one, guards_of
from baton.meta_device import tensors_of
from baton.probes import is_long, open_axes, probes, shortened
from baton.python_state import PythonState
from baton.scan_operators import ScansInPyTorch
from baton.source_lines import at, line_of
from baton.watching import (
    WAY_ROUND,
    functions_behind,
    left_unchanged,
    module_hooks_of,
    noting_own_backwards,
    refusing_hidden_effects,
)

TOLERANCE = 1e-3
HALF_TOLERANCE = 5e-2
# Of the largest gradient: one that is zero in theory still gets this much rounding.
NOISE = 1e-2
# A backward that clips or normalizes shows only in large gradients.
LARGE_SCALE = 2.0**20
# The samples, the tokens and the scale of the gradients in each pass. The lengths end within a block.
PASSES = ((2, 67, 1.0), (3, 133, LARGE_SCALE))
ELEMENTS_AT_ONCE = 1 << 22


@dataclass
class Outcome:
    outputs: dict[str, Tensor]
    gradients: dict[str, Tensor]
    buffers: dict[str, Tensor]


class SharedMasks(TorchFunctionMode):
    """An export spells out the causal mask, and each layer would keep a square of floats for it."""

    def __init__(self) -> None:
        super().__init__()
        self.masks: dict[object, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func is ATTENTION and len(args) > 3 and args[3] is not None and args[3].dtype == torch.bool:
            mask = args[3]
            key = mask.data_ptr(), mask.shape, mask.stride(), mask._version, args[0].dtype
            if key not in self.masks:
                self.masks[key] = mask, args[0].new_full(mask.shape, -math.inf).masked_fill_(mask, 0)
            args = (*args[:3], self.masks[key][1], *args[4:])
        return func(*args, **(kwargs or {}))


def norm_of(tensor: Tensor) -> float:
    """Of its finite elements."""
    return math.hypot(
        *(
            float(torch.linalg.vector_norm(piece.abs().nan_to_num(0, 0, 0), dtype=torch.float64))
            for piece in tensor.flatten().split(ELEMENTS_AT_ONCE)
        )
    )


class LiveFailure(Error):
    """The model raises in PyTorch too."""


class Verifier:
    def __init__(self, model: nn.Module, wrapped: nn.Module, loss: Loss, *, trains: bool) -> None:
        self.model = model
        self.wrapped = wrapped
        self.state = PythonState(model, loss)
        # A loss that is given by name is still to be added, so any output may reach it.
        self.whole_output = isinstance(loss, str)
        self.trains = trains
        self.suspects = module_hooks_of(model) + [
            f"the hook on {name}" for name, weight in model.named_parameters() if weight._backward_hooks
        ]
        is_half = any(weight.is_floating_point() and weight.itemsize < 4 for weight in model.parameters())
        self.tolerance = HALF_TOLERANCE if is_half else TOLERANCE
        self.drops_attention = False

    def verify(self, program: ExportedProgram, batch: Arrays) -> None:
        """The second pass has other sizes, and meets whatever state the first has left in Python."""
        self.drops_attention = any(
            node.target is ATTENTION and draws_mask(node) for node in calls_of(program)
        )
        with self.state:
            for number, (batch_size, length, scale) in enumerate(PASSES):
                candidates = probes(self.model, program, batch, batch_size, length)
                probe, live = self.run_first_that_works(candidates, scale)
                if number == 0:
                    self.refuse_carried_state(probe)
                self.compare(live, self.run_export(program, probe, scale))
                if is_long(probe) and not self.suspects and not self.state.changed():
                    # Each pass takes as long as a step, and the second would have nothing to find.
                    break
                if number == 0:
                    self.guard_sizes_of_one(program, probe)

    def look_for_plainer_cause(self, batch: Arrays) -> None:
        """After an export has failed."""
        probe = example_for(self.model, batch, min(2, samples_in(batch)))
        with self.state:
            self.run_live(probe, None)
            self.refuse_carried_state(probe)

    def refuse_carried_state(self, probe: Arrays) -> None:
        if self.state.changed():
            self.state.refuse_carried_state(lambda: self.run_live(probe, None))

    def run_first_that_works(self, candidates: Iterator[Arrays], scale: float) -> tuple[Arrays, Outcome]:
        """A cut may take away all labels, or the tokens that stand for an image."""
        found: tuple[Arrays, Outcome] | Error | None = None
        for probe in candidates:
            try:
                found = probe, self.run_live(probe, scale)
            except LiveFailure as failure:
                found = failure
                continue
            if all(output.isfinite().all() for output in found[1].outputs.values()):
                break
        if isinstance(found, Error):
            raise found
        assert found, "the guards hold for the batch of the export"
        return found

    def guard_sizes_of_one(self, program: ExportedProgram, probe: Arrays) -> None:
        """An export takes it for granted that no size is 1, and notes no branch on that."""
        cases = [((next(iter(probe)), 0), example_for(self.model, probe, 1))] if samples_in(probe) > 1 else []
        if axes := open_axes(program):
            longest = max(axes, key=lambda each: probe[each[0]].size(each[1]))
            cases.append((longest, shortened(probe, axes, 1)))
        for axis, arrays in cases:
            # What fails there does so in a run too.
            with suppress(Error):
                if guards_of(program).broken(shapes_of(arrays)) is None and self.differing(
                    self.run_live(arrays, None).outputs, self.run_export(program, arrays, None).outputs
                ):
                    exclude_size_one(program, *axis)

    @contextmanager
    def same_draws(self, scale: float | None) -> Iterator[None]:
        """Without a scale there is no backward pass."""
        devices = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
        # Other kernels of attention draw their dropout each in its own way.
        kernels = sdpa_kernel(SDPBackend.MATH) if self.drops_attention else nullcontext()
        with (
            torch.random.fork_rng(devices),
            torch.set_grad_enabled(self.trains and scale is not None),
            kernels,
        ):
            torch.default_generator.manual_seed(0)
            for device in devices:
                torch.cuda.default_generators[device].manual_seed(0)
            yield

    def outcome(
        self, result: Any, held: Mapping[str, Tensor], scale: float | None, updated: Mapping[str, Tensor]
    ) -> Outcome:
        outputs = [
            leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor) and leaf.is_floating_point()
        ]
        if not self.whole_output:
            outputs = [output for output in outputs if output.numel() == 1]
        weights = {name: held[name] for name, weight in self.model.named_parameters() if weight.requires_grad}
        roots = [output for output in outputs if output.requires_grad]
        gradients: Sequence[Tensor] = []
        if scale and roots and weights:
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
            }
            | {f"the frozen parameter {name}": value for name, value in updated.items()},
        )

    def run_live(self, probe: Arrays, scale: float | None) -> Outcome:
        try:
            with left_unchanged(self.model), self.same_draws(scale):
                with refusing_hidden_effects(self.model) as updated, noting_own_backwards(self.suspects):
                    result = self.wrapped(*(array.clone() for array in probe.values()))
                self.suspects += functions_behind(
                    [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
                )
                return self.outcome(result, tensors_of(self.model), scale, updated)
        except Error:
            raise
        except Exception as error:
            raise LiveFailure(
                f"{type(self.model).__name__} fails in PyTorch on the first samples\n  {summary_of(error)}"
                + at(line_of(error)),
                "see the cause above; labels must be below the number of classes, and ids within their table",
            ) from error

    def run_export(self, program: ExportedProgram, probe: Arrays, scale: float | None) -> Outcome:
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
        try:
            with self.same_draws(scale):
                graph = program.graph_module
                with refusing_hidden_effects(self.model) as updated, SharedMasks(), ScansInPyTorch():
                    result = (Interpreter(graph).run if has_custom_gradients(graph) else graph)(*inputs)
                return self.outcome(result, tensors, scale, updated)
        except Error:
            raise
        except Exception as error:
            raise Error(
                f"once {type(self.model).__name__} is exported, it fails on samples that the live model takes"
                f"\n  {summary_of(error)}",
                f"docs/exporting.md says what can be exported; {WAY_ROUND}",
            ) from None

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
        if names and (changed := self.state.changed()):
            text += f"\n  forward has changed {', '.join(changed[:4])}"
        if names:
            raise Error(
                text,
                "forward may depend on Python state, or act otherwise while it is exported; keep such state "
                f"in buffers; {WAY_ROUND}",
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
        "write it as an autograd.Function of torch functions that returns new tensors, or as a hook on a "
        f"tensor before that is used; {WAY_ROUND}",
    )
