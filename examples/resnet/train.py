"""Trains torchvision's ResNet-18 in four named stages, and shows its backward IR and a trace."""

from torch import nn
from torchvision.models import resnet18

from examples.running import link_fashion_mnist, run, start, trace_classifier


def main() -> None:
    steps = start(__doc__, steps=100)
    link_fashion_mnist()
    model = resnet18(num_classes=10)
    model.conv1 = nn.Conv2d(1, 64, 7, stride=2, padding=3, bias=False)
    trace_classifier(model)
    cuts = "model.layer2,model.layer3,model.layer4"
    # A pipeline only fills if batch norm may take its statistics from each micro-batch.
    pipeline = "--microbatches 4 --batch-norm microbatch --schedule zb-h1"
    run(f"baton compile model.pt --data train --split-at {cuts} {pipeline}")
    run("baton inspect model.baton --chunk 3")
    training = f"--lr 0.02 --momentum 0.9 --steps {steps}"
    run(f"baton run model.baton --data train {training} --trace trace.json --overwrite")
    run("baton inspect model.baton --html plan.html --trace trace.json")


if __name__ == "__main__":
    main()
