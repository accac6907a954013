"""Stays with a run until it ends: feeds it, listens to it, and passes on signals."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from baton.data import Data
from baton.feeding import Feed, say, training_supply, validation_supply
from baton.process import failure
from baton.programs import program
from baton.progress import closed_output_ignored
from baton.results import with_nan
from baton.spelling import check_words

LONGEST_MESSAGE = 1 << 17
# As runtime/app/supervisor/signals.cc has them.
STOP_SIGNALS = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGXCPU,
)


class Listener(Protocol):
    """Hears rank 0."""

    may_stop: bool

    def begin(self, steps: int, layout: dict[str, Any]) -> None: ...

    def hear(self, step: int, epoch: int, figures: dict[str, float]) -> bool:
        """False stops the run."""


class Session:
    """One start of the program. A loader and a callback run only on the calling thread."""

    def __init__(self, data: Data, listener: Listener, *, takes_weights: bool = False) -> None:
        self.data = data
        self.listener = listener
        self.takes_weights = takes_weights
        self.selector = selectors.DefaultSelector()
        self.feeds: list[Feed] = []
        self.complaints = b""
        self.shown = 0
        self.is_first = False
        self.has_finished = False
        self.stopped_after: int | None = None
        # The names of the run's checkpoints, oldest first. The last may be unfinished.
        self.checkpoints: list[str] = []
        self.result = ""
        self.signal: int | None = None
        self.exception: BaseException | None = None
        self.failure: Exception | None = None

    def run(self, words: Sequence[str]) -> None:
        """Leaves no process. What ended the run early is noted, for `raise_what_stopped_it`."""
        check_words(words)
        address = self.data.scratch / "socket"
        with (
            self.selector,
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door,
            ExitStack() as stack,
        ):
            # A socket's own path may have only 107 bytes.
            folder = os.open(address.parent, os.O_PATH)
            stack.callback(os.close, folder)
            short_address = f"/proc/{os.getpid()}/fd/{folder}/{address.name}"
            door.bind(short_address)
            stack.callback(address.unlink)
            door.listen(socket.SOMAXCONN)
            self.watch(door, partial(self.admit, door))
            stack.callback(self.hang_up_all)
            # In a group of its own, the program hears of a terminal's Ctrl-C only from here.
            process = stack.enter_context(
                subprocess.Popen(
                    [program(), *words, f"--caller={short_address}"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    process_group=0,
                    # What a killed rank leaves behind goes with that folder.
                    env=os.environ | {"TMPDIR": str(self.data.scratch)},
                )
            )
            try:
                with self.passing_on_signals(process):
                    self.serve_until_saved(process)
                    status = process.wait()
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        self.has_finished = status == 0
        has_stopped_well = self.stopped_after is not None and b"error: " not in self.complaints
        if status != 0 and not has_stopped_well:
            self.stopped_after = None
            self.failure = failure(status, self.complaints.decode(errors="replace"))

    def serve_until_saved(self, process: subprocess.Popen[bytes]) -> None:
        """A signal handler of the script's own may raise anywhere. The ranks then stop and save."""
        assert process.stderr
        self.watch(process.stderr, partial(self.read_complaints, process.stderr))
        with self.noting_exception():
            return self.serve(process)
        process.terminate()
        for key in list(self.selector.get_map().values()):
            if isinstance(key.fileobj, socket.socket):
                key.fileobj.shutdown(socket.SHUT_WR)
        return self.serve(process)

    def serve(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stderr
        # All ranks have that pipe, so it closes with the last.
        while not process.stderr.closed:
            wanted = [feed for feed in self.feeds if feed.is_wanted()]
            events = self.selector.select(0 if wanted else None)
            for key, _ in events:
                key.data()
            if wanted and not events:
                with self.noting_exception():
                    wanted[-1].send_next()
        while events := self.selector.select(0):
            for key, _ in events:
                key.data()

    def watch(self, file: Any, react: Callable[[], None]) -> None:
        self.selector.register(file, selectors.EVENT_READ, react)

    @contextmanager
    def noting_exception(self) -> Iterator[None]:
        """It is raised once the ranks have saved."""
        try:
            yield
        except (Exception, KeyboardInterrupt, SystemExit) as exception:
            if isinstance(exception, KeyboardInterrupt) and self.signal:
                raise
            self.exception = self.exception or exception

    @contextmanager
    def passing_on_signals(self, process: subprocess.Popen[bytes]) -> Iterator[None]:
        own_process = os.getpid()

        def pass_on(number: int, _frame: object) -> None:
            # A loader's workers inherit this, and have to go on until the ranks have stopped.
            if os.getpid() != own_process:
                return
            if self.signal == number == signal.SIGINT:
                raise KeyboardInterrupt
            self.signal = number
            process.terminate()

        with ExitStack() as undoing:
            for number in STOP_SIGNALS:
                if threading.current_thread() is threading.main_thread() and signal.getsignal(number) not in (
                    signal.SIG_IGN,
                    None,
                ):
                    undoing.callback(signal.signal, number, signal.signal(number, pass_on))
            yield

    def read_complaints(self, pipe: Any) -> None:
        """Shows warnings as they come. An error becomes the exception."""
        more = os.read(pipe.fileno(), LONGEST_MESSAGE)
        if not more:
            self.selector.unregister(pipe)
            pipe.close()
        self.complaints += more
        for line in self.complaints[self.shown :].splitlines(keepends=True):
            if not line.endswith(b"\n") or line.startswith((b"error: ", b"\n", b"stopped ")):
                break
            self.shown += len(line)
            with closed_output_ignored():
                sys.stderr.write(line.decode(errors="replace"))

    def admit(self, door: socket.socket) -> None:
        line, _ = door.accept()
        self.watch(line, partial(self.read_message, line))

    def read_message(self, line: socket.socket) -> None:
        text = b""
        with suppress(ConnectionError):
            text = line.recv(LONGEST_MESSAGE)
        if not text:
            return self.hang_up(line)
        match message := json.loads(text):
            case {"wants": "to tell", "rank": rank, "steps": steps, "layout": layout}:
                if rank == 0:
                    self.is_first = True
                    self.listener.begin(steps, layout)
                say(line, {"answers": self.listener.may_stop, "takes weights": self.takes_weights})
            case {"wants": _}:
                self.feed_for(message).join(line)
            case {"took": step}:
                next(feed for feed in self.feeds if line in feed.taken).note_taken(line, step)
            case {"step": step, "epoch": epoch, "figures": figures}:
                goes_on = False
                with self.noting_exception():
                    goes_on = self.listener.hear(step, epoch, with_nan(dict(figures)))
                if self.listener.may_stop:
                    say(line, {"go on": goes_on})
            case {"checkpoint": name}:
                self.checkpoints.append(name)
            case {"result": name}:
                self.result = name
            case {"stopped": step}:
                self.stopped_after = step
        return None

    def feed_for(self, wish: dict[str, Any]) -> Feed:
        if not self.feeds or not self.feeds[-1].is_gathering():
            if wish["wants"] == "training":
                supply = training_supply(self.data, wish["after"], Path(wish["checkpoint"]))
            else:
                assert self.data.validation is not None
                supply = validation_supply(self.data, self.data.validation)
            self.feeds.append(Feed(supply, wish["sharers"], wish["after"]))
        return self.feeds[-1]

    def hang_up(self, line: socket.socket) -> None:
        for feed in self.feeds:
            if line in feed.taken:
                feed.leave(line)
        self.feeds = [feed for feed in self.feeds if feed.taken]
        self.selector.unregister(line)
        line.close()

    def hang_up_all(self) -> None:
        for key in list(self.selector.get_map().values()):
            if isinstance(key.fileobj, socket.socket):
                self.hang_up(key.fileobj)

    def raise_what_stopped_it(self) -> None:
        if self.signal:
            # To whichever handler the caller had.
            signal.raise_signal(self.signal)
        elif error := self.exception or self.failure:
            raise error
