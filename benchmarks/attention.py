"""Times causal attention, forward and backward, beside PyTorch's on the same cores."""

import argparse
import re
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from os import environ
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmarks.measuring import caching_allocator, keep_to_cores
from benchmarks.peers import CORES
from benchmarks.report import milliseconds, print_machine, print_table

HEADS, KEY_HEADS, WIDTH, STEPS, TOKENS = 9, 3, 64, 5, 8192


class Attending(nn.Module):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.ones(WIDTH, dtype=dtype))

    def operands(self, x: Tensor) -> list[Tensor]:
        return [part.transpose(1, 2) for part in (x * self.scales).split([HEADS, KEY_HEADS, KEY_HEADS], 2)]

    def forward(self, x: Tensor) -> Tensor:
        return attend(*self.operands(x)).float().square().mean()


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def sample(length: int, dtype: torch.dtype) -> Tensor:
    return torch.randn(max(1, TOKENS // length), length, HEADS + 2 * KEY_HEADS, WIDTH).to(dtype)


def time_pytorch(length: int, dtype: torch.dtype) -> float:
    torch.set_num_threads(CORES)
    operands, times = Attending(dtype).operands(sample(length, dtype)), []
    grad = torch.randn_like(operands[0])
    for _ in range(STEPS):
        start = time.perf_counter()
        torch.autograd.grad(attend(*operands), operands, grad)
        times.append(time.perf_counter() - start)
    return sum(times[1:]) / (STEPS - 1)


def time_baton(length: int, dtype: torch.dtype, folder: Path) -> float:
    """From the profile of a run, which leaves out the first step."""
    x = sample(length, dtype)
    save_file({"x": x}, folder / "data.safetensors")
    program = torch.export.export(
        Attending(dtype), (torch.cat([x, x]),), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    )
    torch.export.save(program, folder / "model.pt2")
    flags = f"--data data.safetensors --batch-size {len(x)} --stages 1 --microbatches 1 --steps {STEPS}"
    reply = subprocess.run(
        ["baton", "train", "model.pt2", "--overwrite", *flags.split()],
        cwd=folder,
        env=environ | {"BATON_PROFILE": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    return sum(map(float, re.findall(r"([\d.]+) +[\d.]+ +baton::\w*attention", reply.stderr))) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev benchmark attention", description=__doc__)
    parser.add_argument("lengths", nargs="*", type=int, default=[256, TOKENS], help="of a sequence")
    options = parser.parse_args()
    keep_to_cores(CORES)
    print_machine()
    rows = []
    for length in options.lengths:
        for dtype in (torch.float32, torch.bfloat16):
            with tempfile.TemporaryDirectory() as folder:
                own = time_baton(length, dtype, Path(folder))
            with caching_allocator(), ProcessPoolExecutor(1, get_context("spawn")) as pool:
                peer = pool.submit(time_pytorch, length, dtype).result()
            rows.append([f"{length}, {dtype}", milliseconds(own), milliseconds(peer), f"{peer / own:.2f}"])
    print_table([f"{TOKENS} tokens in sequences of", "Baton", "PyTorch", "Ratio"], rows)


if __name__ == "__main__":
    main()
