"""Stores an artifact and a checkpoint for each case, as the `baton` on PATH writes them.

tools/dev exec python -m tests.reliability.store VERSION [CASE...]
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from tests.parity.command import baton, read_run
from tests.parity.exporting import export, inputs_of, save_arrays

STORED = Path(__file__).with_name("stored")
GRID = {"stages": 2, "replicas": 2, "microbatches": 2, "no_codegen": True}
# The model's settings, and the flags of `compile`.
CASES = {
    "shard-none": ({}, GRID | {"shard": "none"}),
    "shard-optimizer": ({}, GRID | {"shard": "optimizer"}),
    "shard-gradients": ({}, GRID | {"shard": "gradients"}),
    "shard-full": ({}, GRID | {"shard": "full"}),
    "uneven-replicas": ({}, GRID | {"replicas": "2,1", "shard": "optimizer"}),
    "dropout": ({"dropout": 0.3}, GRID | {"replicas": 1}),
    "generated-kernels": ({}, {"stages": 2, "microbatches": 2, "cpu": "avx2"}),
    "tensor-parallel": ({}, GRID | {"tensor_parallel": 2, "shard": "full"}),
    "bf16-weights": ({"dtype": torch.bfloat16}, GRID | {"shard": "full"}),
}


class Gated(nn.Module):
    """Has a tied weight, a frozen one and a chain to fuse."""

    def __init__(self, dropout=0.0, dtype=torch.float32):
        super().__init__()
        self.table, self.frozen, self.gate = nn.Embedding(6, 8), nn.Linear(8, 8), nn.Linear(8, 8)
        self.dropout, self.head = nn.Dropout(dropout), nn.Linear(8, 6, bias=False)
        self.head.weight = self.table.weight
        self.frozen.requires_grad_(False)
        self.to(dtype)

    def forward(self, x):
        x = self.frozen(self.table(x))
        gate = self.dropout(self.gate(x))
        return self.head((F.silu(gate) * x + 0.5).tanh())


def store(folder, settings, layout):
    torch.manual_seed(0)
    folder.mkdir()
    arrays = {"x": torch.randint(6, (16, 64)), "target": torch.randint(6, (16, 64))}
    data = save_arrays({name: array.byte() for name, array in arrays.items()}, folder / "data.safetensors")
    artifact, flags = folder / "model.baton", {"optimizer": "adam", "lr": 0.01, "seed": 1, "steps": 6}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = export(Gated(**settings), inputs_of(arrays, slice(8)), "pt2", scratch)
        baton(
            "compile", model, data=data, loss="cross_entropy", batch_size=8, output=artifact, **layout
        ).succeeded()
        baton("run", artifact, data=data, out=scratch / "whole", **flags).succeeded()
        baton(
            "run", artifact, data=data, out=scratch / "part", **flags | {"steps": 3}, save_every=3
        ).succeeded()
        shutil.copytree(scratch / "part/checkpoints", folder / "run/checkpoints")
        shutil.copy(scratch / "part/metrics.jsonl", folder / "run")
        expected = {"flags": flags, "losses": read_run(scratch / "whole").losses}
    if "dtype" in settings:
        expected["precision"] = "bf16"
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    for case in sys.argv[2:] or CASES:
        store(STORED / f"v{sys.argv[1]}-{case}", *CASES[case])
