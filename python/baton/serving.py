"""One start of the program, and the lines to its ranks."""

import hashlib
import json
import os
import selectors
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from baton.error import Error
from baton.feeding import Feed, Supply, say
from baton.process import Messages, environment
from baton.programs import program
from baton.results import with_nan
from baton.spelling import check_words

LONGEST_MESSAGE = 1 << 17


class RanksEnded(Error):
    def __init__(self) -> None:
        super().__init__("the ranks have ended, and with them the current weights", "go on from a checkpoint")


@dataclass(frozen=True)
class Pause:
    """The ranks take commands, with the weights of the step `after`."""

    occasion: str
    after: int


class Listener:
    """What a session tells, and asks for. Only the one with rank 0 hears figures."""

    # Whether the ranks pause after each step and validation, and whether the model is to get the result.
    watches = False
    takes_weights = False

    def begin(self, steps: int, layout: dict[str, Any]) -> None:
        pass

    def hear(self, step: int, epoch: int, figures: dict[str, float]) -> None:
        pass

    def supply_for(self, wish: dict[str, Any]) -> Supply:
        raise NotImplementedError


class Session:
    """`close` leaves no process."""

    def __init__(self, words: Sequence[str], scratch: Path, listener: Listener) -> None:
        check_words(words)
        self.listener = listener
        self.files = (scratch / f"message-{number}.safetensors" for number in count())
        self.messages = Messages()
        self.lines: list[socket.socket] = []
        self.feeds: list[Feed] = []
        self.replies: list[Any] = []
        self.pause: Pause | None = None
        self.is_first = self.fixes_batch_size = False
        self.has_finished = False
        self.stopped_after: int | None = None
        # The names of the checkpoints that it has used or begun, oldest first.
        self.checkpoints: list[str] = []
        self.result = ""
        self.failure: Exception | None = None
        with ExitStack() as stack:
            self.selector = stack.enter_context(selectors.DefaultSelector())
            door = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            # A socket's own path may have only 107 bytes.
            folder = os.open(scratch, os.O_PATH)
            stack.callback(os.close, folder)
            address = f"/proc/{os.getpid()}/fd/{folder}/socket"
            door.bind(address)
            stack.callback((scratch / "socket").unlink)
            door.listen(socket.SOMAXCONN)
            self.watch(door, partial(self.admit, door))
            stack.callback(self.hang_up_all)
            # In a group of its own, the program hears of a terminal's Ctrl-C only from here.
            self.process = stack.enter_context(
                subprocess.Popen(
                    [program(), *words, f"--caller={address}"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    process_group=0,
                    # What a killed rank leaves behind goes with that folder.
                    env=environment(TMPDIR=str(scratch)),
                )
            )
            stack.callback(self.kill_if_running)
            self.watch(self.process.stderr, self.read_messages)
            self.stack = stack.pop_all()

    def new_file(self) -> Path:
        """For tensors that go with a command or its reply."""
        return next(self.files)

    def is_running(self) -> bool:
        # All ranks have that pipe, so it closes with the last.
        return self.process.stderr is not None and not self.process.stderr.closed

    def poll(self, *, waits: bool = True) -> bool:
        """Returns whether anything has come."""
        events = self.selector.select(None if waits else 0)
        for key, _ in events:
            key.data()
        return bool(events)

    def wait_until(self, holds: Callable[[], object]) -> None:
        while not holds():
            if not self.is_running():
                raise RanksEnded
            self.poll()

    def tell(self, command: dict[str, Any], contents: str) -> None:
        """Under a launcher the ranks compare the command's name and `contents`."""
        digest = hashlib.sha256(f"{next(iter(command))} {contents}".encode()).hexdigest()
        for line in self.lines:
            say(line, command | {"digest": digest})

    def ask(self, command: dict[str, Any], contents: str = "") -> list[Any]:
        """In a pause. Returns each rank's reply."""
        if self.pause is None:
            raise RanksEnded
        self.replies, ranks = [], len(self.lines)
        self.tell(command, contents)
        self.wait_until(lambda: len(self.replies) == ranks or self.pause is None)
        if len(self.replies) < ranks:
            raise RanksEnded
        return self.replies

    def go(self, *, goes_on: bool = True, **more: Any) -> None:
        self.pause = None
        self.tell({"go": goes_on, **more}, json.dumps(more))

    def stop_and_save(self) -> None:
        """Wherever the ranks are."""
        self.process.terminate()
        self.pause = None
        for line in self.sockets():
            line.shutdown(socket.SHUT_WR)
        for feed in self.feeds:
            feed.has_ended = True

    def finish(self) -> None:
        """Waits for the program's end, and notes how that was."""
        while self.is_running():
            self.poll()
        while self.poll(waits=False):
            pass
        status = self.process.wait()
        self.close()
        self.has_finished = status == 0
        if status != 0 and (self.stopped_after is None or self.messages.errors):
            self.stopped_after = None
            self.failure = self.messages.failure(status)

    def close(self) -> None:
        self.pause = None
        self.stack.close()

    def kill_if_running(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def watch(self, file: Any, react: Callable[[], None]) -> None:
        self.selector.register(file, selectors.EVENT_READ, react)

    def sockets(self) -> list[socket.socket]:
        return [
            key.fileobj for key in self.selector.get_map().values() if isinstance(key.fileobj, socket.socket)
        ]

    def read_messages(self) -> None:
        pipe = self.process.stderr
        assert pipe
        self.messages.take(more := os.read(pipe.fileno(), LONGEST_MESSAGE))
        if not more:
            self.selector.unregister(pipe)
            pipe.close()

    def admit(self, door: socket.socket) -> None:
        line, _ = door.accept()
        self.watch(line, partial(self.read_line, line))

    def read_line(self, line: socket.socket) -> None:
        text = b""
        with suppress(ConnectionError):
            text = line.recv(LONGEST_MESSAGE)
        if not text:
            return self.hang_up(line)
        match message := json.loads(text):
            case {"wants": "to tell", "rank": rank, "steps": steps, "layout": layout}:
                self.fixes_batch_size = message["fixes batch size"]
                self.lines.append(line)
                if rank == 0:
                    self.is_first = True
                    self.listener.begin(steps, layout)
                say(line, {"watches": self.listener.watches, "takes weights": self.listener.takes_weights})
            case {"wants": _, "sharers": sharers, "after": after}:
                if not self.feeds or not self.feeds[-1].is_gathering():
                    self.feeds.append(Feed(self.listener.supply_for(message), sharers, after))
                self.feeds[-1].join(line)
            case {"took": step}:
                next(feed for feed in self.feeds if line in feed.taken).note_taken(line, step)
            case {"step": step, "epoch": epoch, "figures": figures}:
                self.listener.hear(step, epoch, with_nan(dict(figures)))
            case {"pause": occasion, "after": after}:
                self.pause = Pause(occasion, after)
            case {"done": reply}:
                self.replies.append(reply)
            case {"checkpoint": name}:
                self.checkpoints.append(name)
            case {"result": name}:
                self.result = name
            case {"stopped": step}:
                self.stopped_after = step
        return None

    def hang_up(self, line: socket.socket) -> None:
        if line in self.lines:
            self.lines.remove(line)
            self.pause = None
        for feed in self.feeds:
            if line in feed.taken:
                feed.leave(line)
        self.feeds = [feed for feed in self.feeds if feed.taken]
        self.selector.unregister(line)
        line.close()

    def hang_up_all(self) -> None:
        for line in self.sockets():
            self.hang_up(line)
