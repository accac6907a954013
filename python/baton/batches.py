"""Walks a loader through its epochs, and finds a place in them again."""

import json
import random
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from baton.access import checksum
from baton.binding import Arrays
from baton.draws import restore_draws, state_of_draws
from baton.error import Error
from baton.nests import entries_of, nest_like

POSITION_FILE = "loader.json"
POSITION_VERSION = 2
CHECKSUM_RANGE = 1 << 62
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)

# An epoch's number, the step before it, and the states of the random generators then.
Start = dict[str, Any]
Around = Callable[[], AbstractContextManager[object]]


@dataclass
class Item:
    step: int
    epoch: int
    batch: Any
    start: Start
    # Only the next batch shows it.
    ends_epoch: bool | None = None


def copy_of(batch: Any) -> Any:
    """A loader may fill the same memory again for its next batch."""
    if isinstance(batch, torch.Tensor):
        return batch.detach().to("cpu", copy=True)
    if isinstance(batch, np.ndarray):
        return batch.copy()
    entries = entries_of(batch)
    return (
        batch
        if entries is None
        else nest_like(type(batch), [(key, copy_of(value)) for key, value in entries])
    )


def checksum_of(arrays: Arrays, number: int) -> int:
    # Whether a single number is an array depends on the batches before.
    counted = [array for array in arrays.values() if array.ndim > 0]
    result = zlib.crc32(f"{number} {[list(array.shape) for array in counted]}".encode())
    for array in counted:
        result = checksum(array, result)
    return result


def one_pass(loader: Iterable[Any]) -> Generator[Any]:
    iterator = iter(loader)
    try:
        # `yield from` would close a generator of the caller's.
        for batch in iterator:  # noqa: UP028
            yield batch
    finally:
        # A traceback would keep the iterator, and with it the workers.
        if hasattr(iterator, "_shutdown_workers") and not getattr(loader, "persistent_workers", False):
            iterator._shutdown_workers()


def length_of(loader: Iterable[Any]) -> int | None:
    """That of an iterable dataset is only a guess, since each worker has a short batch of its own."""
    if not isinstance(loader, Sized) or isinstance(getattr(loader, "dataset", None), IterableDataset):
        return None
    try:
        return len(loader)
    except TypeError:
        return None


def parts_of(loader: Iterable[Any]) -> list[Any]:
    if not isinstance(loader, DataLoader):
        return [loader]
    batch_sampler = loader.batch_sampler
    return [loader, loader.dataset, loader.sampler, batch_sampler, getattr(batch_sampler, "sampler", None)]


def generators_of(loader: Iterable[Any]) -> list[torch.Generator]:
    owned = [getattr(part, "generator", None) for part in parts_of(loader)]
    return [each for each in owned if isinstance(each, torch.Generator)]


def has_hidden_state(loader: Iterable[Any]) -> bool:
    """Whether an epoch depends on those before it in a way that the saved generators do not capture."""
    if isinstance(loader, Iterator) or getattr(loader, "persistent_workers", False):
        return True
    saved = generators_of(loader)
    owners = [*parts_of(loader), getattr(loader, "collate_fn", None)]
    # A dataset often has a transform, or is a subset of another.
    for _ in range(3):
        owners = [value for owner in owners for value in getattr(owner, "__dict__", {}).values()]
        if any(isinstance(each, GENERATORS) and all(each is not other for other in saved) for each in owners):
            return True
    return False


class Batches:
    """The steps of a run. Without `steps` they end after `epochs`, whatever the loader's length says.

    The loader's own code runs inside `around`.
    """

    def __init__(
        self, loader: Iterable[Any], steps: int | None, epochs: int, around: Around = nullcontext
    ) -> None:
        self.loader = loader
        self.around = around
        self.is_reading = self.is_replaying = self.has_ended = False
        # A loader that uses the model is not read ahead.
        self.uses_model = False
        # It waits for the batches before it.
        self.failure: Exception | None = None
        self.start_as_text: tuple[Start, str] | None = None
        self.steps = steps
        self.epochs = epochs
        self.parts = parts_of(loader)
        if any(isinstance(part, DistributedSampler) and part.num_replicas > 1 for part in self.parts):
            raise Error(
                "the loader has a DistributedSampler, which would give each rank other samples",
                "leave it out: every rank reads the whole batch, and Baton gives each replica its samples",
            )
        if isinstance(loader, Iterator) and epochs > 1:
            raise Error(
                "an iterator has only one epoch", "pass the loader itself, or something else that starts anew"
            )
        self.generators = generators_of(loader)
        self.first_start: Start = {"step": 0, "epoch": 1, "draws": state_of_draws(self.generators)}
        self.replays_all = has_hidden_state(loader)
        # A resumed run reads on from the older one, so that it compares at least one whole epoch.
        self.starts: deque[Start] = deque(maxlen=2)
        self.ahead: deque[Item] = deque()
        self.walk = self.walk_from(0, 1)
        self.taken = 0
        # The sum of the checksums of all batches that were taken.
        self.checksum = 0

    def walk_from(self, step: int, first_epoch: int) -> Generator[Item | None]:
        """Gives None at the end of an epoch."""
        for epoch in count(first_epoch):
            if self.steps is None and epoch > self.epochs:
                return
            start = {"step": step, "epoch": epoch, "draws": state_of_draws(self.generators)}
            for part in self.parts:
                if hasattr(part, "set_epoch"):
                    part.set_epoch(epoch - 1)
            with closing(one_pass(self.loader)) as batches:
                for batch in batches:
                    step += 1
                    yield Item(step, epoch, copy_of(batch), start, False if step == self.steps else None)
                    if step == self.steps:
                        return
            if step == start["step"]:
                return
            yield None

    def read_one(self) -> None:
        self.is_reading = True
        try:
            with self.around():
                item = next(self.walk)
        except StopIteration:
            self.has_ended, item = True, None
        except Exception as error:
            self.failure, self.has_ended, item = error, True, None
        finally:
            self.is_reading = False
        if self.ahead and self.ahead[-1].ends_epoch is None:
            self.ahead[-1].ends_epoch = item is None and self.failure is None
        self.ahead.extend([item] if item else [])

    def has_next(self) -> bool:
        """Whether `peek(0)` has its answer without running the loader."""
        return self.has_ended or bool(
            self.ahead and (self.uses_model or self.ahead[0].ends_epoch is not None)
        )

    def peek(self, index: int, *, settles: bool = True) -> Item | None:
        """Unless it `settles`, it may not know yet whether the batch ends its epoch."""

        def is_wanted() -> bool:
            if self.is_reading or self.has_ended or (self.uses_model and (self.ahead or index)):
                return False
            return len(self.ahead) <= index or (settles and self.ahead[index].ends_epoch is None)

        while is_wanted():
            self.read_one()
        if index < len(self.ahead):
            return self.ahead[index]
        if self.failure:
            raise self.failure
        return None

    def ends_epoch(self, item: Item) -> bool:
        """By the loader's length, if it has not been read further. The last epoch ends with the loader."""
        if item.ends_epoch is not None:
            return item.ends_epoch
        is_last = self.steps is None and item.epoch == self.epochs
        return not is_last and item.step - item.start["step"] == length_of(self.loader)

    def start_text(self) -> str:
        if self.start_as_text is None or self.start_as_text[0] is not self.starts[0]:
            self.start_as_text = self.starts[0], json.dumps(self.starts[0])
        return self.start_as_text[1]

    def take(self, arrays: Arrays) -> None:
        """`arrays` are what the model reads of the next batch."""
        item = self.ahead.popleft()
        if item.start["step"] == self.taken and not (self.replays_all and self.starts):
            self.starts.append({"version": POSITION_VERSION, "checksum_before": self.checksum, **item.start})
        self.taken = item.step
        self.checksum = (self.checksum + checksum_of(arrays, item.step)) % CHECKSUM_RANGE

    def go_on_after(self, step: int, checkpoint: Path, read: Callable[[Item], Arrays]) -> None:
        """Reads again from an epoch's start, which repeats the sampler's and workers' draws."""
        if step == self.taken:
            return
        position = read_position(checkpoint) if step > 0 else self.first_start
        # A dataset with state of its own must not give a batch twice.
        is_there = self.taken == position["step"] == 0 and same_draws(position, self.first_start)
        if not is_there and not isinstance(self.loader, Iterator):
            self.go_back_to(position)
        self.is_replaying = True
        while self.taken < step and (item := self.peek(0)):
            self.take(read(item))
        self.is_replaying = False
        if self.taken != step:
            raise Error(
                f"the run goes on after step {step}, but the loader is at its batch {self.taken}",
                "pass the loader and at least the epochs that the run began with, and no iterator that has "
                "been read from",
            )
        # Version 1 has no checksum, and the weights that a loader has used are gone.
        if position.get("checksum", self.checksum) != self.checksum and not self.uses_model:
            raise Error(
                f"this run cannot go on from {checkpoint}\n"
                f"  the loader's batches {position['step'] + 1} to {step} are not those that it trained on",
                "pass a new loader of the same data, and seed it and its dataset as at first; or take only "
                "the weights: `baton export`, then init_from with another out",
            )

    def go_back_to(self, start: Start) -> None:
        self.close()
        # New workers take their seeds from the restored generators.
        if isinstance(self.loader, DataLoader) and self.loader._iterator is not None:
            self.loader._iterator._shutdown_workers()  # type: ignore[attr-defined]
            self.loader._iterator = None
        self.starts.clear()
        restore_draws(start["draws"], self.generators)
        self.taken, self.checksum = start["step"], start.get("checksum_before", 0)
        self.walk = self.walk_from(start["step"], start["epoch"])
        self.has_ended, self.failure = False, None

    def close(self) -> None:
        self.walk.close()
        self.ahead.clear()


def same_draws(one: Start, other: Start) -> bool:
    return json.dumps(one["draws"], sort_keys=True) == json.dumps(other["draws"], sort_keys=True)


def read_position(checkpoint: Path) -> Start:
    file = checkpoint / POSITION_FILE
    try:
        position: Start = json.loads(file.read_text())
        version = position["version"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Error(
            f"cannot read the loader's position in {file}: {error}",
            "remove that checkpoint to go on from the one before",
        ) from error
    if version > POSITION_VERSION:
        raise Error(f"{file} has version {version}", "resume with the Baton that wrote it")
    return position
