"""The programs of an Engine: one for each kind of batch and each structure of the model."""

import dataclasses
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from torch import nn

from baton.batch_kinds import BatchKind
from baton.binding import Arrays, Binding, Loss
from baton.data import Data
from baton.error import Error
from baton.exporter import Exporter
from baton.families.images import kinds_for
from baton.flags import Flags
from baton.form import Form, shapes_text
from baton.optim.user_optimizer import UserOptimizer
from baton.outputs import FlatOutputs
from baton.preparing import Job
from baton.structure import Structure

# Each has a copy of the weights on disk.
MOST_KEPT = 4
OF_THE_LOSS = ("class_axis", "costs", "ignore_index", "label_smoothing", "loss_output")


@dataclass(eq=False)
class Program:
    """`words` compile it to `artifact`."""

    job: Job
    form: Form
    structure: Structure
    folder: Path
    words: list[str]
    outputs: FlatOutputs | None
    is_compiled: bool = False

    @property
    def artifact(self) -> Path:
        return self.folder / "model.baton"

    def note_compiled(self) -> None:
        self.is_compiled = True
        self.job.exporter.file.unlink()


def types_in(arrays: Arrays) -> list[object]:
    return [(array.dtype, array.ndim) for array in arrays.values()]


class Programs:
    """Those that train if there is an optimizer, and else those that only go forwards."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: UserOptimizer | None,
        loss: Loss,
        flags: Flags,
        folder: Path,
        bind: Callable[[Any], Binding],
        *,
        checks: bool,
    ) -> None:
        self.model = model
        self.optimizer = optimizer
        self.loss = loss
        self.flags = flags
        self.folders = (folder / str(number) for number in count())
        self.kinds = kinds_for(model, bind)
        self.checks = checks
        # The most recently used comes last.
        self.kept: list[tuple[BatchKind, Program]] = []

    def find(self, kind: BatchKind, arrays: Arrays, structure: Structure) -> Program | None:
        for entry in reversed(self.kept):
            if (
                entry[0] == kind
                and entry[1].is_compiled
                and entry[1].structure == structure
                and entry[1].form.fits({name: arrays[name] for name in entry[1].form.sample})
            ):
                self.kept.remove(entry)
                self.kept.append(entry)
                return entry[1]
        return None

    def export(self, batch: Any, structure: Callable[[], Structure]) -> Program:
        folder, trains = next(self.folders), self.optimizer is not None
        folder.mkdir(parents=True)
        exporter = Exporter(self.model, self.loss, folder, trains=trains, checks=self.checks)
        exporter.keeps_modes, exporter.shares_buffers = True, not trains
        data = Data(
            self.model, [batch], self.loss is not None, self.flags, folder, trains=trains, kinds=self.kinds
        )
        kind, outputs = data.kind, None
        if not trains:
            outputs = FlatOutputs(kind.binding.call or self.model, is_one_sample=kind.rows is None)
            data.kind = kind.calling(outputs)
        own = {name: data.form.sample[name] for name in data.kind.names}
        data.hold_only(own)
        job = Job(exporter, data, self.flags, self.optimizer)
        earlier = next(
            (
                program.form
                for each, program in reversed(self.kept)
                if each == kind and types_in(program.form.sample) == types_in(own)
            ),
            None,
        )
        if earlier:
            data.form = dataclasses.replace(earlier, varying=set(earlier.varying), padded={})
        if not (earlier is None and "attention_mask" in own and self.exports_for_any_length(job)):
            job.export()
        if not data.form.fits(own):
            raise Error(
                f"the batch has {shapes_text(own)}, "
                f"and the model was exported from {shapes_text(data.form.sample)}",
                "let two axes be equally long in all batches or differ in the first, and keep to max_length=",
            )
        changes = {} if trains else {"forward_only": True, **dict.fromkeys(OF_THE_LOSS)}
        program = Program(job, data.form, structure(), folder, job.words(**changes), outputs)
        self.kept.append((kind, program))
        for _, old in self.kept[:-MOST_KEPT]:
            shutil.rmtree(old.folder)
        del self.kept[:-MOST_KEPT]
        return program

    def exports_for_any_length(self, job: Job) -> bool:
        """A batch with a mask is likely to be followed by one of another length."""
        form = job.data.form
        mask = form.sample["attention_mask"]
        if mask.ndim != 2 or mask.shape[1] == 1:
            return False
        job.data.form = dataclasses.replace(
            form, varying={(name, 1) for name, array in form.sample.items() if array.shape[:2] == mask.shape}
        )
        try:
            job.export()
        except Error:
            job.data.form, job.changes = form, {}
            return False
        return True
