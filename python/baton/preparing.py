"""What all functions do first: export the model for its data, check that, and name both in words."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from baton.binding import Arrays, Binding, Loss
from baton.checkpoint_names import with_new_names
from baton.data import Data, write_arrays
from baton.draws import kept_draws, seed_draws, seed_like_other_ranks
from baton.error import Error
from baton.exporting import example_for, export, longest_row
from baton.flags import Flags, words_of
from baton.form import Axis
from baton.meta_device import is_hollow
from baton.own_backwards import clearing_activations
from baton.verifying import Verifier, lost_backwards
from baton.watching import hooks_of, noting_own_backwards, refuse_hooks_after_accumulation
from baton.wrapping import exported_names, position_limit, ready_for_export, wrap


class Exporter:
    def __init__(self, model: nn.Module, loss: Loss, scratch: Path, *, trains: bool, checks: bool) -> None:
        if not isinstance(model, nn.Module):
            raise Error(
                f"the model is a {type(model).__name__}", "pass an nn.Module; the command `baton` takes files"
            )
        self.model = model
        self.loss = loss
        self.file = scratch / f"{type(model).__name__}.pt2"
        self.trains = trains
        self.checks = checks

    def write(self, binding: Binding, sample: Arrays, rows: int, varying: set[Axis]) -> int | None:
        """Returns the longest row that the model takes, if it has a limit."""
        model = self.model
        wrapped = wrap(model, binding, self.loss)
        arrays = {name: sample[name] for name in exported_names(binding, self.loss)}
        if self.checks and self.trains:
            refuse_hooks_after_accumulation(model)
        with ready_for_export(model, trains=self.trains), kept_draws(), torch.enable_grad():
            suspects = hooks_of(model)
            verifier = Verifier(model, wrapped, whole_output=isinstance(self.loss, str), trains=self.trains)
            runs_live = self.checks and not is_hollow(model)
            try:
                with clearing_activations(suspects), noting_own_backwards(suspects):
                    program = export(model, wrapped, example_for(model, arrays, max(2, rows)), varying)
            except Error:
                # The live model often shows a plainer cause.
                if runs_live:
                    verifier.run_live(example_for(model, arrays, 2), 1.0)
                raise
            if runs_live:
                verifier.verify(program, arrays)
            elif self.checks and self.trains and suspects:
                raise lost_backwards(suspects, "on the meta device there are no gradients to compare")
        torch.export.save(program, self.file)
        return min(filter(None, (longest_row(program), position_limit(model))), default=None)

    def words(self, binding: Binding) -> list[str]:
        if not isinstance(self.loss, str):
            return [str(self.file)]
        renaming = None if binding.target == "target" else f"target={binding.target}"
        return [str(self.file), *words_of({"loss": self.loss, "bind": renaming})]


class Job:
    """A model with its data. `changes` replace the caller's flags."""

    def __init__(self, exporter: Exporter, data: Data, flags: Flags) -> None:
        self.exporter = exporter
        self.data = data
        self.flags = flags
        self.changes: dict[str, Any] = {}

    def export(self) -> None:
        data, form = self.data, self.data.form
        data.look_ahead()
        limit = self.exporter.write(data.binding, form.sample, form.rows, form.varying)
        if data.batches:
            write_arrays(form.sample, data.file)
            self.changes["batch_size"] = form.rows
        if form.longest > 0 and not self.flags.max_length and (data.batches or data.validation):
            form.make_room(limit)
            self.changes["max_length"] = form.room

    def words(self, **changes: Any) -> list[str]:
        own = [*self.exporter.words(self.data.binding), f"--data={self.data.file}"]
        return [*own, *self.flags.words(**self.changes | changes)]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="baton-") as folder:
        yield Path(folder)


@contextmanager
def job_for(
    model: nn.Module, data: Any, loss: Loss, flags: Flags, *, trains: bool, checks: bool
) -> Iterator[Job]:
    """It is not exported yet."""
    with scratch_folder() as scratch:
        exporter = Exporter(model, loss, scratch, trains=trains, checks=checks)
        flags.init_from = with_new_names(model, flags.init_from, scratch)
        if flags.seed is not None:
            seed_draws(flags.seed)
        elif flags.has_other_callers():
            seed_like_other_ranks()
        with closing(Data(model, data, loss is not None, flags, scratch, trains=trains)) as opened:
            yield Job(exporter, opened, flags)
