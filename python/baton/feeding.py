"""Hands a loader's batches to the ranks, as files in this process's memory."""

import ctypes
import inspect
import json
import os
import socket
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import safetensors.torch

from baton.batches import Item, checksum_of, generators_of, one_pass
from baton.binding import Arrays
from baton.data import Data, without_sharing
from baton.draws import kept_draws, seed_draws

# The batches that wait for the slowest rank.
AHEAD = 2
# As runtime/app/training/line.cc has it.
PACKET = 1 << 12


@dataclass(frozen=True)
class Delivery:
    """A message for the ranks, and the batch that goes with it."""

    message: dict[str, Any]
    arrays: Arrays | None = None
    metadata: dict[str, str] | None = None


class Supply(Protocol):
    """Only `prepare` runs the caller's code, which may then wait for the steps before its batch."""

    def prepare(self) -> None: ...

    def is_reading(self) -> bool:
        """Whether the caller's code is running."""

    def is_ready(self) -> bool: ...

    def take(self) -> Delivery | None:
        """None after the last."""

    def close(self) -> None: ...


class Outgrown(Exception):
    """A batch needs another program than the one that runs."""

    def __init__(self, step: int, arrays: Arrays) -> None:
        super().__init__(step)
        self.step = step
        self.arrays = arrays


class TrainingSupply:
    """`sent` has the latest deliveries by their steps. It outlasts the ranks, which may stop before those."""

    def __init__(self, data: Data, after: int, checkpoint: Path, sent: dict[int, Delivery]) -> None:
        assert data.batches
        self.data = data
        self.batches = data.batches
        self.after = after
        self.checkpoint = checkpoint
        self.sent = sent
        self.due: deque[Delivery] = deque()
        self.has_begun = False
        self.start: dict[str, str] | None = None
        # The ranks have been asked to pause, since the next batch needs a program of its own.
        self.has_other_kind = False

    def read(self, item: Item) -> Arrays:
        return self.data.read(item)[1]

    def prepare(self) -> None:
        if self.has_begun:
            self.batches.peek(0)
            return
        if self.after + 1 not in self.sent:
            self.sent.clear()
            self.batches.go_on_after(self.after, self.checkpoint, self.read)
        self.due += [
            Delivery({"found": True}),
            *(each for step, each in self.sent.items() if step > self.after),
        ]
        self.has_begun = True

    def is_reading(self) -> bool:
        return self.has_other_kind or (
            self.batches.is_reading and (self.has_begun or self.batches.is_replaying)
        )

    def is_ready(self) -> bool:
        return self.has_begun and not self.has_other_kind and (bool(self.due) or self.batches.has_next())

    def take(self) -> Delivery | None:
        delivery = self.due.popleft() if self.due else self.next_of_loader()
        if delivery is None or delivery.arrays is None:
            return delivery
        # With the loader's start, the ranks can save even when this process is gone.
        is_new, self.start = delivery.metadata != self.start, delivery.metadata
        return Delivery(
            delivery.message | {"has start": is_new}, delivery.arrays, self.start if is_new else None
        )

    def next_of_loader(self) -> Delivery | None:
        batches = self.batches
        if (item := batches.peek(0)) is None:
            return None
        kind, given = self.data.read(item)
        if kind != self.data.kind:
            self.has_other_kind = True
            return Delivery({"pause": True})
        arrays = kind.by_sample(given)
        if not self.data.form.fits(arrays):
            raise Outgrown(item.step, arrays)
        place = {
            "epoch": item.epoch,
            "ends epoch": batches.ends_epoch(item),
            "guessed": item.ends_epoch is None,
        }
        batches.take(given)
        self.sent.pop(item.step - AHEAD - 2, None)
        self.sent[item.step] = Delivery(
            place | {"checksum": batches.checksum}, arrays, {"start": batches.start_text()}
        )
        return self.sent[item.step]

    def close(self) -> None:
        pass


class ValidationSupply:
    def __init__(self, data: Data) -> None:
        assert data.validation is not None
        self.deliveries = validation_deliveries(data, data.validation)
        self.due: deque[Delivery | None] = deque()

    def prepare(self) -> None:
        self.due.append(next(self.deliveries, None))

    def is_reading(self) -> bool:
        return inspect.getgeneratorstate(self.deliveries) == inspect.GEN_RUNNING

    def is_ready(self) -> bool:
        return bool(self.due)

    def take(self) -> Delivery | None:
        return self.due.popleft()

    def close(self) -> None:
        if not self.is_reading():
            self.deliveries.close()


def validation_deliveries(data: Data, loader: Iterable[Any]) -> Generator[Delivery]:
    with closing(one_pass(loader)) as batches:
        for number in count(1):
            with kept_draws():
                seed_draws(number)
                batch = next(batches, None)
            if batch is None:
                return
            yield Delivery({}, data.to_evaluate(batch, f"batch {number} of the loader to evaluate on"))


def validation_checksum(data: Data, loader: Iterable[Any]) -> str:
    """The same for any state of the random generators."""
    generators = generators_of(loader)
    with kept_draws(generators):
        for generator in generators:
            generator.manual_seed(0)
        batches = (delivery.arrays or {} for delivery in validation_deliveries(data, loader))
        return f"{sum(checksum_of(arrays, 0) for arrays in batches):016x}"


def memory_file() -> int:
    # conda's Python lacks os.memfd_create.
    close_on_exec = 1
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"baton-batch", close_on_exec)
    if file < 0:
        raise OSError(ctypes.get_errno(), "cannot make a file in memory for a batch")
    return file


def batch_file(arrays: Arrays, metadata: dict[str, str] | None = None) -> int:
    file = memory_file()
    with os.fdopen(file, "wb", closefd=False) as stream:
        stream.write(safetensors.torch.save(without_sharing(arrays), metadata))
    return file


def path_of(file: int) -> str:
    return f"/proc/{os.getpid()}/fd/{file}"


def say(line: socket.socket, message: dict[str, Any]) -> None:
    text = f"{json.dumps(message)}\n".encode()
    # The program reports a rank that has ended.
    with suppress(ConnectionError):
        for start in range(0, len(text), PACKET):
            line.send(text[start : start + PACKET], socket.MSG_NOSIGNAL)


class Feed:
    """Gives `sharers` ranks the same batches, from the one after `after` on."""

    def __init__(self, supply: Supply, sharers: int, after: int) -> None:
        self.supply = supply
        self.sharers = sharers
        self.sent = after
        self.taken: dict[socket.socket, int] = {}
        self.files: deque[tuple[int, int]] = deque()
        self.has_ended = False
        self.is_pausing = False

    def join(self, line: socket.socket) -> None:
        self.taken[line] = self.sent

    def is_gathering(self) -> bool:
        return not self.has_ended and len(self.taken) < self.sharers

    def is_wanted(self) -> bool:
        return not self.has_ended and not self.is_gathering() and len(self.files) < AHEAD

    def say(self, message: dict[str, Any]) -> None:
        self.has_ended = "end" in message
        self.is_pausing = "pause" in message
        for line in self.taken:
            say(line, message)

    def send_next(self) -> None:
        delivery = self.supply.take()
        if delivery is None or delivery.arrays is None:
            return self.say(delivery.message if delivery else {"end": "done"})
        self.sent += 1
        self.files.append((self.sent, batch_file(delivery.arrays, delivery.metadata)))
        return self.say(delivery.message | {"file": path_of(self.files[-1][1])})

    def ask_for_pause(self) -> bool:
        """It comes after the steps that have their batches. Returns False if it has asked already."""
        if self.is_pausing:
            return False
        self.say({"pause": True})
        return True

    def end_early(self) -> None:
        """The ranks stop and save."""
        if not self.has_ended:
            self.say({"end": "early", "found": False})

    def note_taken(self, line: socket.socket, step: int) -> None:
        self.taken[line] = step
        self.release()

    def leave(self, line: socket.socket) -> None:
        """No rank wants more than the first that leaves has had."""
        self.has_ended = True
        self.supply.close()
        del self.taken[line]
        self.release()

    def release(self) -> None:
        while self.files and self.files[0][0] <= min(self.taken.values(), default=self.sent):
            os.close(self.files.popleft()[1])
