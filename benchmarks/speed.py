"""Times a training step in Baton beside PyTorch's own ways to use the same two cores."""

import argparse
import json
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.measuring import Training, compile_files, keep_to_cores, time_training
from benchmarks.peers import CORES, Peer, best_pipeline, time_peers
from benchmarks.report import chosen, mebibytes, milliseconds, print_machine, print_table
from benchmarks.workloads import WORKLOADS, Files, write_files

LAYOUTS = {
    # PyTorch's pipeline takes batch norm's statistics from each micro-batch too.
    "baton": ["--stages", CORES, "--batch-norm", "microbatch"],
    "baton-replicas": ["--stages", 1, "--replicas", CORES],
    "baton-tensor": ["--stages", 1, "--tensor-parallel", CORES],
    "baton-sharded": ["--stages", 1, "--replicas", CORES, "--shard", "full"],
    "baton-experts": ["--stages", 1, "--replicas", CORES, "--expert-parallel", CORES],
}
CONTENDERS = [*LAYOUTS, "pipelining", "ddp", "eager", "torch.compile", "dtensor", "fsdp2"]
# torch.compile takes minutes to compile the larger models, and dtensor has plans only for gpt and llama.
USUAL_CONTENDERS = ["baton", "baton-replicas", "pipelining", "ddp", "eager"]

Contender = tuple[str, Callable[[], Training]]


def baton_contender(kind: str, files: Files, options: argparse.Namespace) -> Contender:
    artifact, call = compile_files(files, [*LAYOUTS[kind], *options.compile_flags], kind)

    def measure() -> Training:
        training = time_training(artifact, [*files.run_flags, *options.run_flags], options.seconds)
        first_step = call.seconds + training.first_step_seconds
        return replace(training, compile_seconds=call.seconds, first_step_seconds=first_step)

    return kind, measure


def peer_contender(kind: str, name: str, options: argparse.Namespace) -> Contender:
    peer = best_pipeline(name) if kind == "pipelining" else Peer(kind)
    return str(peer), lambda: time_peers(name, [peer], options.seconds)[0]


def race(name: str, options: argparse.Namespace) -> dict[str, Training]:
    """The contenders take turns, so that a slow spell of the machine does not fall on one alone."""
    with tempfile.TemporaryDirectory() as folder:
        files = write_files(WORKLOADS[name], Path(folder))
        contenders = [
            baton_contender(kind, files, options) if kind in LAYOUTS else peer_contender(kind, name, options)
            for kind in options.contenders
        ]
        rounds = [{label: measure() for label, measure in contenders} for _ in range(options.rounds)]
    return {
        label: min((results[label] for results in rounds), key=lambda training: training.step_seconds)
        for label, _ in contenders
    }


def print_race(name: str, results: dict[str, Training]) -> None:
    first = next(iter(results.values()))
    rows = [
        [
            label,
            milliseconds(training.step_seconds),
            f"{training.step_seconds / first.step_seconds:.2f}",
            "" if training.compile_seconds is None else f"{training.compile_seconds:.1f} s",
            f"{training.first_step_seconds:.1f} s",
            mebibytes(training.peak_bytes),
        ]
        for label, training in results.items()
    ]
    print_table(
        [name, "Step", "Relative", "Compiling", "To the first step", "Peak memory of each rank"], rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark speed", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument(
        "--contenders",
        type=lambda text: [*USUAL_CONTENDERS, "torch.compile"] if text == "all" else text.split(","),
        default=USUAL_CONTENDERS,
        help=f"some of {','.join(CONTENDERS)}; by default {','.join(USUAL_CONTENDERS)}, "
        "and `all` adds torch.compile",
    )
    parser.add_argument("--rounds", type=int, default=1, help="the best round counts (default: 1)")
    parser.add_argument("--seconds", type=float, default=3.0, help="how long to time each (default: 3)")
    parser.add_argument("--compile-flags", type=shlex.split, default=[], help="more for `baton compile`")
    parser.add_argument("--run-flags", type=shlex.split, default=[], help="more for `baton run`")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    names = chosen(parser, options.names, WORKLOADS)
    chosen(parser, options.contenders, CONTENDERS)
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")

    keep_to_cores(CORES)
    print_machine()
    results = {}
    for name in names:
        trainings = race(name, options)
        print_race(name, trainings)
        results[name] = {label: asdict(training) for label, training in trainings.items()}
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
