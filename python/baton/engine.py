"""`baton.Engine`."""

import gc
import json
import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, Unpack

import safetensors.torch
import torch
from torch import nn
from torch.optim import Optimizer

from baton import engine_checkpoints
from baton.batches import checksum_of
from baton.binding import TARGET_NAMES, Arrays, Binding, Loss, bind, items_of, required_arguments
from baton.checkpoint_names import with_new_names
from baton.draws import kept_draws
from baton.engine_programs import Program, Programs
from baton.error import Error
from baton.exporter import check_module
from baton.families.bitsandbytes import quantized_in_a_file
from baton.feeding import batch_file, path_of
from baton.flags import Flags
from baton.keywords import EngineFlags, TrainFlags
from baton.live import LiveModel
from baton.loss_module import with_loss_module
from baton.preparing import scratch_folder, user_optimizer
from baton.process import call
from baton.progress import tell
from baton.results import Step, with_nan
from baton.serving import Listener, RanksEnded, Session
from baton.signals import interrupt_deferred
from baton.structure import Structure, difference
from baton.training import check_flags
from baton.weights import is_on_gpu

# After so many in a row, each step is likely to compile.
MANY_COMPILATIONS = 4


class Engine:
    """Trains `model` from the caller's own loop, on any layout.

    `loss` is a name that --loss takes, or a function of the output and the target.
    Other keywords are flags of `baton train`. The ranks start with the first batch.
    Between two calls, the model and the optimizer are current, and what is changed in them takes effect.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | None = None,
        loss: Loss = None,
        *,
        check_export: bool = True,
        **keywords: Unpack[EngineFlags],
    ) -> None:
        check_module(model)
        if isinstance(optimizer, str):
            raise Error(
                "an Engine takes an optimizer object",
                "pass one such as torch.optim.AdamW(model.parameters())",
            )
        for name in keywords.keys() & TrainFlags.__annotations__.keys() - EngineFlags.__annotations__.keys():
            raise Error(
                f"{name}= does not apply to an Engine",
                "do that in the loop or the optimizer, or call baton.train",
            )
        model = with_loss_module(model, loss)
        self._model, self._loss = model, loss
        self._optimizer = user_optimizer(optimizer, model, keywords)
        flags = self._flags = Flags(keywords, ())
        flags.device = flags.device or ("cuda" if is_on_gpu(model) else None)
        self._is_shared = flags.has_other_callers()
        with ExitStack() as stack:
            self._scratch = stack.enter_context(scratch_folder())
            # All hosts use rank 0's.
            parent = Path.cwd() if self._is_shared else self._scratch
            flags.out = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".baton-", dir=parent)))
            stack.enter_context(quantized_in_a_file(model, flags))
            flags.init_from = with_new_names(model, flags.init_from, self._scratch)
            check_flags(flags)
            self._stack = stack.pop_all()
        # A script may end without closing it.
        weakref.finalize(self, close_in, os.getpid(), self._stack)
        self._training = Programs(
            model, self._optimizer, loss, flags, self._scratch / "step", self._bind, checks=check_export
        )
        self._forward = Programs(
            model, None, None, flags, self._scratch / "forward", self._bind_inputs, checks=check_export
        )
        self._session: Session | None = None
        self._opened: dict[str, Program] = {}
        self._steps = self._compilations = 0
        self._accumulated: list[dict[str, float]] = []
        self._is_closed = False
        self._live = LiveModel(model, self._optimizer, lambda: self._session)
        self._live.functions = [loss]
        self._lock = self._live.lock
        self._live.watch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, exception: BaseException | None, _traceback: object) -> None:
        try:
            self.close()
        except RanksEnded:
            if exception is None:
                raise

    def step(self, batch: Any, *, scale: float = 1.0) -> Step:
        """Runs forward and backward, clips and updates, with the values that `param_groups` has now.

        The gradient, the loss and the metrics are `scale` times the batch's, plus any from `accumulate`.
        """
        with self._lock:
            figures = self._train_on(batch, scale, updates=True)
            for earlier in self._accumulated:
                figures |= {name: figures.get(name, 0) + value for name, value in earlier.items()}
            self._accumulated = []
            return Step(self._steps, 1, figures["loss"], figures)

    def accumulate(self, batch: Any, *, scale: float = 1.0) -> float:
        """Keeps `scale` times the batch's gradient for the next `step`. Returns that share of its loss."""
        with self._lock:
            self._accumulated.append(self._train_on(batch, scale, updates=False))
            return self._accumulated[-1]["loss"]

    def forward(self, batch: Any) -> Any:
        """What the model returns in eval() mode, without gradients. The batch needs no labels."""
        with self._lock:
            program, arrays = self._ready_for(batch, self._forward)
            assert self._session and program.outputs
            file = self._session.new_file()
            with interrupt_deferred():
                self._send("forward", {name: arrays[name] for name in program.form.sample}, file=str(file))
            found = safetensors.torch.load(file.read_bytes())
            file.unlink()
            return program.outputs.nested(found)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes a checkpoint, which any layout loads. It replaces an earlier one in that folder."""
        with self._lock:
            if not self._live.trained or not self._steps or self._accumulated:
                raise Error("there is no finished step to save", "call save() after step()")
            folder = Path(folder).expanduser().resolve()
            draft = engine_checkpoints.draft_of(folder)
            self._live.note_changes()
            session = self._send_changes()
            self._ask({"save": str(draft)})
            if session.is_first:
                engine_checkpoints.commit(draft, folder, self._live)
            # No copy of the script goes on before the folder is in place.
            self._ask({"wait": True})

    def load(self, folder: str | os.PathLike[str]) -> None:
        """Takes the weights, the optimizer's state and its hyperparameters from a checkpoint."""
        with self._lock:
            self._refuse_if_closed()
            if self._accumulated:
                raise Error("gradients from accumulate() are waiting", "call step() before load()")
            self._steps = engine_checkpoints.load(
                Path(folder).expanduser().absolute(), self._live, self._scratch
            )

    def close(self) -> None:
        """Ends the ranks. The model and the optimizer then have the last finished step."""
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            with self._stack, interrupt_deferred():
                try:
                    self._live.fetch_all(self._session)
                finally:
                    self._live.close()
                if self._session and self._session.pause:
                    self._session.go()
                    self._session.finish()

    def _bind(self, batch: Any) -> Binding:
        return bind(self._model, batch, self._loss is not None)

    def _bind_inputs(self, batch: Any) -> Binding:
        if isinstance(batch, Mapping):
            names = {binding.target for binding in self._training.kinds.bindings.values()} | {*TARGET_NAMES}
            has_target = bool(names & batch.keys())
        else:
            counts = [len(binding.inputs) for binding in self._training.kinds.bindings.values()]
            has_target = len(items_of(batch)) > max(counts, default=required_arguments(self._model))
        return bind(self._model, batch, self._loss is not None and has_target)

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise Error("the Engine is closed", "make a new one")

    def _train_on(self, batch: Any, scale: float, *, updates: bool) -> dict[str, float]:
        if self._optimizer is None:
            raise Error("the Engine has no optimizer", "pass one as its second argument")
        _, arrays = self._ready_for(batch, self._training)
        with interrupt_deferred():
            try:
                reply = self._send(
                    "step", arrays, groups=self._optimizer.numbers(), scale=scale, updates=updates
                )
            except RuntimeError:
                self._accumulated = []
                raise
            self._live.after_step()
            if updates:
                self._steps += 1
                self._optimizer.after_step()
            self._live.open_aliased()
        figures = with_nan(reply["figures"])
        return {
            name: value if name in ("lr", "loss_scale", "gradient_norm") else scale * value
            for name, value in figures.items()
        }

    def _ready_for(self, batch: Any, programs: Programs) -> tuple[Program, Arrays]:
        self._refuse_if_closed()
        trains = programs is self._training
        key = "open" if trains else "open forward"
        kind, arrays = programs.kinds.read(batch, "the batch")
        arrays = kind.by_sample(arrays)
        self._live.note_changes()
        program = programs.find(kind, arrays, self._structure_for(programs))
        self._compilations = 0 if program else self._compilations + 1
        program = program or self._export(batch, programs)
        if self._session is None:
            self._start(program, trains=trains)
        if self._opened.get(key) is not program:
            self._open(program, key)
        self._send_changes()
        return program, arrays

    def _structure_for(self, programs: Programs) -> Structure:
        trains = programs is self._training
        return self._live.structure(with_modes=trains, with_training=trains)

    def _export(self, batch: Any, programs: Programs) -> Program:
        if self._compilations == MANY_COMPILATIONS and programs.kept:
            before, now = programs.kept[-1][1].structure, self._structure_for(programs)
            what = "what the batches hold" if before == now else difference(before, now)
            tell(f"warning: each step compiles again, since {what} keeps changing")
        self._live.unwatch()
        try:
            with kept_draws(), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
                program = programs.export(batch, lambda: self._structure_for(programs))
            self._live.updated |= program.job.exporter.updated
            self._live.adopt()
            return program
        finally:
            # What is left of an export has aliases of the weights.
            gc.collect()
            self._live.watch()

    def _start(self, program: Program, *, trains: bool) -> None:
        words = [
            "train",
            *program.words,
            "--quiet",
            "--fed-batches=0",
            "--commanded",
            f"--output={program.artifact}",
        ]
        session = Session(words, self._scratch, Listener())
        self._stack.callback(session.close)
        try:
            session.wait_until(lambda: session.pause)
        except RanksEnded:
            session.finish()
            raise session.failure or RanksEnded from None
        except BaseException:
            session.close()
            raise
        self._session = session
        program.note_compiled()
        if session.fixes_batch_size:
            program.form.fix_batch_size()
        if self._flags.init_from:
            self._live.after_step(all_are_stale=True)
        if trains:
            self._opened["open"] = program
            self._live.after_new_program()

    def _open(self, program: Program, key: str) -> None:
        if not program.is_compiled:
            evaluates = ["--eval"] if key != "open" else []
            call(["train", *program.words, *evaluates, "--quiet", f"--only-compile-to={program.artifact}"])
            program.note_compiled()
        session = self._send_changes()
        if key == "open":
            earlier = self._opened.get(key, program)
            self._live.before_new_program(
                session, may_skip_weights=earlier.job.data.kind != program.job.data.kind
            )
        length = program.job.changes.get("max_length", self._flags.max_length)
        with interrupt_deferred():
            reply = self._ask(
                {key: str(program.artifact), "data": str(program.job.data.file), "max length": length}
            )
            if reply["fixes batch size"]:
                program.form.fix_batch_size()
            self._opened[key] = program
            if key == "open":
                self._live.after_new_program()

    def _send_changes(self) -> Session:
        self._refuse_if_closed()
        assert self._session
        with interrupt_deferred(), self._explaining_an_end():
            self._live.send_changes(self._session, after=self._steps if self._live.trained else 0)
        return self._session

    def _send(self, name: str, arrays: Arrays, **more: Any) -> Any:
        handle = batch_file(arrays)
        contents = (
            f"{checksum_of(arrays, 0)} {json.dumps(more) if name == 'step' else ''}"
            if self._is_shared
            else ""
        )
        try:
            return self._ask({name: path_of(handle), **more}, contents)
        finally:
            os.close(handle)

    def _ask(self, command: dict[str, Any], contents: str = "") -> Any:
        assert self._session
        with self._explaining_an_end():
            replies = self._session.ask(command, contents)
        if faults := [reply for reply in replies if reply and "error" in reply]:
            fault = min(faults, key=lambda reply: reply.get("order", 0))
            raise Error(fault["error"], fault["help"]) if "help" in fault else RuntimeError(fault["error"])
        return replies[0]

    @contextmanager
    def _explaining_an_end(self) -> Iterator[None]:
        assert self._session
        try:
            yield
        except RanksEnded:
            if self._session.process.returncode is None:
                self._session.finish()
            raise self._session.failure or RanksEnded from None
        except KeyboardInterrupt:
            self._session.close()
            raise


def close_in(process: int, stack: ExitStack) -> None:
    # A loader's workers inherit the Engine.
    if os.getpid() == process:
        stack.close()
