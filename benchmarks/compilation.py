"""Measures the time and memory that compiling takes, and how much of the weights each rank holds."""

import copy
import os
import time
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmarks import models
from benchmarks.measuring import Call, call_baton, compile_files, idle_run, time_training
from benchmarks.report import mebibytes, print_table, run_parts
from benchmarks.workloads import Files, Workload, tokens, write_files

ROUNDS = 3
BATCH_SIZE, LENGTH, MICROBATCHES = 8, 128, 4


class Gpt2(nn.Module):
    """Hugging Face's GPT-2 of 124 M weights, randomly initialised, with its loss."""

    def __init__(self) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        super().__init__()
        self.model = GPT2LMHeadModel(GPT2Config(use_cache=False))

    def forward(self, x: Tensor) -> Tensor:
        loss: Tensor = self.model(input_ids=x, labels=x).loss
        return loss


def weight_bytes(model: nn.Module) -> int:
    return sum(weight.nbytes for weight in model.parameters())


def fastest_compile(files: Files, layout: list[object]) -> Call:
    calls = []
    for _ in range(ROUNDS):
        os.sync()
        artifact, call = compile_files(files, layout)
        artifact.unlink()
        calls.append(call)
    return min(calls, key=lambda call: call.seconds)


def time_pipelining(model: nn.Module, x: Tensor) -> list[float]:
    """`pipeline` calls torch.export and cuts the graph. Imports and building the model are not timed."""
    from torch.distributed.pipelining import SplitPoint, pipeline

    times = []
    for _ in range(ROUNDS):
        # `pipeline` wraps the forward method of the module where it cuts.
        fresh, start = copy.deepcopy(model), time.perf_counter()
        pipeline(
            fresh, (x.chunk(MICROBATCHES)[0],), split_spec={"model.transformer.h.8": SplitPoint.BEGINNING}
        )
        times.append(time.perf_counter() - start)
    return times


def gpt2(folder: Path) -> None:
    model, x = Gpt2(), torch.randint(50_000, (BATCH_SIZE, LENGTH))
    data, traced, exported = folder / "data.safetensors", folder / "model.pt", folder / "model.pt2"
    save_file({"x": x}, data)
    # Before any other export, whose warm caches a user's script would not have.
    first, *again = time_pipelining(model, x)
    torch.jit.trace(model, x[:2], check_trace=False).save(traced)
    torch.export.save(
        torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)), exported
    )

    idle = call_baton("--help").peak_bytes
    rows = [
        ["torch.export and pipeline", f"{first:.2f} s", "", ""],
        ["the same, again in one process", f"{min(again):.2f} s", "", ""],
    ]
    for file in (traced, exported):
        files = Files(folder, file, ["--data", data, "--batch-size", BATCH_SIZE], [])
        call = fastest_compile(files, ["--stages", 2, "--microbatches", MICROBATCHES])
        memory = call.peak_bytes - idle
        share = f"{memory / weight_bytes(model):.2f}"
        rows.append([f"baton compile {file.name}", f"{call.seconds:.2f} s", mebibytes([memory]), share])
    title = f"GPT-2, {mebibytes([weight_bytes(model)])} of weights"
    print_table([title, "Time", "Memory above an idle process", "Times the weights"], rows)


def depth(folder: Path) -> None:
    start_up = min(call_baton("--help").seconds for _ in range(ROUNDS))
    times = {}
    for layers in (12, 120):
        workload = Workload(partial(models.gpt, layers, width=64), tokens(256, 32), BATCH_SIZE, "sgd")
        times[layers] = fastest_compile(write_files(workload, folder), ["--stages", 2]).seconds
    rows = [
        [
            str(layers),
            f"{seconds:.2f} s",
            f"{seconds / times[12]:.1f}",
            f"{(seconds - start_up) / (times[12] - start_up):.1f}",
        ]
        for layers, seconds in times.items()
    ]
    print_table(["Transformer layers", "Time", "Relative", f"Without the {start_up:.2f} s of start-up"], rows)


def loading(folder: Path) -> None:
    """Activations are tiny here and plain SGD has no state, so a rank holds only weights and gradients."""
    workload = Workload(partial(models.gpt, 8, width=1024), tokens(256, 4), 4, "sgd")
    files, idle, rows = write_files(workload, folder), idle_run(folder / "idle"), []
    for stages in (1, 2, 4):
        artifact, _ = compile_files(files, ["--stages", stages, "--schedule", "1f1b"])
        peaks = time_training(artifact, files.run_flags, seconds=0).peak_bytes
        rows.append([str(stages), mebibytes(peak - idle.peak_bytes[0] for peak in peaks)])
    size = mebibytes([2 * weight_bytes(models.Layers(workload.layers()))])
    print_table([f"Stages for {size} of weights and gradients", "Peak of each rank above an idle one"], rows)


if __name__ == "__main__":
    run_parts("compilation", __doc__, [gpt2, depth, loading])
