"""Makes each kind of `data` into a file for the program, or into a loader that feeds it."""

import inspect
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from baton.batch_kinds import BatchKind, BatchKinds, flat_kind, whole_arrays
from baton.batches import Around, Batches, Item, one_pass
from baton.binding import Arrays, bind, samples_in
from baton.draws import kept_draws
from baton.error import Error
from baton.families.images import kinds_for
from baton.flags import Flags
from baton.form import Form, shapes_of, shapes_text
from baton.guards import Shapes
from baton.process import call

DEFAULT_BATCH_SIZE = 64
NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)
MOST_BATCHES_PEEKED = 16
MOST_BYTES_PEEKED = 64 << 20


def without_sharing(arrays: Arrays) -> Arrays:
    """safetensors refuses two names for one storage, as labels and their input_ids often are."""
    seen = set()
    result = {}
    for name, array in arrays.items():
        storage = array.untyped_storage().data_ptr()
        result[name] = array.clone() if storage in seen else array
        seen.add(storage)
    return result


def write_arrays(arrays: Arrays, file: Path) -> Path:
    safetensors.torch.save_file(without_sharing(arrays), file)
    return file


def file_or_loader(
    data: Any, flags: Flags, stem: Path, *, trains: bool
) -> Path | Mapping[str, Any] | Iterable[Any]:
    """A mapping holds whole arrays."""
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser().absolute()
    if isinstance(data, Mapping):
        return data
    # A table of `datasets` may change its samples as they are read, which a file would lose.
    is_transformed = getattr(data, "_format_type", None) == "custom"
    if hasattr(data, "to_parquet") and not isinstance(data, IterableDataset) and not is_transformed:
        # A format may hide columns, as from any loop over the table.
        if getattr(data, "_format_columns", None) is not None and not data._output_all_columns:
            data = data.select_columns(data._format_columns)
        data.to_parquet(stem.with_suffix(".parquet"))
        return stem.with_suffix(".parquet")
    if isinstance(data, Dataset) or is_transformed:
        shuffles = trains and not flags.no_shuffle and not isinstance(data, IterableDataset)
        size = flags.batch_size or DEFAULT_BATCH_SIZE
        return DataLoader(data, size, shuffle=shuffles, drop_last=trains and flags.drop_last)
    if not isinstance(data, Iterable) or isinstance(data, torch.Tensor):
        raise Error(
            f"cannot take samples from a {type(data).__name__}",
            "pass a DataLoader, a Dataset, a dict of arrays or a path",
        )
    return data


def read_sample(file: Path, flags: Flags, scratch: Path, model: nn.Module) -> Form:
    batch_size = flags.batch_size or DEFAULT_BATCH_SIZE
    sample = scratch / "sample.safetensors"
    call(["sample", f"--data={file}", f"--rows={batch_size}", f"--output={sample}", *flags.reading_words()])
    with safetensors.safe_open(sample, "pt") as opened:
        names, ragged = opened.keys(), json.loads(opened.metadata()["varies"])
        arrays = {name: opened.get_tensor(name).clone() for name in names}
    bound = dict(binding.split("=", 1) for binding in flags.bind or [])
    # An array that was only renamed must not reach a forward that takes any name.
    for source in {*bound.values()} - {*bound, *inspect.signature(model.forward).parameters}:
        arrays.pop(source, None)
    # Files store indices narrowly, and the program widens them.
    for name, array in arrays.items():
        may_be_pixels = array.dtype == torch.uint8 and array.ndim > 1 and not flags.seq_len
        if array.dtype in NARROW_INTEGERS and not may_be_pixels:
            arrays[name] = array.long()
    longest = {(name, axis): most for name, axis, most in ragged if name in arrays}
    return Form(arrays, batch_size, set(longest), longest_of_file=longest)


def lacks_attention_mask(model: nn.Module, form: Form) -> bool:
    """Without one, the model would attend to the padding."""
    takes_one = "attention_mask" in inspect.signature(model.forward).parameters
    return takes_one and ("input_ids", 1) in form.varying and "attention_mask" not in form.sample


class Data:
    """`file` is what --data names. With `batches`, it is only a sample of them."""

    def __init__(
        self,
        model: nn.Module,
        data: Any,
        has_loss: bool,
        flags: Flags,
        scratch: Path,
        *,
        trains: bool,
        around: Around = nullcontext,
        kinds: BatchKinds | None = None,
    ) -> None:
        """`around` is as for Batches."""
        self.flags = flags
        self.scratch = scratch
        self.batches: Batches | None = None
        self.validation: Iterable[Any] | None = None
        # Each distinct one, by the first batch that has it.
        self.validation_shapes: dict[str, Shapes] = {}
        self.validation_samples = 0
        self.held: dict[int, Arrays] = {}
        self.file = scratch / "data.safetensors"
        source = file_or_loader(data, flags, scratch / "data", trains=trains)
        if flags.bind and not isinstance(source, Path):
            raise Error("bind renames the arrays of a file", "name each array as forward takes it")
        self.kinds = kinds or kinds_for(model, lambda batch: bind(model, batch, has_loss))
        self.kind: BatchKind
        if isinstance(source, Path):
            self.file = source
            self.form = read_sample(source, flags, scratch, model)
            if lacks_attention_mask(model, self.form):
                flags.bind = [*(flags.bind or []), "attention_mask=ones_like(input_ids)"]
                self.form = read_sample(source, flags, scratch, model)
            self.kind = flat_kind(self.kinds.binding_of(self.form.sample))
            self.form.sample = {name: self.form.sample[name] for name in self.kind.names}
            self.form.varying = {axis for axis in self.form.varying if axis[0] in self.kind.names}
        elif isinstance(source, Mapping):
            self.kind = flat_kind(self.kinds.binding_of(source))
            write_arrays(whole_arrays(source, self.kind.binding, "the data"), self.file)
            self.form = read_sample(self.file, flags, scratch, model)
        else:
            self.batches = Batches(source, flags.steps, flags.epochs or 1, around)
            if (first := self.batches.peek(0, settles=False)) is None:
                raise Error("the loader gives no batch", "check its dataset, and drop_last")
            self.start_from(*self.kinds.read(first.batch, "the loader's first batch"))

    def start_from(self, kind: BatchKind, arrays: Arrays) -> None:
        self.kind, arrays = kind, kind.by_sample(arrays)
        self.form = Form(
            arrays, 1 if kind.rows is None else self.flags.batch_size or samples_in(arrays), slots=kind.slots
        )

    def hold_only(self, arrays: Arrays) -> None:
        """They stand for the next batch, and the loader is not read."""
        self.form.sample, self.held = arrays, {1: arrays}

    def read(self, item: Item) -> tuple[BatchKind, Arrays]:
        return self.kinds.read(item.batch, f"the loader's batch {item.step}")

    def peeked(self) -> list[Item]:
        items: list[Item] = []
        held = 0
        while (
            self.batches
            and len(items) < MOST_BATCHES_PEEKED
            and (len(items) < 2 or held <= MOST_BYTES_PEEKED)
        ):
            if (item := self.batches.peek(len(items))) is None:
                break
            items.append(item)
            held += sum(array.nbytes for array in self.read(item)[1].values())
        return items

    def follow_next_batch(self) -> None:
        """To another kind, if it is of one."""
        if (items := self.peeked()) and (found := self.read(items[0]))[0] != self.kind:
            self.start_from(*found)

    def look_ahead(self) -> dict[int, Arrays]:
        """Takes in the next few batches of this kind, which stay for their steps. Returns them by step."""
        if self.form.guards is None and self.validation is None and not self.held:
            self.follow_next_batch()
        ahead = dict(self.held)
        for item in [] if self.held else self.peeked():
            kind, arrays = self.read(item)
            if kind != self.kind:
                break
            ahead[item.step] = kind.by_sample(arrays)
        for step, arrays in ahead.items():
            self.form.take_in(arrays, f"the loader's batch {step}")
        # Images are so large that few batches are seen, and their placeholders may make those equally long.
        if self.flags.max_length or self.form.slots:
            self.form.open_token_axes()
        return ahead

    def to_evaluate(self, batch: Any, place: str) -> Arrays:
        kind, arrays = self.kinds.read(batch, place)
        if kind != self.kind:
            raise Error(
                f"{place} has {kind.text()} ({shapes_text(arrays)}), "
                f"where the run was compiled for {self.kind.text()}",
                "give them the same keys, constants and first axes; baton.Engine takes any",
            )
        return kind.by_sample(arrays)

    def take_in_all(self, loader: Iterable[Any]) -> Arrays:
        """An evaluation cannot stop to compile again, so all its shapes must be known. Returns a batch."""
        arrays = None
        places: dict[str, tuple[str, Shapes]] = {}
        # A loader that uses the model must not run yet.
        if self.batches and not self.batches.uses_model:
            self.follow_next_batch()
        with kept_draws(), closing(one_pass(loader)) as batches:
            for number, batch in enumerate(batches, start=1):
                place = f"batch {number} of the loader to evaluate on"
                arrays = self.to_evaluate(batch, place)
                self.form.take_in(arrays, place)
                self.validation_samples += samples_in(arrays)
                places.setdefault(repr(shapes := shapes_of(arrays)), (place, shapes))
        self.validation_shapes = dict(places.values())
        if arrays is None or isinstance(loader, Iterator):
            raise Error(
                "the loader to evaluate on is empty, or can be read only once", "pass a DataLoader or a list"
            )
        return arrays

    def add_validation(self, data: Any) -> Path:
        """Returns what --val-data names."""
        source = file_or_loader(data, self.flags, self.scratch / "validation", trains=False)
        if isinstance(source, Path):
            return source
        file = self.scratch / "validation.safetensors"
        if isinstance(source, Mapping):
            return write_arrays(whole_arrays(source, self.kind.binding, "the validation data"), file)
        self.validation = source
        return write_arrays(self.take_in_all(source), file)

    def close(self) -> None:
        if self.batches:
            self.batches.close()
