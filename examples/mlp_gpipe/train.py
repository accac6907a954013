"""Trains an MLP in three GPipe stages and in one process, and compares the losses."""

from examples.running import compare, link_fashion_mnist, perceptron, run, start, trace_classifier


def main() -> None:
    steps = start(__doc__, steps=300)
    link_fashion_mnist()
    trace_classifier(perceptron(784, 512, 1024, 256, 10))
    train = f"baton train model.pt --data train --optimizer adam --lr 1e-4 --steps {steps} --overwrite"
    run(f"{train} --stages 3 --schedule gpipe --microbatches 4 --out pipeline")
    run(f"{train} --out alone --quiet")
    compare("loss", "pipeline", "alone")


if __name__ == "__main__":
    main()
