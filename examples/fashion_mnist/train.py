"""Trains a small convolutional net on Fashion-MNIST in two stages, and tests the result in PyTorch."""

import argparse
import os
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from examples.fashion_mnist import dataset

BATCH_SIZE = 64


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(8, 16, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.decoder = nn.Sequential(nn.Flatten(), nn.Linear(16 * 7 * 7, 256), nn.ReLU(), nn.Linear(256, 10))

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.decoder(self.encoder(images))
        return scores


class WithLoss(nn.Module):
    """Baton finds the loss among the outputs, and feeds each argument from the array of its name."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        scores = self.model(images)
        return scores, F.cross_entropy(scores, labels)


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    guesses = torch.cat([model(part).argmax(1) for part in images.split(1000)])
    return (guesses == labels).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev demo", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="its earlier results are replaced")
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    out = Path(os.path.relpath(options.out))
    out.mkdir(parents=True, exist_ok=True)

    source = dataset.find_or_fetch(Path(os.environ["BATON_CACHE"]))
    images, labels = dataset.load(source, "train")
    save_file({"images": images, "labels": labels}, out / "train.safetensors")

    torch.manual_seed(0)
    wrapper = WithLoss(Classifier())
    warnings.filterwarnings("ignore", message=".*torch.jit")
    torch.jit.trace(wrapper, (images[:BATCH_SIZE], labels[:BATCH_SIZE])).save(out / "model.pt")

    command = ["baton", "train", str(out / "model.pt"), "--data", str(out / "train.safetensors")]
    command += ["--batch-size", str(BATCH_SIZE), "--stages", "2", "--optimizer", "adam", "--lr", "0.002"]
    command += ["--epochs", str(options.epochs), "--out", str(out / "run"), "--overwrite"]
    print("$", shlex.join(command), flush=True)
    if status := subprocess.call(command):
        sys.exit(status)

    wrapper.load_state_dict(load_file(out / "run/weights.safetensors"))
    print(f"test accuracy in PyTorch: {accuracy(wrapper.model, *dataset.load(source, 't10k')):.1%}")


if __name__ == "__main__":
    main()
