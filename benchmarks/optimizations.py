"""Measures what each optimization of the CPU runtime is worth, by turning it off."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measuring import compile_files, keep_to_cores, time_training
from benchmarks.report import chosen, milliseconds, print_machine, print_table
from benchmarks.workloads import WORKLOADS, write_files

OPTIMIZATIONS = [
    *("matmul", "packing", "accumulation", "batching", "convolution", "attention"),
    *("normalization", "pooling", "pointwise", "joining", "codegen", "all"),
]
NONE = ""


def step_times(name: str, rounds: int, seconds: float) -> dict[str, float]:
    """By the optimization that is off. The optimizations take turns, and each one's best round counts."""
    times: dict[str, list[float]] = {optimization: [] for optimization in (NONE, *OPTIMIZATIONS)}
    with tempfile.TemporaryDirectory() as folder:
        files = write_files(WORKLOADS[name], Path(folder))
        artifact, _ = compile_files(files, ["--stages", 2, "--batch-norm", "microbatch"])
        for optimization in list(times) * rounds:
            os.environ["BATON_DISABLE"] = optimization
            times[optimization].append(time_training(artifact, files.run_flags, seconds).step_seconds)
    del os.environ["BATON_DISABLE"]
    return {optimization: min(each) for optimization, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark optimizations", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument("--rounds", type=int, default=3, help="the best round counts (default: 3)")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each (default: 1)")
    options = parser.parse_args()
    names = chosen(parser, options.names, WORKLOADS)
    keep_to_cores(2)
    print_machine()
    results = [step_times(name, options.rounds, options.seconds) for name in names]
    rows = [["nothing", *(milliseconds(times[NONE]) for times in results)]]
    rows += [[name, *(f"{times[name] / times[NONE]:.2f}" for times in results)] for name in OPTIMIZATIONS]
    print_table(["Turned off", *names], rows)


if __name__ == "__main__":
    main()
