"""Times resnet18's step with its batches from a file, and from a DataLoader in Python."""

import argparse
import json
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch
from torch.utils.data import DataLoader, TensorDataset

import baton
from benchmarks import models
from benchmarks.measuring import WARM_UP_STEPS
from benchmarks.workloads import STORED_BATCHES, WORKLOADS


def step_seconds(data: object, steps: int) -> list[float]:
    workload = WORKLOADS["resnet18"]
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as out:
        flags = {"batch_size": workload.batch_size, "stages": 2, "steps": steps, "out": out, "quiet": True}
        flags["batch_norm"] = "microbatch"
        baton.train(models.Layers(workload.layers()), data, "cross_entropy", **flags)  # type: ignore[arg-type]
        records = map(json.loads, Path(out, "statistics.jsonl").read_text().splitlines())
        ends = [record["seconds"] for record in records if "rows" in record]
    # The last report does not lag behind its step as the others do.
    return [later - earlier for earlier, later in pairwise(ends[WARM_UP_STEPS:-1])]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark feeding", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often the sources take turns")
    parser.add_argument("--steps", type=int, default=24)
    options = parser.parse_args()
    workload = WORKLOADS["resnet18"]
    x, target = workload.data(STORED_BATCHES * workload.batch_size)
    rows = TensorDataset(x, target)
    sources = {
        "a file": {"x": x, "target": target},
        "a DataLoader": DataLoader(rows, workload.batch_size, shuffle=True),
        "a DataLoader with a worker": DataLoader(rows, workload.batch_size, shuffle=True, num_workers=1),
    }
    times: dict[str, list[float]] = {name: [] for name in sources}
    for _ in range(options.rounds):
        for name, data in sources.items():
            times[name] += step_seconds(data, options.steps)
    print("| Batches from | Median step, ms | Cost |\n| --- | --- | --- |")
    for name, steps in times.items():
        print(f"| {name} | {1000 * median(steps):.0f} | {median(steps) / median(times['a file']) - 1:+.1%} |")


if __name__ == "__main__":
    main()
