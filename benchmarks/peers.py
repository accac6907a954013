"""PyTorch's own ways to train on two cores, each in fresh processes for its own memory and start-up."""

import json
import logging
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.multiprocessing.spawn import start_processes

from benchmarks.measuring import LEAST_TIMED_STEPS, WARM_UP_STEPS, Training, caching_allocator, memory_status
from benchmarks.models import Layers
from benchmarks.sharded_peers import shard_fully, split_tensors
from benchmarks.workloads import LEARNING_RATE, STORED_BATCHES, WORKLOADS, Workload

CORES = 2
PATIENCE_SECONDS = 600
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}

Step = Callable[[], None]


@dataclass(frozen=True)
class Peer:
    """`kind` is eager, torch.compile, ddp, fsdp2, dtensor or pipelining, which alone has the other fields."""

    kind: str
    schedule: str = ""
    cuts: tuple[int, ...] = ()
    microbatches: int = 1

    @property
    def processes(self) -> int:
        return 1 if self.kind in ("eager", "torch.compile") else CORES

    def __str__(self) -> str:
        return (
            f"{self.kind} ({self.schedule}, {self.microbatches} micro-batches)"
            if self.schedule
            else self.kind
        )


def pipelines(workload: Workload) -> list[Peer]:
    return [
        Peer("pipelining", schedule, cuts, microbatches)
        for cuts in workload.cuts
        for schedule in (["1F1B"] if len(cuts) == 1 else ["Interleaved1F1B", "ZBVZeroBubble"])
        for microbatches in workload.microbatches
    ]


def endless_batches(workload: Workload, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
    """As many batches as Baton reads. A model soon learns a single one, and then computes on denormals."""
    return cycle([workload.data(rows) for _ in range(STORED_BATCHES)])


def with_update(workload: Workload, model: nn.Module, compute_gradients: Callable[[], object]) -> Step:
    # A fused update takes either DTensors or plain ones.
    kinds = dict.fromkeys(type(weight) for weight in model.parameters())
    groups = [{"params": [weight for weight in model.parameters() if type(weight) is kind]} for kind in kinds]
    optimizer = OPTIMIZERS[workload.optimizer](groups, lr=LEARNING_RATE, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        compute_gradients()
        optimizer.step()

    return step


def whole_model_step(workload: Workload, peer: Peer) -> Step:
    layers = workload.layers()
    model: nn.Module = Layers(layers)
    if peer.kind == "ddp":
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    elif peer.kind == "fsdp2":
        shard_fully(model, layers)
    elif peer.kind == "dtensor":
        split_tensors(model)
    replicas = 1 if peer.kind == "dtensor" else peer.processes
    batches = endless_batches(workload, workload.batch_size // replicas)

    def loss(x: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(model(x), target)

    forward = torch.compile(loss) if peer.kind == "torch.compile" else loss
    return with_update(workload, model, lambda: forward(*next(batches)).backward())


def pipeline_step(workload: Workload, peer: Peer) -> Step:
    from torch.distributed import pipelining

    layers, rank = workload.layers(), dist.get_rank()
    bounds, last = [0, *peer.cuts, len(layers)], len(peer.cuts)
    own = {"1F1B": [rank], "Interleaved1F1B": [rank, rank + CORES], "ZBVZeroBubble": [rank, last - rank]}
    parts = {index: Layers(layers[bounds[index] : bounds[index + 1]]) for index in own[peer.schedule]}
    stages = [pipelining.PipelineStage(part, i, last + 1, torch.device("cpu")) for i, part in parts.items()]
    make_schedule = getattr(pipelining, f"Schedule{peer.schedule}")
    schedule = make_schedule(
        stages if len(stages) > 1 else stages[0], peer.microbatches, loss_fn=F.cross_entropy
    )
    batches = endless_batches(workload, workload.batch_size)

    def compute_gradients() -> None:
        x, target = next(batches)
        inputs = [x] if 0 in parts else []
        schedule.step(*inputs, target=target if last in parts else None, return_outputs=False)

    return with_update(workload, nn.ModuleList(parts.values()), compute_gradients)


def join_group(rank: int, processes: int, folder: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(CORES // processes)
    if processes > 1:
        dist.init_process_group("gloo", (folder / "store").as_uri(), world_size=processes, rank=rank)


def leave_group() -> None:
    # Gloo's thread needs the GIL to free its last work, and would never get it from the destructor.
    time.sleep(0.5)
    dist.destroy_process_group()


def seconds_a_step(step: Step, count: int) -> float:
    """All ranks get the slowest one's time, so they agree on how many steps come next."""
    start = time.perf_counter()
    for _ in range(count):
        step()
    seconds = torch.tensor((time.perf_counter() - start) / count)
    if dist.is_initialized():
        dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def run_rank(rank: int, name: str, peers: list[Peer], seconds: float, folder: Path) -> None:
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    # An empty cache, so that torch.compile's first step includes compiling, as Baton's does.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor")
    processes = peers[0].processes
    join_group(rank, processes, folder)
    results = []
    for peer in peers:
        step = (pipeline_step if peer.schedule else whole_model_step)(WORKLOADS[name], peer)
        step()
        first_step_end = time.time()
        guess = seconds_a_step(step, WARM_UP_STEPS - 1)
        # A search passes no time, and is content with the guess where steps are long.
        count = max(LEAST_TIMED_STEPS, int(seconds / guess)) if seconds else int(0.3 / guess)
        step_seconds = seconds_a_step(step, count) if count else guess
        results.append([step_seconds, first_step_end, memory_status("self", "VmHWM")])
    (folder / f"{rank}.json").write_text(json.dumps(results))
    if processes > 1:
        leave_group()


def time_peers(name: str, peers: list[Peer], seconds: float) -> list[Training]:
    """The peers share their processes, so memory and start-up are true only of the first."""
    with tempfile.TemporaryDirectory() as scratch:
        start, folder = time.time(), Path(scratch)
        with caching_allocator():
            ranks = start_processes(run_rank, (name, peers, seconds, folder), peers[0].processes, join=False)
        while not ranks.join(timeout=1):
            if time.time() - start > PATIENCE_SECONDS:
                for process in ranks.processes:
                    process.kill()
                raise SystemExit(f"{peers[0].kind} did not finish {name} in {PATIENCE_SECONDS} s")
        by_rank = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(peers[0].processes)]
    trainings = []
    for results in zip(*by_rank, strict=True):
        step_seconds, first_step_ends, peaks = zip(*results, strict=True)
        trainings.append(Training(max(step_seconds), max(first_step_ends) - start, list(peaks)))
    return trainings


def best_pipeline(name: str) -> Peer:
    candidates = pipelines(WORKLOADS[name])
    times = [training.step_seconds for training in time_peers(name, candidates, seconds=0)]
    return candidates[times.index(min(times))]
