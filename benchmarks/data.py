"""Trains from a folder of JPEG files beside PyTorch's DataLoader, and measures the memory that rows cost."""

import argparse
import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, islice, repeat
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks import models
from benchmarks.measuring import caching_allocator, compile_files, keep_to_cores, time_training
from benchmarks.report import mebibytes, milliseconds, print_machine, print_table
from benchmarks.workloads import WORKLOADS, Files, tiny_gpt, write_files

IMAGES, STORED_SIDE, SIDE, BATCH_SIZE, SECONDS = 2560, 160, 64, 64, 4.0


def small_net() -> list[nn.Module]:
    blocks = [nn.Sequential(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU()) for a, b in ((3, 16), (16, 32), (32, 64))]
    return [*blocks, nn.Flatten(), nn.Linear(64 * 8 * 8, models.CLASSES)]


def write_images(folder: Path) -> None:
    for row in range(IMAGES):
        path = folder / str(row % models.CLASSES) / f"{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(torch.randint(256, (20, 20, 3), dtype=torch.uint8).numpy())
        coarse.resize((STORED_SIDE, STORED_SIDE)).save(path, quality=90)


def time_data_loader(folder: Path, workers: int) -> float:
    prepare = [transforms.Resize(SIDE), transforms.RandomCrop(SIDE, 4), transforms.RandomHorizontalFlip()]
    prepare += [transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    images = datasets.ImageFolder(folder, transforms.Compose(prepare))
    loader = DataLoader(images, BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
    model = models.Layers(small_net())
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)
    ends = []
    for x, target in islice(chain.from_iterable(repeat(loader)), 60):
        optimizer.zero_grad()
        F.cross_entropy(model(x), target).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[9]) / 50


def in_a_peers_process(folder: Path, workers: int) -> float:
    with caching_allocator(), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(time_data_loader, folder, workers).result()


def image_folder(folder: Path) -> None:
    write_images(folder / "images")
    torch.jit.trace(models.Layers(small_net()), torch.rand(2, 3, SIDE, SIDE)).save(folder / "model.pt")
    data: list[object] = ["--data", folder / "images", "--resize", SIDE, "--normalize", "0.5,0.25"]
    data += ["--random-crop", 4, "--random-flip"]
    files = Files(folder, folder / "model.pt", [*data, "--loss", "cross_entropy"], data)
    times = {
        f"baton --stages {stages}": time_training(
            compile_files(files, ["--stages", stages])[0], data, SECONDS
        ).step_seconds
        for stages in (1, 2)
    }
    times |= {
        f"DataLoader, {workers} workers": in_a_peers_process(folder / "images", workers)
        for workers in (0, 1, 2)
    }
    print_table(
        [f"{BATCH_SIZE} JPEG files a step", "Step"],
        [[label, milliseconds(seconds)] for label, seconds in times.items()],
    )


def many_rows(folder: Path) -> None:
    artifact, _ = compile_files(write_files(WORKLOADS["mlp"], folder), [])
    (folder / "arrays").mkdir()
    rows = []
    for count in (50_000, 500_000, 5_000_000):
        np.lib.format.open_memmap(folder / "arrays/x.npy", "w+", np.float32, (count, 1, 28, 28))
        np.save(folder / "arrays/target.npy", np.zeros(count, np.int64))
        private = time_training(artifact, ["--data", folder / "arrays"], SECONDS).private_bytes[0]
        rows.append(
            [
                f"{count:,}",
                mebibytes([count * 784 * 4]),
                f"{8 * count / 2**20:.1f} MiB",
                f"{private / 2**20:.1f} MiB",
            ]
        )
    print_table(["Rows", "File", "Their index", "Private memory"], rows)


def many_records(folder: Path) -> None:
    files = write_files(tiny_gpt(32, "sgd"), folder)
    artifact, _ = compile_files(files, [])
    line, rows = json.dumps({"x": [1] * 32, "target": [2] * 32}) + "\n", []
    for count in (100_000, 1_000_000):
        (folder / "rows.jsonl").write_text(line * count)
        training = time_training(artifact, ["--data", folder / "rows.jsonl"], SECONDS)
        private, start = training.private_bytes[0] / 2**20, training.first_step_seconds
        rows.append([f"{count:,}", f"{8 * count / 2**20:.1f} MiB", f"{private:.1f} MiB", f"{start:.1f} s"])
    print_table(["Records", "Their index", "Private memory", "To the first step"], rows)


def main() -> None:
    argparse.ArgumentParser(prog="tools/dev benchmark data", description=__doc__).parse_args()
    keep_to_cores(2)
    print_machine()
    for part in (image_folder, many_rows, many_records):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


if __name__ == "__main__":
    main()
