"""Trains a small convolutional net on Fashion-MNIST in two stages, and tests the result in PyTorch."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from examples.fashion_mnist import dataset
from examples.running import WithLoss, link_fashion_mnist, run, start, trace_classifier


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


@torch.no_grad()
def print_test_accuracy(model: nn.Module) -> None:
    WithLoss(model).load_state_dict(load_file("run/weights.safetensors"))
    images, labels = dataset.load(Path("test"), "t10k")
    guesses = torch.cat([model(part).argmax(1) for part in images.split(1000)])
    print(f"test accuracy in PyTorch: {(guesses == labels).float().mean():.1%}")


def main() -> None:
    steps = start(__doc__, steps=1876)
    link_fashion_mnist()
    model = Classifier()
    trace_classifier(model)
    training = f"--optimizer adam --lr 0.002 --steps {steps}"
    run(f"baton train model.pt --data train --stages 2 {training} -o model.baton --overwrite")
    print_test_accuracy(model)


if __name__ == "__main__":
    main()
