"""Trains on PNG files with labels in a CSV file, on one replica and on four."""

import csv
from pathlib import Path

from PIL import Image

from examples.fashion_mnist import dataset
from examples.fashion_mnist.train import Classifier
from examples.running import compare, link_fashion_mnist, run, start, trace_classifier

CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
IMAGES = 3000


def write_images() -> None:
    Path("images").mkdir(exist_ok=True)
    images, labels = dataset.load(Path("test"), "t10k")
    with Path("labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "label"])
        for row in range(IMAGES):
            Image.fromarray((255 * images[row, 0]).round().byte().numpy()).save(f"images/{row}.png")
            table.writerow([f"images/{row}.png", CLASSES[labels[row]]])


def main() -> None:
    steps = start(__doc__, steps=200)
    link_fashion_mnist()
    write_images()
    trace_classifier(Classifier())
    data = "--data labels.csv --grey --normalize 0.29,0.35 --random-crop 2 --random-flip --val-split 0.1"
    train = f"baton train model.pt {data} --lr 0.02 --momentum 0.5 --steps {steps} --overwrite"
    run(f"{train} --out one-replica")
    run(f"{train} --replicas 4 --out replicas")
    compare("loss", "one-replica", "replicas")
    compare("val_loss", "one-replica", "replicas")
    run("baton report one-replica replicas")


if __name__ == "__main__":
    main()
