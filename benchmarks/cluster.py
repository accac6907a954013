"""Measures the search for a layout: what it costs, and how well it predicts and chooses."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.large_models import input_flags, large_model
from benchmarks.measuring import Call, call_baton, compile_files, keep_to_cores, time_in_turns
from benchmarks.report import mebibytes, milliseconds, print_table, run_parts
from benchmarks.workloads import WORKLOADS, write_files
from examples.hollow import export_hollow


def plan(folder: Path, model: str, length: int, gpu: str, flags: str) -> Call:
    path = folder / f"{model} {length}.pt2"
    if not path.exists():
        export_hollow(large_model(model), path, length)
    device = ["--device", "cuda", "--device-description", gpu, "--precision", "bf16", "--optimizer", "adamw"]
    return call_baton("plan", path, *input_flags(length), *device, *shlex.split(flags), "--json")


def mesh_of(layout: dict[str, Any]) -> str:
    sides = f"{layout['stages']} x {layout['replicas'][0]} x {layout['tensor_parallel']}"
    return f"{sides}, E = {layout['expert_parallel']}, --shard {layout['shard']}"


def plans(folder: Path) -> None:
    rows = []
    for model, length, flags in (
        ("Llama 3 8B", 4096, "--devices 8 --memory 72GiB --batch-size 32"),
        ("Llama 3 70B", 4096, "--devices 64 --memory 72GiB --batch-size 256"),
        ("Mixtral 8x22B", 4096, "--devices 256 --memory 72GiB --batch-size 1024"),
        ("Llama 3 405B", 8192, "--devices 1024 --memory 72GiB --batch-size 2048"),
        ("Llama 3 405B", 8192, "--stages 1024 --batch-size 1024"),
        ("Llama 3 8B", 4096, "--replicas 16384 --batch-size 16384"),
    ):
        call = plan(folder, model, length, "h100", flags)
        best = json.loads(call.output)["layouts"][0]
        cost = [f"{call.seconds:.0f} s", mebibytes([call.peak_bytes])]
        rows.append([f"{model}, {length} tokens", flags, *cost, mesh_of(best), f"{best['peak_share']:.0%}"])
    print_table(["On H100s", "Flags", "Planning", "Its memory", "Stages x replicas x T", "Of the peak"], rows)


@dataclass(frozen=True)
class Published:
    """docs/performance.md names the sources."""

    model: str
    length: int
    gpu: str
    devices: int
    flags: str
    schedule: str
    tokens_per_second_on_each: float
    is_fitted: bool = False


PUBLISHED = [
    Published(
        "Llama 2 13B",
        4096,
        "a100",
        64,
        "--batch-size 128 --stages 1 --shard full --microbatches 1",
        "1f1b",
        2162,
        True,
    ),
    Published(
        "Llama 3 405B",
        8192,
        "h100",
        8192,
        "--batch-size 2048 --stages 16 --chunks 8 --tensor-parallel 8 --shard optimizer --microbatches 32",
        "interleaved",
        163.8,
        True,
    ),
    Published(
        "Llama 3 70B",
        8192,
        "a100",
        64,
        "--batch-size 64 --stages 1 --shard full --microbatches 1 --recompute full",
        "1f1b",
        331,
    ),
    Published(
        "GPT-3 175B",
        2048,
        "a100",
        64,
        "--batch-size 64 --stages 8 --chunks 3 --tensor-parallel 8 --microbatches 64",
        "interleaved",
        64 * 2048 / 13.75 / 64,
    ),
    Published(
        "Mixtral 8x7B",
        4096,
        "h100",
        64,
        "--batch-size 256 --stages 4 --chunks 8 --expert-parallel 8 --shard optimizer --microbatches 16",
        "interleaved",
        5643,
    ),
]


def published(folder: Path) -> None:
    rows = []
    for run in PUBLISHED:
        parts = "" if "--tensor-parallel" in run.flags else "--tensor-parallel 1"
        call = plan(folder, run.model, run.length, run.gpu, f"--devices {run.devices} {run.flags} {parts}")
        layout = next(each for each in json.loads(call.output)["plans"] if each["schedule"] == run.schedule)
        rates = (run.tokens_per_second_on_each, layout["tokens_per_second"] / run.devices)
        rows.append(
            [
                f"{run.model} on {run.devices} {run.gpu.upper()}s",
                mesh_of(layout),
                "fit" if run.is_fitted else "test",
                *(f"{rate:,.0f}" for rate in rates),
                f"{rates[1] / rates[0] - 1:+.0%}",
            ]
        )
    print_table(
        ["Tokens a second on each", "Stages x replicas x T", "Use", "Published", "Simulated", "Error"], rows
    )


TWO_RANKS = [
    "--stages 2",
    "--stages 2 --schedule gpipe",
    "--replicas 2",
    "--replicas 2 --shard optimizer",
    "--replicas 2 --shard full",
    "--tensor-parallel 2",
]


def choices(folder: Path) -> None:
    keep_to_cores(2)
    for name, more in (("llama", []), ("mixtral", ["--replicas 2 --expert-parallel 2"])):
        files, costs = write_files(WORKLOADS[name], folder / name), folder / name / "costs.json"
        call_baton("profile", files.model, *files.compile_flags, "--devices", 2, "-o", costs)
        measured = ["--costs", costs, "--optimizer", WORKLOADS[name].optimizer]
        # By their plans, so that the choice is timed once if it is one of the others.
        artifacts: dict[str, Path] = {}
        labels: dict[str, list[str]] = {}
        for index, flags in enumerate([*TWO_RANKS, *more, "--devices 2"]):
            artifact = compile_files(files, [*flags.split(), *measured], f"layout{index}")[0]
            summary = call_baton("inspect", artifact, "--json").output
            artifacts.setdefault(summary, artifact)
            labels.setdefault(summary, []).append(flags)
        medians = time_in_turns(list(artifacts.values()), files.run_flags, turns=15)
        steps = dict(zip(artifacts, medians, strict=True))
        rows = [
            [
                ", and ".join(labels[summary]),
                milliseconds(json.loads(summary)["step_seconds"]),
                milliseconds(step),
                f"{step / min(steps.values()):.2f}",
            ]
            for summary, step in steps.items()
        ]
        print_table([name, "Planned", "Measured", "Over the fastest"], rows)


if __name__ == "__main__":
    run_parts("cluster", __doc__, [plans, published, choices])
