"""Hands a loader's batches to the ranks, as files in this process's memory."""

import ctypes
import json
import os
import socket
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import safetensors.torch

from baton.batches import Item, checksum_of, generators_of, one_pass
from baton.binding import Arrays, arrays_of
from baton.data import Data, without_sharing
from baton.draws import kept_draws, seed_draws

# The batches that wait for the slowest rank.
AHEAD = 2


@dataclass(frozen=True)
class Delivery:
    """A message for the ranks, and the batch that goes with it."""

    message: dict[str, Any]
    arrays: Arrays | None = None
    metadata: dict[str, str] | None = None


Supply = Generator[Delivery]


class Outgrown(Exception):
    """A batch needs another program than the one that runs."""

    def __init__(self, step: int, arrays: Arrays) -> None:
        super().__init__(step)
        self.step = step
        self.arrays = arrays


def training_supply(data: Data, after: int, checkpoint: Path) -> Supply:
    def read(item: Item) -> Arrays:
        return arrays_of(item.batch, data.binding, f"the loader's batch {item.step}")

    batches = data.batches
    assert batches
    batches.go_on_after(after, checkpoint, read)
    yield Delivery({"found": True})
    start = None
    while item := batches.peek(0):
        arrays = read(item)
        if not data.form.fits(arrays):
            raise Outgrown(item.step, arrays)
        batches.take(arrays)
        # With this the ranks can save even when this process is gone.
        is_new, start = start is not batches.starts[0], batches.starts[0]
        place = {"epoch": item.epoch, "ends epoch": item.ends_epoch, "checksum": batches.checksum}
        yield Delivery(
            place | {"has start": is_new}, arrays, {"start": json.dumps(start)} if is_new else None
        )


def validation_supply(data: Data, loader: Iterable[Any]) -> Supply:
    with closing(one_pass(loader)) as batches:
        for number in count(1):
            with kept_draws():
                seed_draws(number)
                batch = next(batches, None)
            if batch is None:
                return
            yield Delivery({}, arrays_of(batch, data.binding, f"batch {number} of the loader to evaluate on"))


def validation_checksum(data: Data, loader: Iterable[Any]) -> str:
    """The same for any state of the random generators."""
    generators = generators_of(loader)
    with kept_draws(generators):
        for generator in generators:
            generator.manual_seed(0)
        batches = (delivery.arrays or {} for delivery in validation_supply(data, loader))
        return f"{sum(checksum_of(arrays, 0) for arrays in batches):016x}"


def memory_file() -> int:
    # conda's Python lacks os.memfd_create.
    close_on_exec = 1
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"baton-batch", close_on_exec)
    if file < 0:
        raise OSError(ctypes.get_errno(), "cannot make a file in memory for a batch")
    return file


def say(line: socket.socket, message: dict[str, Any]) -> None:
    # The program reports a rank that has ended.
    with suppress(ConnectionError):
        line.send(json.dumps(message).encode(), socket.MSG_NOSIGNAL)


class Feed:
    """Gives `sharers` ranks the same batches, from the one after `after` on."""

    def __init__(self, supply: Supply, sharers: int, after: int) -> None:
        self.supply = supply
        self.sharers = sharers
        self.sent = after
        self.taken: dict[socket.socket, int] = {}
        self.files: deque[tuple[int, int]] = deque()
        self.has_ended = False

    def join(self, line: socket.socket) -> None:
        self.taken[line] = self.sent

    def is_gathering(self) -> bool:
        return not self.has_ended and len(self.taken) < self.sharers

    def is_wanted(self) -> bool:
        return not self.has_ended and not self.is_gathering() and len(self.files) < AHEAD

    def send_next(self) -> None:
        """After an exception, the ranks stop and save."""
        message: dict[str, Any] = {"end": "early", "found": False}
        try:
            delivery = next(self.supply)
            if delivery.arrays is None:
                message = delivery.message
                return
            file = memory_file()
            self.sent += 1
            self.files.append((self.sent, file))
            with os.fdopen(file, "wb", closefd=False) as stream:
                stream.write(safetensors.torch.save(without_sharing(delivery.arrays), delivery.metadata))
            message = delivery.message | {"file": f"/proc/{os.getpid()}/fd/{file}"}
        except StopIteration:
            message = {"end": "done"}
        finally:
            self.has_ended = "end" in message
            for line in self.taken:
                say(line, message)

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
