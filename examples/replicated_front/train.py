"""Gives the wide front of an MLP two replicas, which feed a plain pipeline."""

from examples.running import compare, link_fashion_mnist, perceptron, run, start, trace_classifier


def main() -> None:
    steps = start(__doc__, steps=500)
    link_fashion_mnist()
    trace_classifier(perceptron(784, 300, 100, 30, 10))
    train = f"baton train model.pt --data train --lr 0.05 --steps {steps} --overwrite"
    run(f"{train} --split-at model.5,model.7 --replicas 2,1,1 --out hybrid")
    run(f"{train} --out alone --quiet")
    compare("loss", "hybrid", "alone")


if __name__ == "__main__":
    main()
