"""Measures the planner's cuts and predictions, what recomputing costs, and how long planning takes."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path

from torch import nn

from benchmarks import models
from benchmarks.measuring import (
    Training,
    call_baton,
    compile_files,
    final_record,
    keep_to_cores,
    predict,
    time_training,
)
from benchmarks.report import chosen, mebibytes, milliseconds, print_machine, print_table
from benchmarks.workloads import WORKLOADS, Files, Workload, tokens, write_files

ROUNDS, SECONDS = 3, 2.0
SCHEDULE = "1f1b"
# All that is compared has the same schedule and micro-batches, so that only the cuts differ.
LAYOUT = ["--stages", 2, "--microbatches", 8, "--batch-norm", "microbatch"]
# A block multiplies a token by 12 * 256 * 256 weights and the head by 256 * 10240, a third of the whole.
HEAVY_HEAD = Workload(partial(models.gpt, 6, vocabulary=10_240), tokens(10_240, 128), 16, "adamw")


def cut_at_half_the_weights(layers: list[nn.Module]) -> int:
    sums = list(accumulate(sum(weight.numel() for weight in layer.parameters()) for layer in layers))
    return min(range(1, len(layers)), key=lambda cut: abs(sums[cut - 1] - sums[-1] / 2))


def race(files: Files, layouts: dict[str, list[object]]) -> dict[str, Training]:
    """The layouts take turns, and each one's best round counts."""
    artifacts = {
        label: compile_files(files, [*layout, "--schedule", SCHEDULE], label)[0]
        for label, layout in layouts.items()
    }
    rounds = [
        {label: time_training(artifact, files.run_flags, SECONDS) for label, artifact in artifacts.items()}
        for _ in range(ROUNDS)
    ]
    return {
        label: min((each[label] for each in rounds), key=lambda run: run.step_seconds) for label in layouts
    }


def tensor_peaks(files: Files, layout: list[object]) -> list[int]:
    artifact, _ = compile_files(files, [*layout, "--schedule", SCHEDULE])
    return final_record(artifact, files.run_flags, "peak_tensor_bytes")


def cuts(name: str, workload: Workload, folder: Path) -> None:
    files, layers, costs = write_files(workload, folder), workload.layers(), folder / "costs.json"
    call_baton("profile", files.model, *files.compile_flags, *LAYOUT, "-o", costs)
    measured = "planned from measured costs"
    layouts: dict[str, list[object]] = {
        measured: [*LAYOUT, "--costs", costs],
        "planned from estimated costs": LAYOUT,
        "equal weight counts": [*LAYOUT, "--split-at", f"layers.{cut_at_half_the_weights(layers)}"],
        "equal layer counts": [*LAYOUT, "--split-at", f"layers.{len(layers) // 2}"],
    }
    results = race(files, layouts)
    run = results[measured]
    rows = [
        [label, milliseconds(training.step_seconds), f"{training.step_seconds / run.step_seconds:.2f}"]
        for label, training in results.items()
    ]
    print_table([f"Cuts of {name}", "Step", "Relative"], rows)

    plan, memory = predict(files, layouts[measured], SCHEDULE), tensor_peaks(files, layouts[measured])
    memory_errors = [
        f"{planned / real - 1:+.0%}" for planned, real in zip(plan["peak_bytes"], memory, strict=True)
    ]
    time_error = f"{plan['step_seconds'] / run.step_seconds - 1:+.0%}"
    rows = [
        ["step", milliseconds(plan["step_seconds"]), milliseconds(run.step_seconds), time_error],
        ["memory of each rank", mebibytes(plan["peak_bytes"]), mebibytes(memory), ", ".join(memory_errors)],
    ]
    print_table([f"Prediction for {name}", "Planned", "Measured", "Error"], rows)


def recompute(folder: Path) -> None:
    files = write_files(WORKLOADS["gpt"], folder)
    layout = ["--stages", 2, "--split-at", "layers.5", "--microbatches", 2, "--batch-norm", "microbatch"]
    keeping = predict(files, [*layout, "--recompute", "none"], SCHEDULE)
    peak, activations = max(zip(keeping["peak_bytes"], keeping["activation_bytes"], strict=True))
    layouts: dict[str, list[object]] = {
        "none": [*layout, "--recompute", "none"],
        "auto": [*layout, "--recompute", "auto", "--memory", f"{(peak - activations // 2) // 1024}KiB"],
        "full": [*layout, "--recompute", "full"],
    }
    results = race(files, layouts)
    rows = [
        [
            mode,
            mebibytes(predict(files, layouts[mode], SCHEDULE)["activation_bytes"]),
            mebibytes(tensor_peaks(files, layouts[mode])),
            milliseconds(training.step_seconds),
            f"{training.step_seconds / results['none'].step_seconds:.2f}",
        ]
        for mode, training in results.items()
    ]
    print_table(
        ["--recompute", "Planned activations", "Measured peak of all tensors", "Step", "Relative"], rows
    )


def scale(folder: Path) -> None:
    files = write_files(Workload(partial(models.gpt, 96, width=128), tokens(256, 128), 256, "adamw"), folder)
    layout = ["--stages", 64, "--microbatches", 256]
    planning = call_baton("plan", files.model, *files.compile_flags, *layout)
    _, compiling = compile_files(files, layout)
    rows = [["baton plan", f"{planning.seconds:.1f} s"], ["baton compile", f"{compiling.seconds:.1f} s"]]
    print_table(["96 layers, 64 ranks, 256 micro-batches", "Time"], rows)


PARTS: dict[str, Callable[[Path], None]] = {
    "resnet18": partial(cuts, "ResNet-18", WORKLOADS["resnet18"]),
    "heavy-head": partial(cuts, "a language model with a heavy head", HEAVY_HEAD),
    "recompute": recompute,
    "scale": scale,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark planning", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
    names = chosen(parser, parser.parse_args().names, PARTS)
    keep_to_cores(2)
    print_machine()
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
