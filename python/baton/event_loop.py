"""Stays with a run until it ends: feeds it, listens to it, and passes on signals."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from baton.feeding import Feed
from baton.serving import Listener, RanksEnded, Session
from baton.signals import STOP_SIGNALS, catching


class EventLoop(Listener):
    """A loader and a callback run only on the calling thread. A loader may call `advance` from within it."""

    def __init__(self) -> None:
        self.session: Session | None = None
        self.while_running = ExitStack()
        self.is_over = False
        self.is_stopping = False
        # These are raised once the ranks have saved.
        self.signal: int | None = None
        self.exception: BaseException | None = None
        self.failure: Exception | None = None

    def start(self) -> None:
        raise NotImplementedError

    def on_pause(self, session: Session) -> bool:
        """Returns whether it has done anything."""
        return False

    def on_end(self, session: Session) -> None:
        self.is_over = True

    def open(self, words: Sequence[str], scratch: Path) -> None:
        session = self.session = Session(words, scratch, self)
        self.while_running.callback(session.close)

        def pass_on(number: int) -> None:
            self.signal = number
            session.process.terminate()

        self.while_running.enter_context(catching(STOP_SIGNALS, pass_on))

    def run(self) -> None:
        with self.while_running:
            while not self.is_over:
                self.advance()

    def advance(self) -> None:
        """A signal handler of the script's own may raise anywhere. The ranks then stop and save."""
        if self.is_stopping:
            return self.do_next()
        with self.noting_exception():
            return self.do_next()
        self.is_stopping = True
        if self.session:
            self.session.stop_and_save()
        else:
            self.is_over = True
        return None

    def do_next(self) -> None:
        session = self.session
        if session is None:
            self.start()
        elif not session.is_running():
            session.finish()
            self.while_running.close()
            self.session, self.failure = None, session.failure
            self.on_end(session)
        elif not (
            session.poll(waits=False) or (session.pause and self.on_pause(session)) or self.serve(session)
        ):
            session.poll()

    def serve(self, session: Session) -> bool:
        """Returns whether it has done anything."""
        feed = next((each for each in reversed(session.feeds) if not each.has_ended), None)
        if feed is None or not feed.is_wanted():
            return False
        if feed.supply.is_ready():
            self.with_early_end(feed, feed.send_next)
        elif not feed.supply.is_reading():
            self.with_early_end(feed, feed.supply.prepare)
        else:
            return feed.ask_for_pause()
        return True

    def with_early_end(self, feed: Feed, work: Callable[[], None]) -> None:
        with self.noting_exception():
            return work()
        # The loader may have let the run start again.
        for current in self.session.feeds if self.session and feed not in self.session.feeds else [feed]:
            current.end_early()
        return None

    @contextmanager
    def noting_exception(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt, SystemExit) as exception:
            if isinstance(exception, KeyboardInterrupt) and self.signal:
                raise
            self.exception = self.exception or exception

    def raise_what_stopped_it(self) -> None:
        if self.signal:
            # To whichever handler the caller had.
            signal.raise_signal(self.signal)
        elif (
            error := (self.failure if isinstance(self.exception, RanksEnded) else None)
            or self.exception
            or self.failure
        ):
            raise error
