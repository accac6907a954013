"""The commands other than `train`. Each takes the model, its data and its flags as `train` does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from baton.binding import Loss, bind
from baton.data import DEFAULT_BATCH_SIZE
from baton.declared import declared_form
from baton.error import Error
from baton.exporter import Exporter
from baton.flags import Flags
from baton.preparing import job_for, scratch_folder
from baton.process import call
from baton.results import Plan
from baton.serving import Session
from baton.weights import is_on_gpu, off_the_gpu

GRADIENTS_DIFFER = 1


@contextmanager
def exported(
    model: nn.Module, data: Any, loss: Loss, flags: Flags, checks: bool, *, may_validate: bool = False
) -> Iterator[list[str]]:
    """Gives the words that name the file, its data or inputs, and the flags."""
    if data is not None:
        with job_for(model, data, loss, flags, trains=True, checks=checks) as job:
            job.exporter.may_validate = may_validate
            job.export()
            yield job.words()
        return
    if not flags.input:
        raise Error(
            "the shapes and types of the inputs are not known", "pass data, or input=['x=f32[n,3,32,32]']"
        )
    with scratch_folder() as scratch:
        exporter = Exporter(model, loss, scratch, trains=True, checks=checks)
        exporter.may_validate = may_validate
        form = declared_form(flags.input, flags.batch_size or DEFAULT_BATCH_SIZE)
        binding = bind(model, form.sample, loss is not None)
        exporter.write(binding, form.sample, max(2, form.batch_size), form.varying)
        yield [*exporter.words(binding), *flags.words()]


def compile(
    model: nn.Module,
    data: Any = None,
    loss: Loss = None,
    *,
    output: str | Path = "model.baton",
    check_export: bool = True,
    words: Sequence[str] = (),
    **keywords: Any,
) -> Path:
    """Writes an artifact, which `baton run` trains without Python."""
    with exported(model, data, loss, Flags(keywords, words), check_export, may_validate=True) as given:
        call(["compile", *given, f"--output={output}"])
    return Path(output)


def plan(
    model: nn.Module, data: Any = None, loss: Loss = None, *, words: Sequence[str] = (), **keywords: Any
) -> Plan:
    """Simulates the layouts and schedules, without a run. The model may be on the meta device."""
    with scratch_folder() as scratch, exported(model, data, loss, Flags(keywords, words), False) as given:
        page = scratch / "plan.html"
        texts = call(["plan", *given, f"--html={page}"]).stdout, page.read_text("utf-8", "replace")
        # The command that it suggests would name a folder that is gone.
        return Plan(*(text.replace(f"{Path(given[0]).parent}/", "") for text in texts))


def check(
    model: nn.Module, data: Any = None, loss: Loss = None, *, words: Sequence[str] = (), **keywords: Any
) -> str:
    """Compares the export with the live model, and a layout with the export. Returns the table, or raises."""
    with exported(model, data, loss, Flags(keywords, words), True) as given:
        reply = call(["check", *given], accepted=(0, GRADIENTS_DIFFER))
    if reply.returncode == GRADIENTS_DIFFER:
        raise RuntimeError(reply.stdout + reply.stderr)
    return reply.stdout


class Means:
    may_stop = False

    def __init__(self) -> None:
        self.figures: dict[str, float] = {}

    def begin(self, steps: int, layout: dict[str, Any]) -> None:
        self.figures.clear()

    def hear(self, step: int, epoch: int, figures: dict[str, float]) -> bool:
        self.figures |= figures
        return True


def evaluate(
    model: nn.Module,
    data: Any,
    loss: Loss = None,
    *,
    check_export: bool = True,
    words: Sequence[str] = (),
    **keywords: Any,
) -> dict[str, float]:
    """The means over all samples, in eval() mode. Under a launcher only rank 0 gets them."""
    means = Means()
    flags = Flags(keywords, words)
    flags.device = flags.device or ("cuda" if is_on_gpu(model) else None)
    with job_for(model, data, loss, flags, trains=False, checks=check_export) as job:
        if job.data.batches:
            job.data.validation = job.data.batches.loader
            job.data.take_in_all(job.data.validation)
        job.export()
        job.data.close()
        session = Session(job.data, means)
        with off_the_gpu(model):
            session.run(["eval", *job.words(), *(["--fed-batches=0"] if job.data.batches else [])])
    session.raise_what_stopped_it()
    return means.figures
