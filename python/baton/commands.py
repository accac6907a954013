"""The commands other than `train`. Each takes the model, its data and its flags as `train` does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Unpack

from torch import nn
from torch.optim import Optimizer

from baton.batch_kinds import flat_kind
from baton.binding import Loss, bind
from baton.data import DEFAULT_BATCH_SIZE, write_arrays
from baton.declared import declared_form
from baton.error import Error
from baton.event_loop import EventLoop
from baton.exporter import Exporter
from baton.families.bitsandbytes import quantized_in_a_file, quantized_layers
from baton.feeding import Supply, ValidationSupply
from baton.flags import Flags
from baton.keywords import CheckFlags, CompileFlags, EvalFlags, PlanFlags
from baton.live import flat_pieces
from baton.loss_module import with_loss_module
from baton.optim.user_optimizer import UserOptimizer
from baton.preparing import Job, job_for, scratch_folder, user_optimizer
from baton.process import call
from baton.results import Plan
from baton.weights import is_on_gpu, off_the_gpu

GRADIENTS_DIFFER = 1


@contextmanager
def exported(
    model: nn.Module,
    data: Any,
    loss: Loss,
    flags: Flags,
    checks: bool,
    *,
    may_validate: bool = False,
    optimizer: UserOptimizer | None = None,
) -> Iterator[list[str]]:
    """Gives the words that name the file, its data or inputs, and the flags."""
    if data is not None:
        with job_for(model, data, loss, flags, trains=True, checks=checks, optimizer=optimizer) as job:
            job.exporter.may_validate = may_validate
            job.export()
            yield [*job.words(), *state_words(optimizer, job.data.scratch)]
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
        traced = optimizer.write_trace(scratch) if optimizer else {}
        with optimizer.others_frozen() if optimizer else nullcontext():
            exporter.write(flat_kind(binding), form.sample, max(2, form.batch_size), form.varying)
        yield [*exporter.words(binding), *flags.words(**traced), *state_words(optimizer, scratch)]


def refuse_quantized(model: nn.Module) -> None:
    """Where the model's own weights would have to be in the exported file."""
    if name := next(iter(quantized_layers(model)), None):
        raise Error(
            f"{name} is quantized by bitsandbytes, which no exported file holds",
            "save the model, and pass a plain one on the meta device with that folder as init_from",
        )


def state_words(optimizer: UserOptimizer | None, scratch: Path) -> list[str]:
    """For an artifact, whose runs have no Python."""
    if optimizer is None:
        return []
    if optimizer.counters:
        key = next(iter(optimizer.counters))[1]
        raise Error(
            f"the step of {optimizer.name} changes {key}", "for an artifact, keep it in self.state[parameter]"
        )
    if any("initial_lr" in group for group in optimizer.optimizer.param_groups):
        raise Error(
            "an artifact cannot hold the optimizer's scheduler", "leave it out, and run with --lr-schedule"
        )
    pieces = flat_pieces(
        {name: optimizer.pieces(weight) for name, weight in optimizer.model.named_parameters()}
    )
    return [f"--optimizer-state={write_arrays(pieces, scratch / 'state.safetensors')}"] if pieces else []


def compile(
    model: nn.Module,
    data: Any = None,
    loss: Loss = None,
    *,
    optimizer: Optimizer | str | None = None,
    output: str | Path = "model.baton",
    check_export: bool = True,
    words: Sequence[str] = (),
    **keywords: Unpack[CompileFlags],
) -> Path:
    """Writes an artifact, which `baton run` trains without Python. An optimizer object goes into it."""
    model = with_loss_module(model, loss)
    refuse_quantized(model)
    own = user_optimizer(optimizer, model, keywords)
    flags = Flags({**keywords, "optimizer": None if own else optimizer}, words)
    with exported(model, data, loss, flags, check_export, may_validate=True, optimizer=own) as given:
        call(["compile", *given, f"--output={output}"])
    return Path(output)


def plan(
    model: nn.Module,
    data: Any = None,
    loss: Loss = None,
    *,
    words: Sequence[str] = (),
    **keywords: Unpack[PlanFlags],
) -> Plan:
    """Simulates the layouts and schedules, without a run. The model may be on the meta device."""
    model = with_loss_module(model, loss)
    flags = Flags(keywords, words)
    with (
        scratch_folder() as scratch,
        quantized_in_a_file(model, flags),
        exported(model, data, loss, flags, False) as given,
    ):
        page = scratch / "plan.html"
        texts = call(["plan", *given, f"--html={page}"]).stdout, page.read_text("utf-8", "replace")
        # The command that it suggests would name a folder that is gone.
        return Plan(*(text.replace(f"{Path(given[0]).parent}/", "") for text in texts))


def check(
    model: nn.Module,
    data: Any = None,
    loss: Loss = None,
    *,
    words: Sequence[str] = (),
    **keywords: Unpack[CheckFlags],
) -> str:
    """Compares the export with the live model, and a layout with the export. Returns the table, or raises."""
    model = with_loss_module(model, loss)
    refuse_quantized(model)
    with exported(model, data, loss, Flags(keywords, words), True) as given:
        reply = call(["check", *given], accepted=(0, GRADIENTS_DIFFER))
    if reply.returncode == GRADIENTS_DIFFER:
        raise RuntimeError(reply.stdout)
    return reply.stdout


class Evaluation(EventLoop):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self.figures: dict[str, float] = {}

    def start(self) -> None:
        data = self.job.data
        feeding = {"fed_batches": 0, "fed_samples": data.validation_samples} if data.batches else {}
        self.open(["eval", *self.job.words(**feeding)], data.scratch)

    def hear(self, step: int, epoch: int, figures: dict[str, float]) -> None:
        self.figures = figures

    def supply_for(self, wish: dict[str, Any]) -> Supply:
        return ValidationSupply(self.job.data)


def evaluate(
    model: nn.Module,
    data: Any,
    loss: Loss = None,
    *,
    check_export: bool = True,
    words: Sequence[str] = (),
    **keywords: Unpack[EvalFlags],
) -> dict[str, float]:
    """The means over all samples, in eval() mode. Under a launcher only rank 0 gets them."""
    flags = Flags(keywords, words)
    flags.device = flags.device or ("cuda" if is_on_gpu(model) else None)
    with (
        quantized_in_a_file(model, flags),
        job_for(model, data, loss, flags, trains=False, checks=check_export) as job,
    ):
        if job.data.batches:
            job.data.validation = job.data.batches.loader
            job.data.take_in_all(job.data.validation)
        job.export()
        job.data.close()
        evaluation = Evaluation(job)
        with off_the_gpu(model):
            evaluation.run()
    evaluation.raise_what_stopped_it()
    return evaluation.figures
