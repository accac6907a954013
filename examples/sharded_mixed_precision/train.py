"""Trains an encoder and a decoder on a fully sharded grid in bfloat16, and tests the result."""

from examples.fashion_mnist.train import Classifier, print_test_accuracy
from examples.running import link_fashion_mnist, run, start, trace_classifier


def main() -> None:
    steps = start(__doc__, steps=938)
    link_fashion_mnist()
    model = Classifier()
    trace_classifier(model)
    layout = "--split-at model.decoder --replicas 2 --shard full --precision bf16"
    run(f"baton train model.pt --data train {layout} --optimizer adam --lr 0.002 --steps {steps} --overwrite")
    print_test_accuracy(model)


if __name__ == "__main__":
    main()
