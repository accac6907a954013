"""Runs a prepared part of the benchmark. It needs only baton-run, PyTorch and transformers."""

import argparse
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from threading import Timer

import torch
from safetensors.torch import save_file, save_model

from benchmarks.gpu.parts import PARTS, Part
from benchmarks.gpu.workloads import Workload, workloads_for
from benchmarks.report import mebibytes, milliseconds, print_table
from benchmarks.watch import Watch

# A step is logged a step late, and graphs are replayed from the third on.
WARM_UP_STEPS, TIMED_STEPS, LAST_STEPS = 5, 20, 3
PROFILE_LINES = 16
# Each contender rounds to bf16 in its own way, and draws its own dropout.
LOSS_TOLERANCE = 0.02
# In bf16 without sparsity, by a part of the GPU's name.
PEAKS = {"A100": 312e12, "H100": 989e12, "H200": 989e12}


@dataclass
class Result:
    seconds: float
    peak_bytes: list[int]
    losses: list[float]
    planned_bytes: Sequence[int] = ()


@dataclass
class Race:
    prepared: Path
    scratch: Path
    device: str
    deadline: float

    @contextmanager
    def started(
        self, command: Sequence[object], captures: bool = True, /, **settings: str
    ) -> Iterator[subprocess.Popen[str]]:
        """The command and its children end with the block, or at the deadline."""
        if time.monotonic() > self.deadline:
            sys.exit("no time was left")
        shares = {"BATON_SHARE_GPUS": "1"} if torch.cuda.device_count() == 1 else {}
        with subprocess.Popen(
            list(map(str, command)),
            env=os.environ | shares | settings,
            stdout=subprocess.PIPE if captures else None,
            stderr=subprocess.PIPE if captures else None,
            text=True,
            start_new_session=True,
        ) as process:

            def end() -> None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            timer = Timer(self.deadline - time.monotonic(), end)
            timer.start()
            try:
                yield process
            finally:
                timer.cancel()
                end()

    def finished(self, process: subprocess.Popen[str]) -> tuple[str, str]:
        output, errors = process.communicate()
        if process.returncode:
            sys.exit(
                "the time ran out"
                if time.monotonic() > self.deadline
                else f"status {process.returncode} {(output or '')[-4000:]}{(errors or '')[-1500:]}"
            )
        return output, errors

    def write_files(self, workload: Workload, rows: int) -> None:
        save_model(workload.model(self.device), str(self.scratch / "weights.safetensors"))
        save_file(workload.data(rows), self.scratch / "data.safetensors")
        torch.cuda.empty_cache()

    def baton_command(self, artifact: Path, workload: Workload, steps: int, *flags: str) -> list[object]:
        files = {"init-from": "weights.safetensors", "data": "data.safetensors", "out": "run"}
        training = (
            f"--optimizer adamw --lr {workload.learning_rate} --steps {steps} --no-shuffle --only-trained"
        )
        words = [*(f"--{flag}={self.scratch / name}" for flag, name in files.items()), *training.split()]
        return [
            "baton-run",
            artifact,
            *words,
            *self.emulation("--emulate-gpu"),
            *flags,
            "--quiet",
            "--overwrite",
        ]

    def emulation(self, flag: str) -> list[str]:
        return [flag] if self.device == "cpu" else []

    def baton(self, artifact: Path, workload: Workload, *flags: str) -> Result:
        metrics = self.scratch / "run/metrics.jsonl"
        shutil.rmtree(metrics.parent, ignore_errors=True)
        steps = WARM_UP_STEPS + TIMED_STEPS + LAST_STEPS
        with self.started(self.baton_command(artifact, workload, steps, *flags)) as process:
            watch = Watch(process, metrics)
            first, start = watch.wait_for(WARM_UP_STEPS, interval=0.001)
            last, end = watch.wait_for(WARM_UP_STEPS + TIMED_STEPS, interval=0.001)
            print(self.finished(process)[1], end="", flush=True)
        records = [json.loads(line) for line in metrics.read_text().splitlines()]
        peaks = next(record["peak_tensor_bytes"] for record in records if "peak_tensor_bytes" in record)
        losses = [record["loss"] or math.nan for record in records if "loss" in record]
        planned = [
            stage["peak_bytes"] for stage in json.loads(artifact.with_suffix(".json").read_text())["stages"]
        ]
        return Result((end - start) / (last - first), peaks, losses, planned)

    def profile(self, artifact: Path, workload: Workload) -> None:
        with self.started(self.baton_command(artifact, workload, 4), BATON_PROFILE="1") as process:
            print("", *self.finished(process)[1].splitlines()[:PROFILE_LINES], sep="\n", flush=True)

    def peer(self, name: str, kind: str) -> Result:
        command = [
            sys.executable,
            "-m",
            "benchmarks.gpu.peers",
            name,
            kind,
            "--device",
            self.device,
            "--steps",
            TIMED_STEPS,
        ]
        store = ["--store", self.scratch / f"{name}.store"]
        with ExitStack() as stack:
            ranks = [
                stack.enter_context(
                    self.started(
                        [*command, *store, "--rank", rank],
                        TORCHINDUCTOR_CACHE_DIR=str(self.scratch / "inductor"),
                    )
                )
                for rank in range(2 if kind == "pipelining" else 1)
            ]
            figures = [json.loads(self.finished(rank)[0].splitlines()[-1]) for rank in ranks]
        peaks = [each["peak_bytes"] for each in figures]
        return Result(max(each["seconds"] for each in figures), peaks, figures[-1]["losses"])

    def test(self, part: Part) -> None:
        """It prints each verdict as it comes."""
        jobs = max(1, min(12, len(os.sched_getaffinity(0))))
        flags = [f"--bundle={self.prepared / 'cases'}", f"--jobs={jobs}", *self.emulation("--emulate")]
        command = [sys.executable, "-m", "tests.gpu.parity", *flags, *["--sanitize"] * part.sanitizes]
        with self.started(command, False) as process:
            self.finished(process)


class Attempts:
    """One failure does not cost the other figures, and each is written down at once."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.failed = False

    def __call__(self, label: str, work: Callable[[], Result | None]) -> Result | None:
        try:
            result = work()
        except SystemExit as failure:
            self.fail(label, str(failure))
            return None
        if result:
            losses = " ".join(f"{loss:.3f}" for loss in result.losses[::4])
            print(
                f"{label}: {milliseconds(result.seconds)} a step, and every fourth loss is {losses}",
                flush=True,
            )
            self.write({"of": label} | asdict(result))
        return result

    def fail(self, label: str, why: str) -> None:
        print(f"{label} failed: {why}", flush=True)
        self.write({"of": label, "failure": why})
        self.failed = True

    def write(self, record: dict[str, object]) -> None:
        with self.log.open("a") as log:
            print(json.dumps(record), file=log)


def compare_losses(title: str, results: dict[str, Result | None], attempt: Attempts) -> None:
    """With those of the first peer."""
    found = {label: result.losses for label, result in results.items() if result}
    reference = next((label for label in found if not label.startswith("Baton")), None)
    if reference is None:
        return
    for label, losses in found.items():
        for step, (own, wanted) in enumerate(zip(losses, found[reference], strict=False), start=1):
            if not math.isclose(own, wanted, rel_tol=LOSS_TOLERANCE):
                attempt.fail(
                    f"{title}, {label}", f"the loss of step {step} is {own}, and {reference} has {wanted}"
                )
                break


def print_results(
    title: str, results: dict[str, Result | None], workload: Workload, rows: int, peak: float
) -> None:
    operations, table = workload.operations_a_token(), []
    for label, result in results.items():
        if result is None:
            continue
        rate = rows * workload.length / result.seconds
        sizes = [mebibytes(each) if any(each) else "" for each in (result.peak_bytes, result.planned_bytes)]
        table.append(
            [
                label,
                milliseconds(result.seconds),
                f"{rate:,.0f}",
                f"{rate * operations / peak:.0%}" if peak else "",
                *sizes,
            ]
        )
    if workload.published:
        table.append(
            [f"{workload.published[0]}, as published", "", f"{workload.published[1]:,.0f}", "", "", ""]
        )
    print_table([title, "Step", "Tokens a second", "Of the peak", "Most in tensors", "Planned"], table)


def run_workload(race: Race, name: str, ranks: int, attempt: Attempts) -> None:
    workload, gpus = (
        workloads_for(race.device)[name],
        torch.cuda.device_count() if race.device == "cuda" else 0,
    )
    peak = next((rate for part, rate in PEAKS.items() if gpus and part in torch.cuda.get_device_name()), 0.0)
    artifact = race.prepared / race.device / f"{name}.baton"
    rows = workload.rows if ranks == 1 else workload.pipeline_rows
    title = f"{name}, one rank" if ranks == 1 else f"{name}, two ranks{' on one GPU' if gpus == 1 else ''}"
    race.write_files(workload, rows)
    baton, peer = partial(race.baton, artifact, workload), partial(race.peer, name)
    # Those that tell the most come first, in case the time runs out.
    contenders = {
        "Baton": baton,
        **{
            kind: partial(peer, kind)
            for kind in (("eager", "torch.compile") if ranks == 1 else ("pipelining",))
        },
        **{f"Baton {flag}": partial(baton, flag) for flag in ("--cuda-graphs", "--no-codegen")},
    }
    results = {label: attempt(f"{title}, {label}", work) for label, work in contenders.items()}
    compare_losses(title, results, attempt)
    print_results(title, results, workload, rows, peak * min(ranks, gpus))
    attempt(f"{title}, the profile", partial(race.profile, artifact, workload))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("prepared", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="the folder for PART.jsonl")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="a CPU trains miniatures")
    parser.add_argument("--minutes", type=float, default=7.5, help="what is left by then is given up")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --device cpu runs everything in miniature")
    machine = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    print(f"{options.part}, on {machine} with PyTorch {torch.__version__}", flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    part, attempt = PARTS[options.part], Attempts(options.out / f"{options.part}.jsonl")
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(options.prepared, Path(scratch), options.device, time.monotonic() + 60 * options.minutes)
        if part.cases:
            attempt("gpu-test", partial(race.test, part))
        for name in part.workloads:
            run_workload(race, name, part.ranks, attempt)
    sys.exit(1 if attempt.failed else 0)


if __name__ == "__main__":
    main()
