"""PyTorch's own ways to train a workload. Each rank is a process, and prints its figures as JSON."""

import argparse
import json
import os
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.gpu.workloads import PIPELINE_MICROBATCHES, Workload, workloads_for

WARM_UP_STEPS = 3

# Returns the loss, on the rank that has it.
Gradients = Callable[[dict[str, Tensor]], Tensor | None]


class Nothing(nn.Module):
    def forward(self, positions: Tensor) -> Tensor:
        return torch.zeros((), device=positions.device)


class Stage(nn.Module):
    """Half of a GPT-2 or a Llama, which the model's own forward runs."""

    def __init__(self, model: Any, first_stage: int, is_first: bool) -> None:
        super().__init__()
        base, is_gpt2 = model.base_model, model.config.model_type == "gpt2"
        layers, norm = ("h", "ln_f") if is_gpt2 else ("layers", "norm")
        setattr(
            base, layers, getattr(base, layers)[slice(first_stage) if is_first else slice(first_stage, None)]
        )
        if is_first:
            setattr(base, norm, nn.Identity())
        elif is_gpt2:
            base.wpe = Nothing()
        self.base, self.head = base, None if is_first else model.lm_head

    def forward(self, x: Tensor) -> Any:
        with torch.autocast(x.device.type, torch.bfloat16):
            if self.head is None:
                return self.base(input_ids=x).last_hidden_state
            return self.head(self.base(inputs_embeds=x).last_hidden_state)


def next_token_loss(scores: Tensor, tokens: Tensor) -> Tensor:
    return F.cross_entropy(scores.float().flatten(0, 1), F.pad(tokens[:, 1:], [0, 1], value=-100).flatten())


def whole(model: Any, compiles: bool) -> tuple[nn.Module, Gradients]:
    def loss(batch: dict[str, Tensor]) -> Any:
        with torch.autocast(model.device.type, torch.bfloat16):
            return model(**batch).loss

    def compute_gradients(batch: dict[str, Tensor]) -> Tensor:
        result: Tensor = forward(batch)
        result.backward()
        return result.detach()

    forward = torch.compile(loss) if compiles else loss
    return model, compute_gradients


def pipelined(model: Any, workload: Workload, device: torch.device) -> tuple[nn.Module, Gradients]:
    from torch.distributed import pipelining

    rank = dist.get_rank()
    tied, stage = model.lm_head.weight, Stage(model, workload.first_stage, rank == 0)
    schedule = pipelining.Schedule1F1B(
        pipelining.PipelineStage(stage, rank, 2, device), PIPELINE_MICROBATCHES, next_token_loss
    )

    def compute_gradients(batch: dict[str, Tensor]) -> Tensor | None:
        losses: list[Tensor] = []
        if rank == 0:
            schedule.step(batch["input_ids"])
        else:
            schedule.step(target=batch["labels"], losses=losses, return_outputs=False)
        dist.all_reduce(tied.grad)
        return torch.stack(losses).detach().mean() if losses else None

    return stage, compute_gradients


def join(device_type: str, rank: int, store: Path | None) -> torch.device:
    device = torch.device("cpu")
    if device_type == "cuda":
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        if torch.cuda.device_count() == 1:
            # NCCL takes two ranks on one GPU only if they seem to be on different hosts.
            os.environ["NCCL_HOSTID"] = f"peer-{rank}"
    if store:
        os.environ["NCCL_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group(
            "nccl" if device_type == "cuda" else "gloo", store.as_uri(), world_size=2, rank=rank
        )
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    parser.add_argument("kind", choices=["eager", "torch.compile", "pipelining"])
    parser.add_argument("--device", required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--store", type=Path)
    options = parser.parse_args()
    workload, is_pipeline = workloads_for(options.device)[options.workload], options.kind == "pipelining"
    device = join(options.device, options.rank, options.store if is_pipeline else None)
    part, compute_gradients = (
        pipelined(workload.model(device), workload, device)
        if is_pipeline
        else whole(workload.model(device), options.kind == "torch.compile")
    )
    optimizer = torch.optim.AdamW(
        [each for each in part.parameters() if each.requires_grad], workload.learning_rate, fused=True
    )
    rows = workload.pipeline_rows if is_pipeline else workload.rows
    parts = (array.to(device).split(rows) for array in workload.data(rows).values())
    batches = cycle(dict(zip(workload.arrays, batch, strict=True)) for batch in zip(*parts, strict=True))
    losses = []

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            losses.append(compute_gradients(next(batches)))
            optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds_for(WARM_UP_STEPS)
    seconds = seconds_for(options.steps) / options.steps
    peak = torch.cuda.max_memory_allocated() if device.type == "cuda" else 0
    found = [float(loss) for loss in losses if loss is not None]
    print(json.dumps({"seconds": seconds, "peak_bytes": peak, "losses": found}), flush=True)
    if is_pipeline:
        dist.barrier()
        # Gloo's thread may never let go at the interpreter's end.
        os._exit(0)


if __name__ == "__main__":
    main()
