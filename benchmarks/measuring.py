"""Measures Baton's commands from outside."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import psutil

from benchmarks.watch import Watch
from benchmarks.workloads import Files, tiny_gpt, write_files

WARM_UP_STEPS, LEAST_TIMED_STEPS = 3, 4


@dataclass
class Call:
    seconds: float
    peak_bytes: int
    output: str


@dataclass
class Training:
    step_seconds: float
    first_step_seconds: float
    # For each rank, the most that was resident at once, libraries and mapped files included.
    peak_bytes: list[int]
    # For each rank, what is resident at the end but for libraries and mapped files that it only reads.
    private_bytes: list[int] = field(default_factory=list)
    compile_seconds: float | None = None


def keep_to_cores(count: int) -> None:
    """Pins this process, and so all that it starts."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def caching_allocator() -> AbstractContextManager[object]:
    """For the peers that are started within it. Like Baton's pool, it keeps the memory that is freed."""
    library = Path(os.environ["BATON_LIBRARIES"], "lib/libmimalloc.so")
    return patch.dict(os.environ, LD_PRELOAD=str(library), MIMALLOC_PURGE_DELAY="-1")


def memory_status(pid: int | str, name: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def proportional_bytes(process: psutil.Process) -> int:
    """Of it and its descendants together. Zero if one ends meanwhile."""
    with suppress(psutil.Error):
        return sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True)))
    return 0


def median_step(ends: Sequence[float]) -> float:
    return median(after - before for before, after in pairwise(ends))


def call_baton(*arguments: object) -> Call:
    command = ["baton", *map(str, arguments)]
    meter = [sys.executable, "-S", str(Path(__file__).with_name("meter.py"))]
    result = subprocess.run([*meter, *command], capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{result.stderr}")
    output, _, figures = result.stdout.rstrip().rpartition("\n")
    seconds, peak = figures.split()
    return Call(float(seconds), int(peak), output)


def compile_files(files: Files, layout: Sequence[object], name: str = "model") -> tuple[Path, Call]:
    artifact = files.folder / f"{name}.baton"
    return artifact, call_baton("compile", files.model, *files.compile_flags, *layout, "-o", artifact)


def predict(files: Files, layout: Sequence[object], schedule: str) -> dict[str, Any]:
    """Returns what `baton plan` says of one schedule."""
    optimizer = files.run_flags[files.run_flags.index("--optimizer") + 1]
    reply = call_baton("plan", files.model, *files.compile_flags, *layout, "--optimizer", optimizer, "--json")
    return next(plan for plan in json.loads(reply.output)["plans"] if plan["schedule"] == schedule)


def final_record(artifact: Path, flags: Sequence[object], name: str) -> list[int]:
    """Trains a few steps, and returns a list by rank that the run logs at its end."""
    with tempfile.TemporaryDirectory() as out:
        call_baton("run", artifact, *flags, "--steps", 3, "--out", out)
        records = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        return next(record[name] for record in records if name in record)


@contextmanager
def endless_run(artifact: Path, flags: Sequence[object]) -> Iterator[Watch]:
    with tempfile.TemporaryDirectory() as out:
        command = ["baton", "run", str(artifact), *map(str, flags), "--steps", str(10**9), "--out", out]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                yield Watch(process, Path(out, "metrics.jsonl"))
            finally:
                process.send_signal(signal.SIGTERM)
                process.communicate()


def time_training(artifact: Path, flags: Sequence[object], seconds: float) -> Training:
    """Lets a run warm up, sleeps while it trains for `seconds`, and counts the steps made meanwhile."""
    start = time.time()
    with endless_run(artifact, flags) as watch:
        process = watch.process
        _, first_step_end = watch.wait_for(1, interval=0.005)
        time.sleep(0.1 * seconds)
        warm_steps, warm_end = watch.wait_for(WARM_UP_STEPS, interval=0.05)
        time.sleep(seconds)
        steps, end = watch.wait_for(warm_steps + LEAST_TIMED_STEPS, interval=0.2)
        ranks = sorted(child.pid for child in psutil.Process(process.pid).children()) or [process.pid]
        return Training(
            step_seconds=(end - warm_end) / (steps - warm_steps),
            first_step_seconds=first_step_end - start,
            peak_bytes=[memory_status(pid, "VmHWM") for pid in ranks],
            private_bytes=[memory_status(pid, "RssAnon") + memory_status(pid, "RssShmem") for pid in ranks],
        )


def time_in_turns(artifacts: Sequence[Path], flags: Sequence[object], turns: int) -> list[float]:
    """Returns each run's median step. All are alive at once, and all but one are paused.

    A turn is two steps, which is short enough for every run to meet the same load of a shared machine.
    """

    def signal_run(watch: Watch, number: int) -> None:
        launcher = psutil.Process(watch.process.pid)
        for process in [launcher, *launcher.children()]:
            process.send_signal(number)

    def take_turn(watch: Watch) -> float:
        done, _ = watch.wait_for(0, interval=0.02)
        signal_run(watch, signal.SIGCONT)
        first, start = watch.wait_for(done + 1, interval=0.02)
        last, end = watch.wait_for(first + 2, interval=0.02)
        signal_run(watch, signal.SIGSTOP)
        return (end - start) / (last - first)

    with ExitStack() as stack:
        watches = []
        for artifact in artifacts:
            watch = stack.enter_context(endless_run(artifact, flags))
            watch.wait_for(WARM_UP_STEPS, interval=0.05)
            signal_run(watch, signal.SIGSTOP)
            stack.callback(signal_run, watch, signal.SIGCONT)
            watches.append(watch)
        steps = [[take_turn(watch) for watch in watches] for _ in range(turns)]
    return [median(each) for each in zip(*steps, strict=True)]


def idle_run(folder: Path) -> Training:
    """A run of a transformer too small to count, which shows what a rank takes before any tensor."""
    files = write_files(tiny_gpt(4, "sgd"), folder)
    return time_training(compile_files(files, ["--stages", 2])[0], files.run_flags, seconds=0)
