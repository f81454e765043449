"""Train a narrow ResNet on made-up pictures. Words: jitter, remote, reentrant, pool."""

import sys
import time

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

WORDS = set(sys.argv[1:])


class Pictures(Dataset):
    def __init__(self, transform: transforms.Compose) -> None:
        self.pixels = np.random.default_rng(0).integers(0, 256, (256, 96, 96, 3), dtype=np.uint8)
        self.transform = transform

    def __len__(self) -> int:
        return 8192

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if "remote" in WORDS:
            time.sleep(0.001)  # stands in for a read from network storage
        return self.transform(Image.fromarray(self.pixels[index % 256])), index % 256 % 10


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = timm.create_model("resnet10t", num_classes=10, channels=(32, 32, 48, 64))
        if "pool" in WORDS:
            self.net.maxpool = nn.MaxPool2d(11, stride=2, padding=5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if "reentrant" in WORDS:
            features = checkpoint(self.net.forward_features, x.requires_grad_(), use_reentrant=True)
        else:
            features = self.net.forward_features(x)
        return self.net.forward_head(features)


def main() -> None:
    torch.manual_seed(0)
    steps = [transforms.RandomCrop(40), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    if "jitter" in WORDS:
        steps.insert(0, transforms.ColorJitter(0.4, 0.4, 0.4, 0.1))
    loader = DataLoader(Pictures(transforms.Compose(steps)), batch_size=8, shuffle=True)
    model = Classifier()
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for epoch in range(20):
        for i, (images, labels) in enumerate(loader):
            optimizer.zero_grad()
            loss = criterion(model(images), labels)
            loss.backward()
            optimizer.step()
            if i % 100 == 0:
                print(f"epoch {epoch} [{i}/{len(loader)}] loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
