"""A training step of 20 equal micro-batches. A slowdown is more of them, so its true size is known.

The optimizer's part is a thousandth of the step. With --loader the work is a loader's, in its workers.
"""

import argparse
import itertools
import os
from collections.abc import Callable, Iterator

import torch
from torch import nn

UNITS = 20
DEVICE = os.environ.get("SPEED_BENCHMARK_DEVICE", "cpu")


def units_by_step(slower: float, every: int) -> Iterator[int]:
    """The extra units are saved up, and paid in whole numbers at every `every`-th step."""
    paid = 0
    for step in itertools.count(1):
        due = int(step * UNITS * slower + 1e-9) - paid if step % every == 0 else 0
        paid += due
        yield UNITS + due


def training(slower: float, every: int) -> Callable[[], None]:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([3, 16, 32]):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    optimizer = torch.optim.SGD(model.to(DEVICE).parameters(), 1e-4, foreach=True)
    images, labels = torch.randn(4, 3, 32, 32).to(DEVICE), torch.randint(10, (4,)).to(DEVICE)
    units = units_by_step(slower, every)

    def step() -> None:
        for _ in range(next(units)):
            nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    return step


class Samples(torch.utils.data.Dataset):
    def __init__(self, units: int) -> None:
        self.units, self.image = units, torch.rand(1, 3, 256, 256)

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> int:
        for _ in range(self.units):
            nn.functional.interpolate(self.image, (224, 224), mode="bicubic")
        return index


def loading(slower: float, workers: int) -> Callable[[], None]:
    """The model is tiny, so the workers set the pace. They would catch up if they were not frozen."""
    model = nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.0)
    samples = Samples(round(UNITS * (1 + slower)))
    batches = iter(torch.utils.data.DataLoader(samples, 2, num_workers=workers))

    def step() -> None:
        model(next(batches).float()[:, None]).sum().backward()
        optimizer.step()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slower", type=float, default=0.0)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--loader", type=int, default=0, metavar="WORKERS")
    args = parser.parse_args()
    step = loading(args.slower, args.loader) if args.loader else training(args.slower, args.every)
    while True:
        step()


if __name__ == "__main__":
    main()
