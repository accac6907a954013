"""`baton.train`."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Unpack

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from baton.binding import Loss
from baton.error import Error
from baton.exporter import check_module
from baton.families.bitsandbytes import quantized_in_a_file, quantized_layers
from baton.flags import Flags
from baton.keywords import TrainFlags
from baton.live import LiveModel, read_pieces
from baton.loss_module import with_loss_module
from baton.meta_device import is_on_meta_device
from baton.preparing import job_for, user_optimizer
from baton.process import call
from baton.progress import Progress, tell
from baton.results import Run, with_nan
from baton.serving import Session
from baton.training_loop import Callback, TrainingLoop
from baton.weights import is_on_gpu, put_back, takes_weights


def train(
    model: nn.Module,
    data: Any,
    loss: Loss = None,
    *,
    optimizer: Optimizer | str | None = None,
    scheduler: LRScheduler | None = None,
    val_data: Any = None,
    on_step: Callback | None = None,
    on_validation: Callback | None = None,
    progress: bool | None = None,
    check_export: bool = True,
    words: Sequence[str] = (),
    **keywords: Unpack[TrainFlags],
) -> Run:
    """Trains `model` on any layout, and puts the trained weights back into it.

    `data` and `val_data` are a DataLoader or other batches, a Dataset, a dict of arrays or a path.
    `loss` is a name that --loss takes, or a function of the output and the target.
    `optimizer` is a name that --optimizer takes, or an object. Its `scheduler` steps after each step.
    `on_step` and `on_validation` are called with a Step, and stop the run by returning False.
    Other keywords are the flags of `baton train`, with `_` for `-`; `words` gives flags as they are typed.
    """
    check_module(model)
    model = with_loss_module(model, loss)
    own = user_optimizer(optimizer, model, keywords)
    check_scheduler(scheduler, optimizer, keywords)
    flags = Flags({**keywords, "optimizer": None if own else optimizer}, words)
    flags.device = flags.device or ("cuda" if is_on_gpu(model) else None)
    if flags.eval:
        raise Error("eval trains nothing", "call baton.evaluate")
    callbacks = {name: each for name, each in {"step": on_step, "validation": on_validation}.items() if each}
    bar = Progress(False if flags.quiet else progress)
    refuse_quantized_result(model, flags)
    is_temporary = flags.out is None and val_data is None and not needs_folder(model, flags)
    with ExitStack() as stack:
        flags.only_trained |= bool(quantized_layers(model))
        stack.enter_context(quantized_in_a_file(model, flags))
        stack.enter_context(closing(bar))
        loop = TrainingLoop(model, flags, own, scheduler, callbacks, bar)
        loop.live.functions = [loss]
        ending = Ending(stack.enter_context(closing(loop.live)))
        loop.conclude = ending.take_weights
        job = stack.enter_context(
            job_for(
                model,
                data,
                loss,
                flags,
                trains=True,
                checks=check_export,
                optimizer=own,
                around=loop.around_loader,
            )
        )
        loop.job, ending.scratch = job, job.data.scratch
        if job.data.batches:
            job.data.batches.uses_model = loop.loader_uses_model
        if val_data is not None:
            flags.val_data = job.data.add_validation(val_data)
        check_flags(flags, has_own_folder=is_temporary)
        out = ending.out = flags.out = (
            flags.out or Path(tempfile.mkdtemp(prefix="baton-run-") if is_temporary else "run").absolute()
        )
        flags.only_trained |= is_temporary
        try:
            loop.run()
            loop.finish()
            metrics = [] if loop.failure else read_metrics(out)
        except BaseException:
            if any(out.rglob("*.safetensors")):
                tell(f"the weights were not all put back, and are kept in {out}")
            elif is_temporary:
                shutil.rmtree(out)
            raise
    # A run that was cut off may be resumed from there.
    if ending.saved and (loop.signal or loop.exception or loop.failure):
        tell(f"the model has the weights of {ending.saved}; out='{out}' with resume=True goes on from there")
    elif is_temporary:
        shutil.rmtree(out)
    loop.raise_what_stopped_it()
    stopped = not ending.has_finished
    weights = None if is_temporary or stopped else ending.saved
    return Run(metrics, None if is_temporary else out, weights, stopped, ending.is_first)


def check_scheduler(scheduler: LRScheduler | None, optimizer: object, keywords: TrainFlags) -> None:
    if scheduler is None:
        return
    if scheduler.optimizer is not optimizer:
        raise Error("the scheduler is of another optimizer", "pass its own as optimizer=")
    if isinstance(scheduler, ReduceLROnPlateau):
        raise Error("ReduceLROnPlateau needs a loss", "call scheduler.step(step.loss) in on_validation")
    for name in ("warmup", "lr_schedule", "max_restarts"):
        if keywords.get(name):
            raise Error(f"{name}= does not work with a scheduler object", "leave one of them out")


def refuse_quantized_result(model: nn.Module, flags: Flags) -> None:
    """The result of a quantized folder is quantized too, and so cannot be put back."""
    if flags.only_trained or not flags.init_from or is_on_meta_device(model):
        return
    with suppress(OSError, ValueError):
        if "quantization_config" in json.loads(
            Path(flags.init_from[0], "config.json").expanduser().read_bytes()
        ):
            raise Error(
                f"{flags.init_from[0]} is quantized, and the model would hold all of it decoded",
                "build the model on the meta device",
            )


def check_flags(flags: Flags, *, has_own_folder: bool = False) -> None:
    """Before an export, which may take minutes. The program reads no file for it."""
    words = flags.words(overwrite=flags.overwrite or has_own_folder)
    call(["train", "model.pt2", "--data=data", *words, "--only-check-flags"])


def needs_folder(model: nn.Module, flags: Flags) -> bool:
    """Otherwise the model and the Run hold all that comes of it."""
    keeps_files = flags.resume or flags.save_every or flags.init_from or flags.val_data or flags.val_split
    return bool(keeps_files) or is_on_meta_device(model) or flags.has_other_callers()


class Ending:
    """`saved` has the last step that was saved: a finished run's result, or else a checkpoint."""

    out: Path
    scratch: Path

    def __init__(self, live: LiveModel) -> None:
        self.live = live
        self.saved: Path | None = None
        self.has_finished = self.is_first = False

    def take_weights(self, session: Session) -> None:
        self.has_finished, self.is_first = session.has_finished, session.is_first
        folders = [self.out / "checkpoints" / name for name in reversed(session.checkpoints)]
        checkpoint = next((folder for folder in folders if (folder / "manifest.json").exists()), None)
        self.saved = self.out / session.result if session.has_finished else checkpoint
        file = self.scratch / "weights.safetensors"
        if not self.saved or not takes_weights(self.live.model):
            return
        if session.has_finished:
            put_back(self.live.model, self.saved)
        elif self.live.optimizer:
            call(["export", self.saved, "--state", f"--output={file}"])
            self.live.take(read_pieces(file), self.live.held.values(), state=True)
        else:
            call(["export", self.saved, f"--output={file}"])
            put_back(self.live.model, file)


def read_metrics(out: Path) -> list[dict[str, float]]:
    file = out / "metrics.jsonl"
    records = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return [with_nan(record) for record in records if "step" in record]
