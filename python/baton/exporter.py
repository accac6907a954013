"""Exports a model to the files that the program compiles, and checks them against it."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx.experimental import _config as shape_settings

from baton import export_cache
from baton.access import claim
from baton.batch_kinds import BatchKind
from baton.binding import Arrays, Binding, Loss
from baton.capture import Capture
from baton.custom_gradients import Uncapturable
from baton.draws import kept_draws
from baton.error import Error
from baton.eval_mode import draws_noise, is_same_but_for_dropout, refuse_dropout
from baton.exporting import example_for, export, garbage_left_for_later, longest_sample, save
from baton.flags import words_of
from baton.form import Axis
from baton.guards import Guards, guards_of
from baton.loss_module import take_in_changing_loss
from baton.meta_device import is_on_meta_device, tensors_of
from baton.phases import begin_phase
from baton.python_state import PythonState
from baton.verifying import Verifier, lost_backwards
from baton.watching import (
    left_unchanged,
    module_hooks_of,
    refuse_hooks_after_accumulation,
    refusing_hidden_effects,
    refusing_python_draws,
)
from baton.wrapping import (
    exported_names,
    pad_token,
    persistent_buffers,
    position_limit,
    ready_for_export,
    wrap,
)


def check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(
            f"the model is a {type(model).__name__}", "pass an nn.Module; the command `baton` takes files"
        )


class Exporter:
    def __init__(self, model: nn.Module, loss: Loss, scratch: Path, *, trains: bool, checks: bool) -> None:
        check_module(model)
        claim(tensors_of(model).values())
        self.model = model
        self.loss = loss
        self.file = scratch / f"{type(model).__name__}.pt2"
        self.eval_file = scratch / "eval" / self.file.name
        self.trains = trains
        self.checks = checks
        # Whether the run validates, and whether its artifact may be asked to.
        self.validates = False
        self.may_validate = False
        # Whether it trains a model in eval() mode as it is, and whether other programs change its buffers.
        self.keeps_modes = False
        self.shares_buffers = False
        # Whether a slice gets the smaller of two sizes, in place of a guard on which that is.
        self.is_size_oblivious = False
        # The frozen parameters that forward changes.
        self.updated: set[str] = set()
        # These are of the latest export.
        self.guards: Guards
        self.eval_guards: Guards
        self.longest: int | None = None
        self.eval_model: Path | None = None
        self.no_eval: str | None = None

    def write(self, kind: BatchKind, sample: Arrays, batch_size: int, varying: set[Axis]) -> None:
        arrays = {name: sample[name] for name in exported_names(kind, self.loss)}
        example = example_for(self.model, arrays, batch_size, kind.telling_first(arrays))
        sizes = {name: [str(array.dtype), *array.shape] for name, array in example.items()}
        modes = [self.trains, self.checks, self.validates, self.may_validate, self.is_size_oblivious]
        request = [repr(kind), sizes, sorted(varying), modes]
        entry = export_cache.entry_for(self.model, request) if self.loss is None else None
        if entry and (state := export_cache.restore(entry, self.file.parent)):
            begin_phase("taking the model's export from the cache")
            guards, eval_guards, self.longest, eval_file, self.no_eval = state
            self.guards, self.eval_guards = Guards(guards), Guards(eval_guards)
            self.eval_model = eval_file and self.file.parent / eval_file
            return
        begin_phase("exporting the model")
        settings: Any = shape_settings
        with garbage_left_for_later(), settings.patch(backed_size_oblivious=self.is_size_oblivious):
            self.export_both_modes(kind, example, varying)
        if entry:
            eval_file = self.eval_model and str(self.eval_model.relative_to(self.file.parent))
            state = [self.guards.codes, self.eval_guards.codes, self.longest, eval_file, self.no_eval]
            export_cache.store(entry, self.file.parent, [self.file, self.eval_model or self.file], state)

    def export_both_modes(self, kind: BatchKind, example: Arrays, varying: set[Axis]) -> None:
        program = self.checked_export(kind, example, varying, trains=self.trains)
        save(program, self.file)
        self.guards = self.eval_guards = guards_of(program)
        self.longest = min(filter(None, (longest_sample(program), position_limit(self.model))), default=None)
        self.eval_model = self.no_eval = None
        if not self.trains:
            refuse_dropout(program)
            self.eval_model = self.file if draws_noise(program) else None
        elif self.validates or self.may_validate:
            try:
                self.write_eval_mode(program, self.checked_export(kind, example, varying, trains=False))
            except Error as error:
                if self.validates:
                    raise Error(f"in eval() mode, {error.message}", error.help) from error.__cause__
                self.no_eval = error.message

    def write_eval_mode(self, training: ExportedProgram, evaluation: ExportedProgram) -> None:
        refuse_dropout(evaluation)
        is_same = is_same_but_for_dropout(training, evaluation) and not draws_noise(evaluation)
        if is_same and set(evaluation._guards_code) <= set(training._guards_code):
            return
        self.eval_file.parent.mkdir(exist_ok=True)
        save(evaluation, self.eval_file)
        self.eval_guards = guards_of(evaluation)
        self.eval_model = self.eval_file

    def checked_export(
        self, kind: BatchKind, example: Arrays, varying: set[Axis], *, trains: bool
    ) -> ExportedProgram:
        model = self.model
        if trains and not is_on_meta_device(model):
            take_in_changing_loss(model, partial(self.run_live, kind, example))
        wrapped, capture = wrap(model, kind, self.loss), Capture(self.loss, self.updated)
        # Training may change any buffer, so in its validation none may become a constant.
        buffers = (
            nullcontext() if trains == self.trains and not self.shares_buffers else persistent_buffers(model)
        )
        if self.checks and trains:
            refuse_hooks_after_accumulation(model)
        with (
            buffers,
            ready_for_export(model, trains=trains, keeps_modes=self.keeps_modes),
            kept_draws(),
            torch.enable_grad(),
        ):
            run_export = partial(export, model, wrapped, example, varying, capture)
            if not self.checks:
                with PythonState(model, self.loss):
                    return run_export()
            if is_on_meta_device(model):
                return self.checked_without_values(run_export, capture, trains=trains)
            verifier = Verifier(model, wrapped, self.loss, trains=trains)
            try:
                with PythonState(model, self.loss):
                    program = run_export()
            except Uncapturable:
                raise
            except Error:
                verifier.look_for_plainer_cause(example)
                raise
            verifier.suspects = [*capture.lost, *verifier.suspects]
            verifier.verify(program, example)
            return program

    def run_live(self, kind: BatchKind, example: Arrays) -> None:
        """Leaves no trace. The export reports what fails."""
        with (
            ready_for_export(self.model, trains=True, keeps_modes=self.keeps_modes),
            kept_draws(),
            PythonState(self.model, self.loss),
            left_unchanged(self.model),
            suppress(Exception),
            refusing_hidden_effects(self.model),
        ):
            wrap(self.model, kind, self.loss)(*(array.clone() for array in example.values()))

    def checked_without_values(
        self, run_export: Callable[[], ExportedProgram], capture: Capture, *, trains: bool
    ) -> ExportedProgram:
        def export_again() -> None:
            # It may fail on a cache that the first export has filled with tensors of its own.
            with suppress(Error):
                run_export()

        with PythonState(self.model, self.loss) as state:
            with refusing_python_draws():
                program = run_export()
            if state.changed():
                state.refuse_carried_state(export_again)
        if trains and (suspects := [*module_hooks_of(self.model), *capture.lost]):
            raise lost_backwards(suspects, "on the meta device there are no gradients to compare")
        return program

    def words(self, binding: Binding) -> list[str]:
        # The program can only guess from the file what the live model has settled.
        flags: dict[str, object] = {"trust_export": True, "pad_token": pad_token(self.model)}
        flags |= {"eval_model": self.eval_model, "no_eval": self.no_eval}
        if isinstance(self.loss, str):
            renaming = None if binding.target == "target" else f"target={binding.target}"
            flags |= {"loss": self.loss, "bind": renaming}
        return [str(self.file), *words_of(flags)]
