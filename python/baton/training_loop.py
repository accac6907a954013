"""The caller's side of `baton.train`: its loader, callbacks and scheduler, around the ranks' steps."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from baton.batches import length_of
from baton.draws import kept_draws
from baton.error import Error
from baton.event_loop import EventLoop
from baton.feeding import Delivery, Outgrown, Supply, TrainingSupply, ValidationSupply, validation_checksum
from baton.flags import Flags, words_of
from baton.form import shapes_text
from baton.live import LiveModel
from baton.optim.user_optimizer import UserOptimizer
from baton.phases import begin_phase
from baton.preparing import MOST_COMPILATIONS, Job
from baton.progress import Progress, closed_output_ignored, tell
from baton.results import Step
from baton.serving import Session
from baton.structure import Structure, difference
from baton.weights import off_the_gpu, takes_weights

Callback = Callable[[Step], bool | None]


class TrainingLoop(EventLoop):
    """The ranks run ahead until the caller's code looks. To compile again, they stop and resume."""

    job: Job
    # Puts the last weights into the model, and is given the last session.
    conclude: Callable[[Session], None]

    def __init__(
        self,
        model: nn.Module,
        flags: Flags,
        optimizer: UserOptimizer | None,
        scheduler: LRScheduler | None,
        callbacks: dict[str, Callback],
        progress: Progress,
    ) -> None:
        """`callbacks` are by the occasions `step` and `validation`."""
        super().__init__()
        self.model = model
        self.flags = flags
        self.optimizer = optimizer
        self.scheduler = scheduler
        self.callbacks = callbacks
        self.progress = progress
        self.watches = bool(callbacks or optimizer)
        self.takes_weights = takes_weights(model)
        self.keeps_modes = model.training
        self.thread = threading.get_ident()
        self.live = LiveModel(model, optimizer, self.reach)
        self.compiled: Structure = {}
        self.feeding: dict[str, Any] = {}
        self.sent: dict[int, Delivery] = {}
        self.checkpoints: list[str] = []
        self.heard: Step | None = None
        # The step whose weights the model stands for.
        self.step = 0
        self.modes: dict[nn.Module, bool] = {}
        self.has_started = self.is_in_callback = self.loader_uses_model = self.is_told_to_stop = False
        self.wants_new_program = self.follows_batch = False
        self.kinds_compiled = 0
        # The latest batch that the program had no room for, and how a message says so.
        self.outgrown: Outgrown
        self.outgrown_text = ""
        self.last_session: Session | None = None

    def structure(self) -> Structure:
        return self.live.structure(with_modes=self.keeps_modes)

    def start(self) -> None:
        data = self.job.data
        if self.follows_batch:
            data.follow_next_batch()
        data.look_ahead()
        # A loader that uses the model has started the ranks by itself.
        if self.session or self.is_over:
            return
        with self.unwatched():
            self.job.exporter.keeps_modes = self.keeps_modes
            if not self.wants_new_program and self.has_started:
                self.make_room()
            else:
                self.job.export()
            self.live.updated |= self.job.exporter.updated
            self.while_running.enter_context(self.off_the_gpu())
        if not self.has_started:
            if data.validation is not None:
                self.feeding |= {
                    "fed_validation": True,
                    "validation_checksum": validation_checksum(data, data.validation),
                }
            if data.batches:
                self.feeding["fed_batches"] = length_of(data.batches.loader) or 0
        self.compiled, self.has_started = self.structure(), True
        self.wants_new_program = self.follows_batch = False
        begin_phase("compiling")
        self.open(["train", *self.job.words(quiet=True), *words_of(self.feeding)], data.scratch)

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        self.live.unwatch()
        try:
            yield
        finally:
            if not self.is_over:
                self.live.watch()

    @contextmanager
    def off_the_gpu(self) -> Iterator[None]:
        with ExitStack() as moved:
            moved.enter_context(off_the_gpu(self.model))
            try:
                yield
            finally:
                with self.unwatched():
                    moved.close()

    def make_room(self) -> None:
        job, outgrown, text = self.job, self.outgrown, self.outgrown_text
        try:
            job.export()
        except Error as error:
            raise Error(
                f"{text}\n  {error.message}", "give all batches sizes that the model takes"
            ) from error
        if not job.data.form.fits(outgrown.arrays):
            raise Error(text, "let two axes be equally long in all batches, or differ in the first")

    def on_end(self, session: Session) -> None:
        self.last_session = session
        session.checkpoints = self.checkpoints = [*self.checkpoints, *session.checkpoints]
        has_outgrown = False
        if isinstance(self.exception, Outgrown):
            self.outgrown, self.exception = self.exception, None
            # Batches are read ahead, so the run may have ended before it needed this one.
            has_outgrown = session.stopped_after == self.outgrown.step - 1
            self.outgrown_text = (
                f"the loader's batch {self.outgrown.step} has {shapes_text(self.outgrown.arrays)}, "
                f"and the run was compiled from {shapes_text(self.job.data.form.sample)}"
            )
        has_paused = session.stopped_after is not None and not (
            self.signal or self.exception or self.is_told_to_stop
        )
        if has_paused and (has_outgrown or self.wants_new_program):
            if self.flags.has_other_callers():
                raise Error(
                    self.outgrown_text,
                    "under a launcher, pass the largest sizes as batch_size= and max_length=",
                )
            self.flags.resume, self.flags.overwrite, self.feeding["recompiled"] = True, False, True
        else:
            self.is_over = True

    def begin(self, steps: int, layout: dict[str, Any]) -> None:
        self.progress.begin(steps, layout)

    def hear(self, step: int, epoch: int, figures: dict[str, float]) -> None:
        with closed_output_ignored():
            self.progress.show(step, figures)
        self.heard = Step(step, epoch, figures["loss" if "loss" in figures else "val_loss"], figures)

    def supply_for(self, wish: dict[str, Any]) -> Supply:
        if wish["wants"] == "training":
            if self.session and self.session.fixes_batch_size:
                self.job.data.form.fix_batch_size()
            return TrainingSupply(self.job.data, wish["after"], Path(wish["checkpoint"]), self.sent)
        return ValidationSupply(self.job.data)

    def on_pause(self, session: Session) -> bool:
        assert session.pause
        occasion, step = session.pause.occasion, session.pause.after
        if self.is_loader_served():
            return False
        self.follow(step)
        is_first_start = occasion == "start" and not self.live.trained
        if occasion == "start":
            self.begin_program(step, is_first=is_first_start)
        with self.noting_exception():
            self.call_back(occasion)
        if session.pause is None:
            return True
        self.live.note_changes()
        self.live.send_changes(session)
        if occasion != "start" and occasion != "end" and (now := self.structure()) != self.compiled:
            self.ask_for_new_program(session, difference(self.compiled, now))
        if occasion == "loader" and self.has_batch_of_other_kind():
            self.ask_for_new_program(session, "what a batch holds", for_other_batches=True)
        if occasion == "end":
            self.live.fetch(session, [], state=self.optimizer is not None)
        stops = bool(self.is_told_to_stop or self.exception or self.wants_new_program)
        # The ranks have agreed on the step that they wait for, so only the feed can end it.
        for feed in session.feeds[:1] if stops and occasion == "loader" else ():
            feed.end_early()
        for feed in session.feeds if occasion == "loader" else ():
            feed.is_pausing = False
        session.go(goes_on=not stops, **({"groups": self.optimizer.numbers()} if self.optimizer else {}))
        return True

    def follow(self, step: int) -> None:
        if step != self.step:
            self.live.after_step()
        self.step = step

    def begin_program(self, step: int, *, is_first: bool) -> None:
        self.live.after_new_program()
        if is_first and (step > 0 or self.flags.init_from):
            self.live.after_step(all_are_stale=True)
        if is_first and step > 0:
            self.live.unsent_states.clear()
            for done in range(step):
                if self.optimizer:
                    self.optimizer.after_step()
                if self.scheduler and self.scheduler.last_epoch <= done:
                    self.scheduler.step()

    def call_back(self, occasion: str) -> None:
        if occasion == "step" and self.optimizer:
            self.optimizer.after_step()
            if self.scheduler:
                self.scheduler.step()
        heard, self.heard = self.heard, None
        # The steps that were under way when it asked to stop are not its business.
        if occasion not in self.callbacks or heard is None or self.is_told_to_stop or self.exception:
            return
        self.is_in_callback = True
        try:
            self.live.open_aliased()
            with kept_draws():
                answer = self.callbacks[occasion](heard)
        finally:
            self.is_in_callback = False
        self.is_told_to_stop = answer is not None and not answer

    def ask_for_new_program(self, session: Session, what: str, *, for_other_batches: bool = False) -> None:
        if self.flags.has_other_callers():
            self.exception = self.exception or Error(
                f"{what} has changed, and under a launcher baton.train cannot compile again",
                "use baton.Engine",
            )
        self.live.before_new_program(session, may_skip_weights=for_other_batches)
        self.wants_new_program, self.follows_batch = True, for_other_batches
        self.kinds_compiled += for_other_batches
        if for_other_batches and self.kinds_compiled == MOST_COMPILATIONS:
            tell(
                "warning: the run compiles again whenever a batch has other keys or constants; "
                "baton.Engine keeps its programs"
            )

    def has_batch_of_other_kind(self) -> bool:
        feeds = self.session.feeds if self.session else []
        return any(isinstance(feed.supply, TrainingSupply) and feed.supply.has_other_kind for feed in feeds)

    def is_loader_served(self) -> bool:
        """Whether the ranks have paused for the loader that is running, after all batches before its next."""
        session = self.session
        if not (session and session.pause and session.pause.occasion == "loader" and session.feeds):
            return False
        if self.has_batch_of_other_kind():
            return False
        feed = session.feeds[-1]
        return feed.is_pausing and feed.supply.is_reading() and not feed.supply.is_ready()

    @contextmanager
    def around_loader(self) -> Iterator[None]:
        def settings() -> Structure:
            return self.structure() | {
                ("the optimizer", "param_groups"): self.optimizer and self.optimizer.numbers()
            }

        self.modes = {}
        self.live.watch()
        if self.loader_uses_model:
            self.reach()
            self.live.open_aliased()
        before, self.modes = settings(), {module: module.training for module in self.model.modules()}
        yield
        if not self.loader_uses_model and hasattr(self, "job") and (now := settings()) != before:
            raise Error(
                f"the loader changes {difference(before, now)}, but it is read ahead of the steps",
                "change it in on_step, or write the loop with baton.Engine",
            )

    def reach(self) -> Session | None:
        """At an access to the model. In a loader it waits for the steps before that loader's batch."""
        if threading.get_ident() != self.thread:
            raise Error(
                "another thread uses the model while it is trained", "use it in the loader or in on_step"
            )
        if self.is_in_callback or self.is_over:
            return self.session
        batches = self.job.data.batches if hasattr(self, "job") else None
        if not hasattr(self, "job") or (batches and batches.is_reading):
            self.loader_uses_model = True
        if batches and batches.is_reading:
            batches.uses_model = True
        if not self.has_started:
            resumes = (
                self.flags.resume
                and self.flags.out
                and any(self.flags.out.glob("checkpoints/*/manifest.json"))
            )
            if self.flags.init_from and self.loader_uses_model and not resumes:
                raise Error(
                    "the loader uses the model, which lacks the weights of init_from=",
                    "load them into it first",
                )
            if resumes or not (batches and batches.is_reading and batches.ahead):
                return None
        with self.outside_the_loader():
            while not self.is_over and not self.is_loader_served():
                self.advance()
        if self.is_over:
            self.finish()
        elif self.session and self.session.pause:
            self.follow(self.session.pause.after)
        return self.session

    @contextmanager
    def outside_the_loader(self) -> Iterator[None]:
        """It may have put the model in eval() mode, or turned gradients off."""
        own = {module: module.training for module in self.modes}
        for module, training in self.modes.items():
            module.training = training
        try:
            with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
                yield
        finally:
            for module, training in own.items():
                module.training = training if training != self.modes[module] else module.training

    def finish(self) -> None:
        """Once the run is over. It may be called twice."""
        self.live.close()
        if self.job.data.batches:
            self.job.data.batches.has_ended = True
        session, self.last_session = self.last_session, None
        if session:
            self.conclude(session)
