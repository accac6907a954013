"""Times `Engine.step` beside `baton run`, and an optimizer object beside the same by its name."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import baton
from benchmarks import models
from benchmarks.measuring import WARM_UP_STEPS, compile_files, keep_to_cores, time_training
from benchmarks.peers import CORES
from benchmarks.report import chosen, milliseconds, print_machine, print_table
from benchmarks.workloads import WORKLOADS, write_files

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}


class TracedAdamW(torch.optim.AdamW):
    """A subclass does not get the runtime's own kernel."""


def step_seconds(engine: baton.Engine, batch: object, seconds: float) -> float:
    for _ in range(WARM_UP_STEPS):
        engine.step(batch)
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        engine.step(batch)
        steps += 1
    return (time.perf_counter() - start) / steps


def race(name: str, rounds: int, seconds: float, folder: Path) -> None:
    workload = WORKLOADS[name]
    files, batch = write_files(workload, folder), workload.data(workload.batch_size)
    artifact, _ = compile_files(files, ["--stages", CORES, "--batch-norm", "microbatch"])
    timers: dict[str, Callable[[], float]] = {
        "baton run": lambda: time_training(artifact, files.run_flags, seconds).step_seconds
    }
    kinds = {"Engine.step": OPTIMIZERS[workload.optimizer]}
    if workload.optimizer == "adamw":
        kinds["Engine.step, with a subclass of AdamW"] = TracedAdamW
    engines = []
    for label, kind in kinds.items():
        model = models.Layers(workload.layers())
        optimizer = kind(model.parameters(), lr=1e-3)
        engines.append(baton.Engine(model, optimizer, "cross_entropy", stages=CORES, batch_norm="microbatch"))
        timers[label] = partial(step_seconds, engines[-1], batch, seconds)
    results = [{label: timer() for label, timer in timers.items()} for _ in range(rounds)]
    for engine in engines:
        engine.close()
    best = {label: min(each[label] for each in results) for label in timers}
    rows = [[label, milliseconds(step), f"{step / best['baton run']:.2f}"] for label, step in best.items()]
    print_table([name, "Step", "Relative"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark engine", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=["resnet18", "gpt"])
    parser.add_argument("--rounds", type=int, default=3, help="the best round counts (default: 3)")
    parser.add_argument("--seconds", type=float, default=3.0, help="how long to time each (default: 3)")
    options = parser.parse_args()
    keep_to_cores(CORES)
    print_machine()
    for name in chosen(parser, options.names, WORKLOADS):
        with tempfile.TemporaryDirectory() as folder:
            race(name, options.rounds, options.seconds, Path(folder))


if __name__ == "__main__":
    main()
