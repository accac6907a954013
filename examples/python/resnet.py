import sys

import timm
from torchvision import datasets, transforms

import baton

steps = [transforms.RandomResizedCrop(128), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
images = datasets.ImageFolder(sys.argv[1], transforms.Compose(steps))
model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(images.classes))
print(baton.train(model, images, "cross_entropy", batch_size=32, replicas=2, optimizer="adamw", epochs=3))
timm.models.save_for_hf(model, "resnet")
