"""Says what a command is doing while it starts, and that it is still alive."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

LONGEST_SILENCE = 4.0


class Phases:
    def __init__(self) -> None:
        self.output = sys.stdout
        self.start = self.said_at = time.monotonic()
        # What is repeated while nothing else is said. None leaves the terminal to a progress bar.
        self.current: str | None = None
        self.lock = threading.RLock()

    def say(self, text: str) -> None:
        with self.lock, suppress(OSError, ValueError):
            self.said_at = time.monotonic()
            print(f"[{self.said_at - self.start:3.0f} s] {text}", file=self.output, flush=True)

    def repeat_until(self, ended: threading.Event) -> None:
        while not ended.wait(0.1):
            with self.lock:
                if self.current and time.monotonic() - self.said_at > LONGEST_SILENCE:
                    self.say(self.current)


SHOWN: ContextVar[Phases | None] = ContextVar("phases", default=None)


@contextmanager
def showing_phases() -> Iterator[None]:
    """Outside of it, the functions below do nothing."""
    phases, ended = Phases(), threading.Event()
    repeater = threading.Thread(target=phases.repeat_until, args=(ended,), daemon=True)
    token = SHOWN.set(phases)
    repeater.start()
    try:
        yield
    finally:
        ended.set()
        repeater.join()
        SHOWN.reset(token)


def shows_phases() -> bool:
    return SHOWN.get() is not None


def mention(fact: str) -> None:
    if phases := SHOWN.get():
        phases.say(fact)


def go_on_with(text: str | None) -> None:
    """It is said once there has been a silence."""
    if phases := SHOWN.get():
        phases.current = text


def begin_phase(text: str) -> None:
    go_on_with(text)
    mention(text)
