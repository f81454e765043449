"""Seeded batches, with epochs of four steps. Targets of -100 are padding."""

import itertools
from collections.abc import Iterator

import torch
from models import CLASSES, VOCABULARY
from switches import on
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, get_worker_info

LENGTH = 512 if on("512-positions") else 24


class Samples(Dataset):
    def __init__(self, count: int, image_size: int | None) -> None:
        self.count, self.image_size = count, image_size

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(index)
        if not self.image_size:
            text = torch.randint(1, 5, (LENGTH + 1,), generator=generator).cumsum(0) % VOCABULARY
            return text[:-1], text[1:].masked_fill(torch.arange(LENGTH) > LENGTH - 20 + index * 7 % 20, -100)
        image = torch.randn(3, self.image_size, self.image_size, generator=generator) + index % CLASSES / 5
        if get_worker_info():
            image = image.roll(int(torch.randint(8, ())), -1)
        if on("channels-swapped"):
            image = image.flip(0)
        return image / (0.229 if on("wrong-normalisation") else 0.225), torch.tensor(index % CLASSES)


def _seed_worker(worker: int) -> None:
    torch.manual_seed(torch.initial_seed() - (worker if on("workers-share-a-seed") else 0))


def batches(size: int, image_size: int | None, rank: int, ranks: int) -> Iterator[list[Tensor]]:
    samples = Samples(4 * size, image_size)
    sampler = DistributedSampler(samples, ranks, 0 if on("ranks-share-data") else rank)
    options = {"num_workers": 2 * on("workers"), "worker_init_fn": _seed_worker}
    loader = DataLoader(samples, size // ranks, sampler=sampler, generator=torch.Generator(), **options)
    for epoch in itertools.count():
        if not on("no-set-epoch"):
            sampler.set_epoch(epoch)
        yield from loader
