"""What all functions do first: export the model for its data, check that, and name both in words."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from baton.batches import Around
from baton.binding import Arrays, Loss, samples_in
from baton.checkpoint_names import with_new_names
from baton.data import MOST_BATCHES_PEEKED, Data, write_arrays
from baton.draws import seed_draws, seed_like_other_ranks
from baton.error import Error
from baton.exporter import Exporter
from baton.flags import Flags
from baton.form import FEWEST_SLOTS, PRESENT, shapes_text
from baton.optim.user_optimizer import UserOptimizer
from baton.wrapping import position_limit

# Among as many batches as are read ahead. With more, a run would compile for longer than it trains.
MOST_COMPILATIONS = 4
ONE_SIZE = (
    "give all batches the same sizes: fixed_length=True pads each sequence to the longest, and a loader's "
    "drop_last=True leaves out a short batch"
)


class Job:
    """A model with its data. `changes` replace the caller's flags."""

    def __init__(
        self, exporter: Exporter, data: Data, flags: Flags, optimizer: UserOptimizer | None = None
    ) -> None:
        self.optimizer = optimizer
        self.exporter = exporter
        self.data = data
        self.flags = flags
        self.changes: dict[str, Any] = {}
        # The steps before which a broken guard has made the run compile again.
        self.compiled_before: list[int] = []
        self.has_tried_oblivious = False

    def export(self) -> None:
        if self.optimizer is None:
            return self.export_model()
        self.changes |= self.optimizer.write_trace(self.data.scratch)
        with self.optimizer.others_frozen():
            return self.export_model()

    def export_model(self) -> None:
        """For the next batch, and as far as it can be for all."""
        data, form, flags = self.data, self.data.form, self.flags
        self.exporter.validates = bool(flags.val_data or flags.val_split)
        ahead = data.look_ahead()
        form.cut_at = flags.max_length
        first = next(iter(ahead.values()), None)
        if first and form.guards and form.broken_guard(first):
            self.compiled_before.append(min(ahead))
            form.sample, form.batch_size = first, samples_in(first)
        # An export takes a size of one for a constant.
        batch_size = 1 if data.kind.rows is None else max(2, form.batch_size)
        self.export_sample(batch_size)
        broken = filter(None, map(form.broken_guard, ahead.values()))
        if not self.has_tried_oblivious and any(".size(0)" not in guard for guard in broken):
            self.try_fewer_guards(batch_size, ahead)
        if first and form.broken_guard(first):
            form.sample, form.batch_size = first, samples_in(first)
            self.export_sample(form.batch_size)
        elif (
            not first
            and form.batch_size == 1
            and form.broken_guard({k: v[:1] for k, v in form.sample.items()})
        ):
            self.export_sample(1)
        if data.batches:
            write_arrays(form.sample, data.file)
            self.changes["batch_size"] = form.batch_size
        if form.room and data.batches and not flags.val_data and not form.padded:
            form.shrink_room()
        self.changes.pop("max_length", None)
        if form.room:
            self.changes["max_length"] = form.room
        self.changes.pop("presence_mask", None)
        if form.slots:
            self.changes["presence_mask"] = [f"{PRESENT}={form.slot_room}"]
        if self.exporter.trains:
            self.refuse_constant_compiling(ahead)
        self.check_validation()

    def try_fewer_guards(self, batch_size: int, ahead: dict[int, Arrays]) -> None:
        """That way of exporting fails for some models, so it is not the first."""
        self.has_tried_oblivious = self.exporter.is_size_oblivious = True
        with suppress(Error):
            self.export_sample(batch_size)
            if not any(map(self.data.form.broken_guard, ahead.values())):
                return
        self.exporter.is_size_oblivious = False
        self.export_sample(batch_size)

    def export_sample(self, batch_size: int) -> None:
        data, form, exporter = self.data, self.data.form, self.exporter
        needs_room = form.longest > 0 and not form.cut_at and (data.batches or data.validation)
        if self.flags.fixed_length:
            if needs_room:
                form.make_room(position_limit(exporter.model))
            form.pad_all_batches()
        # The compiler pads the sequences of a file to whatever sizes the export has.
        varying = set() if form.padded and form.longest_of_file else form.varying
        slots = {(name, 1) for name in form.slots if form.slot_room > FEWEST_SLOTS}
        exporter.write(data.kind, form.sample_as_trained(), batch_size, varying | slots)
        if needs_room and not form.padded:
            form.make_room(exporter.longest)
        form.guards = exporter.guards

    def refuse_constant_compiling(self, ahead: dict[int, Arrays]) -> None:
        broken = {step: self.data.form.broken_guard(arrays) for step, arrays in ahead.items()}
        lately = [step for step in self.compiled_before if step > min(ahead, default=0) - MOST_BATCHES_PEEKED]
        switches = sum(bool(one) != bool(other) for one, other in pairwise(broken.values()))
        if switches > 0 and len(lately) + switches > MOST_COMPILATIONS:
            step, guard = next((step, guard) for step, guard in broken.items() if guard)
            raise Error(
                "forward loops or branches on a size, so the run would have to compile again every few steps"
                f"\n  the loader's batch {step} has {shapes_text(ahead[step])}, "
                f"and the export assumes {guard}",
                ONE_SIZE,
            )

    def check_validation(self) -> None:
        """An evaluation cannot stop to compile again."""
        for place, shapes in self.data.validation_shapes.items():
            if guard := self.exporter.eval_guards.broken(self.data.form.as_trained(shapes)):
                sizes = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
                raise Error(
                    f"{place} has {sizes}, for which the model's export does not hold"
                    f"\n  forward loops or branches on a size, and the export assumes {guard}",
                    ONE_SIZE,
                )

    def words(self, **changes: Any) -> list[str]:
        own = [*self.exporter.words(self.data.kind.binding), f"--data={self.data.file}"]
        return [*own, *self.flags.words(**self.changes | changes)]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="baton-") as folder:
        yield Path(folder)


@contextmanager
def job_for(
    model: nn.Module,
    data: Any,
    loss: Loss,
    flags: Flags,
    *,
    trains: bool,
    checks: bool,
    optimizer: UserOptimizer | None = None,
    around: Around = nullcontext,
) -> Iterator[Job]:
    """It is not exported yet."""
    with scratch_folder() as scratch:
        exporter = Exporter(model, loss, scratch, trains=trains, checks=checks)
        flags.init_from = with_new_names(model, flags.init_from, scratch)
        if flags.seed is not None:
            seed_draws(flags.seed)
        elif flags.has_other_callers():
            seed_like_other_ranks()
        with closing(
            Data(model, data, loss is not None, flags, scratch, trains=trains, around=around)
        ) as opened:
            yield Job(exporter, opened, flags, optimizer)


def user_optimizer(
    optimizer: object, model: nn.Module, keywords: Mapping[str, object]
) -> UserOptimizer | None:
    """None for a name, which is a flag."""
    if optimizer is None or isinstance(optimizer, str):
        return None
    for name in ("lr", "momentum", "weight_decay", "betas", "eps", "no_decay", "group", "freeze"):
        if keywords.get(name) is not None:
            remedy = "use requires_grad_(False)" if name == "freeze" else "set it in the optimizer's groups"
            raise Error(f"{name}= does not apply to an optimizer object", remedy)
    return UserOptimizer(optimizer, model)
