"""`baton.train`."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import nn

from baton.batches import length_of
from baton.binding import Loss
from baton.error import Error
from baton.feeding import Outgrown, validation_checksum
from baton.flags import Flags, words_of
from baton.form import shapes_text
from baton.meta_device import is_on_meta_device
from baton.phases import begin_phase
from baton.preparing import Job, job_for
from baton.process import call
from baton.progress import Callback, Progress, tell
from baton.results import Run, with_nan
from baton.serving import Session
from baton.weights import is_on_gpu, off_the_gpu, put_back, takes_weights


def train(
    model: nn.Module,
    data: Any,
    loss: Loss = None,
    *,
    val_data: Any = None,
    on_step: Callback | None = None,
    progress: bool | None = None,
    check_export: bool = True,
    words: Sequence[str] = (),
    **keywords: Any,
) -> Run:
    """Trains `model` on any layout, and puts the trained weights back into it.

    `data` and `val_data` are a DataLoader or other batches, a Dataset, a dict of arrays or a path.
    `loss` is a name that --loss takes, or a function of the output and the target.
    `on_step` is called with each Step, and stops the run by returning False.
    Other keywords are the flags of `baton train`, with `_` for `-`; `words` gives flags as they are typed.
    """
    flags = Flags(keywords, words)
    flags.device = flags.device or ("cuda" if is_on_gpu(model) else None)
    if flags.eval:
        raise Error("eval trains nothing", "call baton.evaluate")
    with job_for(model, data, loss, flags, trains=True, checks=check_export) as job:
        if val_data is not None:
            flags.val_data = job.data.add_validation(val_data)
        is_temporary = flags.out is None and not needs_folder(model, flags)
        check_flags(flags, has_own_folder=is_temporary)
        job.export()
        out = flags.out = (
            flags.out or Path(tempfile.mkdtemp(prefix="baton-run-") if is_temporary else "run").absolute()
        )
        flags.only_trained |= is_temporary
        try:
            with (
                off_the_gpu(model),
                closing(Progress(on_step, False if flags.quiet else progress)) as listener,
            ):
                session = run_to_the_end(job, listener, takes_weights(model))
            saved = take_weights(model, session, out, job.data.scratch)
            metrics = [] if session.failure else read_metrics(out)
        except BaseException:
            if any(out.rglob("*.safetensors")):
                tell(f"the weights were not all put back, and are kept in {out}")
            elif is_temporary:
                shutil.rmtree(out)
            raise
    # A run that was cut off may be resumed from there.
    was_cut_off = saved and (session.signal or session.exception or session.failure)
    if was_cut_off:
        tell(f"the model has the weights of {saved}; out='{out}' with resume=True goes on from there")
    elif is_temporary:
        shutil.rmtree(out)
    session.raise_what_stopped_it()
    stopped = not session.has_finished
    weights = None if is_temporary or stopped else saved
    return Run(metrics, None if is_temporary else out, weights, stopped, session.is_first)


def check_flags(flags: Flags, *, has_own_folder: bool = False) -> None:
    """Before an export, which may take minutes. The program reads no file for it."""
    words = flags.words(overwrite=flags.overwrite or has_own_folder)
    call(["train", "model.pt2", "--data=data", *words, "--only-check-flags"])


def needs_folder(model: nn.Module, flags: Flags) -> bool:
    """Otherwise the model and the Run hold all that comes of it."""
    keeps_files = flags.resume or flags.save_every or flags.init_from or flags.val_data or flags.val_split
    return bool(keeps_files) or is_on_meta_device(model) or flags.has_other_callers()


def run_to_the_end(job: Job, listener: Progress, takes_weights: bool) -> Session:
    """A batch that outgrows the program stops the run, which goes on from its checkpoint with more room."""
    data, flags = job.data, job.flags
    feeding: dict[str, Any] = {}
    if data.validation is not None:
        feeding |= {"fed_validation": True, "validation_checksum": validation_checksum(data, data.validation)}
    if data.batches:
        feeding["fed_batches"] = length_of(data.batches.loader) or 0
    checkpoints: list[str] = []
    while True:
        begin_phase("compiling")
        session = Session(data, listener, takes_weights=takes_weights)
        session.checkpoints = checkpoints
        session.run(["train", *job.words(quiet=True), *words_of(feeding)])
        outgrown = session.exception
        if not isinstance(outgrown, Outgrown):
            return session
        session.exception = None
        # Batches are read ahead, so the run may have ended before it needed this one.
        if session.signal or session.stopped_after != outgrown.step - 1 or listener.has_stopped():
            return session
        try:
            make_room(job, outgrown)
        except (Exception, KeyboardInterrupt) as error:
            session.exception = error
            return session
        flags.resume, flags.overwrite, feeding["recompiled"] = True, False, True


def make_room(job: Job, outgrown: Outgrown) -> None:
    place = f"the loader's batch {outgrown.step}"
    earlier = shapes_text(job.data.form.sample)
    text = f"{place} has {shapes_text(outgrown.arrays)}, and the run was compiled from {earlier}"
    job.data.form.take_in(outgrown.arrays, place)
    if job.flags.has_other_callers():
        raise Error(text, "under a launcher, pass the largest sizes as batch_size= and max_length=")
    try:
        job.export()
    except Error as error:
        raise Error(f"{text}\n  {error.message}", "give all batches sizes that the model takes") from error
    if not job.data.form.fits(outgrown.arrays):
        raise Error(text, "let two axes be equally long in all batches, or differ in the first")


def take_weights(model: nn.Module, session: Session, out: Path, scratch: Path) -> Path | None:
    """Returns what has the last step that was saved: a finished run's result, or else a checkpoint."""
    if session.has_finished:
        if session.takes_weights:
            put_back(model, out / session.result)
        return out / session.result
    folders = [out / "checkpoints" / name for name in reversed(session.checkpoints)]
    checkpoint = next((folder for folder in folders if (folder / "manifest.json").exists()), None)
    if checkpoint and session.takes_weights:
        call(["export", checkpoint, f"--output={scratch / 'weights.safetensors'}"])
        put_back(model, scratch / "weights.safetensors")
    return checkpoint


def read_metrics(out: Path) -> list[dict[str, float]]:
    file = out / "metrics.jsonl"
    records = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return [with_nan(record) for record in records if "step" in record]
