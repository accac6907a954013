"""`baton.train`."""

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import nn

from baton.batches import length_of
from baton.binding import Loss
from baton.error import Error
from baton.feeding import Outgrown
from baton.flags import Flags, words_of
from baton.form import shapes_text
from baton.meta_device import is_hollow
from baton.preparing import Job, job_for
from baton.process import call
from baton.progress import Callback, Progress
from baton.results import Run
from baton.serving import Session
from baton.weights import put_back, result_in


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
    if flags.eval:
        raise Error("eval trains nothing", "call baton.evaluate")
    with job_for(model, data, loss, flags, trains=True, checks=check_export) as job:
        if val_data is not None:
            flags.val_data = job.data.add_validation(val_data)
        job.export()
        is_temporary = flags.out is None and not needs_folder(model, flags)
        out = flags.out = (
            flags.out or Path(tempfile.mkdtemp(prefix="baton-run-") if is_temporary else "run").absolute()
        )
        flags.only_trained |= is_temporary
        session = metrics = None
        try:
            with closing(Progress(on_step, False if flags.quiet else progress)) as listener:
                session = run_to_the_end(job, listener)
            weights = take_weights(model, session, out, job.data.scratch)
            metrics = read_metrics(out)
        finally:
            # A run that was cut off may be resumed from there.
            was_cut_off = session and (session.signal or session.exception) and session.stopped_after
            if session and metrics is None:
                print(f"the weights were not all put back, and are kept in {out}", file=sys.stderr)
            elif is_temporary and not was_cut_off:
                shutil.rmtree(out)
    if was_cut_off:
        print(
            f"stopped after step {session.stopped_after}, and saved {out}; resume goes on from there",
            file=sys.stderr,
        )
    session.raise_what_stopped_it()
    stopped = not session.has_finished
    return Run(
        metrics, None if is_temporary else out, None if is_temporary else weights, stopped, session.is_first
    )


def needs_folder(model: nn.Module, flags: Flags) -> bool:
    """Otherwise the model and the Run hold all that comes of it."""
    keeps_files = flags.resume or flags.save_every or flags.init_from or flags.val_data or flags.val_split
    return bool(keeps_files) or is_hollow(model) or flags.has_other_callers()


def run_to_the_end(job: Job, listener: Progress) -> Session:
    """A batch that outgrows the program stops the run, which goes on from its checkpoint with more room."""
    data, flags = job.data, job.flags
    feeding: dict[str, Any] = {"fed_validation": data.validation is not None}
    if data.batches:
        feeding["fed_batches"] = length_of(data.batches.loader) or 0
    while True:
        session = Session(data, listener)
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
        except Exception as error:
            session.exception = error
            return session
        flags.resume, flags.overwrite = True, False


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
    """Returns the result of a finished run."""
    if session.stopped_after:
        if any(not weight.is_meta and weight.requires_grad for weight in model.parameters()):
            call(["export", out, f"--output={scratch / 'weights.safetensors'}"])
            put_back(model, scratch / "weights.safetensors")
        return None
    if not session.has_finished:
        return None
    if (weights := result_in(out)) is None:
        print(f"warning: this host cannot see {out}, so its model keeps the first weights", file=sys.stderr)
        return None
    put_back(model, weights)
    return weights


def read_metrics(out: Path) -> list[dict[str, float]]:
    file = out / "metrics.jsonl"
    records = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return [record for record in records if "step" in record]
