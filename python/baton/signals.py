"""What the script's signals do while the ranks work."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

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


@contextmanager
def catching(numbers: Iterable[int], react: Callable[[int], None]) -> Iterator[None]:
    """A second Ctrl-C raises KeyboardInterrupt."""
    own_process = os.getpid()
    caught = []

    def handle(number: int, _frame: object) -> None:
        # A loader's workers inherit this, and have to go on until the ranks have stopped.
        if os.getpid() != own_process:
            return
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)
        react(number)

    with ExitStack() as undoing:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                undoing.callback(signal.signal, number, signal.signal(number, handle))
        yield


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """So that Ctrl-C comes between two steps."""
    caught: list[int] = []
    with catching([signal.SIGINT], caught.append):
        yield
    if caught:
        signal.raise_signal(signal.SIGINT)
