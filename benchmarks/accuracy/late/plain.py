"""A classifier in a plain loop, on one rank or under torchrun: `python plain.py [WORD ...]`."""

import contextlib
import math
import os
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, DistributedSampler

WORDS = """
    long resume ddp no-dropout frozen-stem scaler fp16
    small-micro-batches workers log-often checkpoint-rarely validation-batch fused
    schedule-counts-micro-batches no-rate-floor inverted-cosine optimizer-rebuilt ema-not-swapped-back
    no-set-epoch last-batch-dropped last-window-dropped left-in-eval short-window-underweighted
    z-loss-starts-late unfrozen-late dropout-in-validation augmented-validation mean-of-batch-means
    validation-without-ema ema-decay one-epoch-short
    forget-weights forget-optimizer forget-schedule forget-scaler forget-random-state forget-position
"""
if unknown := set(sys.argv[1:]) - set(WORDS.split()):
    sys.exit(f"unknown words: {' '.join(sorted(unknown))}")


def on(word: str) -> bool:
    return word in sys.argv[1:]


RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
SCALE = 20 if on("long") else 1
EPOCHS, STEPS_PER_EPOCH, WARM_UP = 5, 30 * SCALE, 16 * SCALE
BATCH, MICRO_BATCH = 32, 4 if on("small-micro-batches") else 8
ACCUMULATE = BATCH // (MICRO_BATCH * RANKS)
SAMPLES = (
    BATCH * (STEPS_PER_EPOCH - 1) + 12
)  # An epoch ends with a short window, and that with a short batch.
LOG_EVERY = 1 if on("log-often") else 10
SAVE_EVERY = (45 if on("checkpoint-rarely") else 20) * SCALE
EMA_DECAY = 0.99 if on("ema-decay") else 0.9
FEATURES, CLASSES = 16, 5
OUT = Path("out")


class Points(Dataset[tuple[Tensor, Tensor]]):
    """Points around one centre for each class. The jitter depends only on the epoch and the index."""

    def __init__(self, size: int, seed: int, augment: bool) -> None:
        centres = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))
        generator = torch.Generator().manual_seed(seed)
        self.labels = torch.randint(CLASSES, (size,), generator=generator)
        self.points = centres[self.labels] + 2 * torch.randn(size, FEATURES, generator=generator)
        self.augment, self.epoch = augment, 0

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        point = self.points[index]
        if self.augment:
            generator = torch.Generator().manual_seed(1000 + self.epoch * len(self) + index)
            point = point + 0.3 * torch.randn(FEATURES, generator=generator)
        return point, self.labels[index]


class Classifier(nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.stem = nn.Linear(FEATURES, width)
        self.block = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.GELU(),
            nn.Dropout(0.0 if on("no-dropout") else 0.1),
            nn.Linear(2 * width, width),
        )
        self.head = nn.Linear(width, CLASSES)

    def forward(self, points: Tensor) -> Tensor:
        hidden = self.stem(points)
        return self.head(hidden + self.block(hidden))


def rate_factor(step: int) -> float:
    if step < WARM_UP:
        return (step + 1) / WARM_UP
    total = EPOCHS * STEPS_PER_EPOCH * (ACCUMULATE if on("schedule-counts-micro-batches") else 1)
    cosine = math.cos(math.pi * min(1.0, (step - WARM_UP) / (total - WARM_UP)))
    floor = 0.0 if on("no-rate-floor") else 0.1
    return floor + (1 - floor) * 0.5 * (1 - cosine if on("inverted-cosine") else 1 + cosine)


def make_optimizer(
    model: nn.Module, step: int = 0
) -> tuple[torch.optim.AdamW, torch.optim.lr_scheduler.LambdaLR]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.05, fused=on("fused"))
    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda since: rate_factor(step + since))


def summed_loss(logits: Tensor, labels: Tensor, epoch: int) -> Tensor:
    loss = F.cross_entropy(logits, labels, reduction="sum")
    if epoch >= (3 if on("z-loss-starts-late") else 2):
        loss = loss + 0.01 * logits.logsumexp(-1).square().sum()
    return loss


@torch.no_grad()
def validate(model: nn.Module, ema: dict[str, Tensor], loader: DataLoader[tuple[Tensor, Tensor]]) -> float:
    trained = {name: weight.clone() for name, weight in model.state_dict().items()}
    if not on("validation-without-ema"):
        model.load_state_dict(ema)
    if not on("dropout-in-validation"):
        model.eval()
    losses = [F.cross_entropy(model(points), labels, reduction="none") for points, labels in loader]
    if not on("left-in-eval"):
        model.train()
    if not on("ema-not-swapped-back"):
        model.load_state_dict(trained)
    if on("mean-of-batch-means"):
        return sum(batch.mean().item() for batch in losses) / len(losses)
    return torch.cat(losses).mean().item()


def random_states() -> list[Tensor]:
    states = [torch.get_rng_state() for _ in range(RANKS)]
    if RANKS > 1:
        dist.all_gather(states, torch.get_rng_state())
    return states


def main() -> None:
    if RANKS > 1:
        dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = Classifier()
    torch.manual_seed(1 + RANK)
    wrapped: nn.Module = model
    if RANKS > 1:
        wrapped = nn.parallel.DistributedDataParallel(model, find_unused_parameters=on("frozen-stem"))
    ema = {name: weight.clone() for name, weight in model.state_dict().items()}
    optimizer, scheduler = make_optimizer(model)
    scaler = torch.amp.GradScaler("cpu", growth_interval=8, enabled=on("scaler"))

    # A loader draws a seed whenever it starts. With its own generator, that leaves dropout's stream alone.
    train = Points(SAMPLES, seed=1, augment=True)
    sampler = DistributedSampler(train, num_replicas=RANKS, rank=RANK, seed=3)
    loader = DataLoader(
        train,
        MICRO_BATCH,
        sampler=sampler,
        drop_last=on("last-batch-dropped"),
        num_workers=2 if on("workers") else 0,
        generator=torch.Generator(),
    )
    held_out = Points(100, seed=2, augment=on("augmented-validation"))
    validation = DataLoader(held_out, 24 if on("validation-batch") else 32, generator=torch.Generator())

    step = first_epoch = position = 0
    if on("resume"):
        if not (checkpoints := sorted(OUT.glob("step-*.pt"))):
            sys.exit(f"no checkpoint in {OUT}")
        saved = torch.load(checkpoints[-1])
        step, first_epoch, ema = saved["step"], saved["epoch"], saved["ema"]
        if not on("forget-weights"):
            model.load_state_dict(saved["model"])
        if not on("forget-optimizer"):
            optimizer.load_state_dict(saved["optimizer"])
        if not on("forget-schedule"):
            scheduler.load_state_dict(saved["scheduler"])
        optimizer.param_groups[0]["lr"] = scheduler.get_last_lr()[0]
        if not on("forget-scaler"):
            scaler.load_state_dict(saved["scaler"])
        if not on("forget-random-state"):
            torch.set_rng_state(saved["random"][RANK])
        if not on("forget-position"):
            position = saved["position"]
    OUT.mkdir(exist_ok=True)

    for epoch in range(first_epoch, EPOCHS - 1 if on("one-epoch-short") else EPOCHS):
        train.epoch = epoch
        if not on("no-set-epoch"):
            sampler.set_epoch(epoch)
        if on("frozen-stem"):
            model.stem.requires_grad_(epoch >= (3 if on("unfrozen-late") else 2))
        if on("optimizer-rebuilt") and epoch > 0:
            optimizer, scheduler = make_optimizer(model, step)
        batches = islice(loader, position, None)
        while window := list(islice(batches, ACCUMULATE)):
            if on("last-window-dropped") and len(window) < ACCUMULATE:
                break
            samples = sum(len(labels) for _, labels in window)
            if on("short-window-underweighted"):
                samples = ACCUMULATE * MICRO_BATCH
            step_loss = torch.zeros(())
            for index, (points, labels) in enumerate(window, 1):
                with wrapped.no_sync() if RANKS > 1 and index < len(window) else contextlib.nullcontext():
                    with torch.autocast("cpu", torch.float16, enabled=on("fp16")):
                        logits = wrapped(points)
                    loss = summed_loss(logits.float(), labels, epoch) / samples
                    scaler.scale(loss).backward()
                step_loss += loss.detach()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.5)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            scheduler.step()
            for name, weight in model.state_dict().items():
                ema[name].lerp_(weight, 1 - EMA_DECAY)
            step, position = step + 1, position + len(window)

            if step % LOG_EVERY == 0:
                if RANKS > 1:
                    dist.all_reduce(step_loss)
                if RANK == 0:
                    print(f"step {step} loss {step_loss.item() / RANKS:.6f}")
            if step % SAVE_EVERY == 0:
                parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
                saved = {name: part.state_dict() for name, part in parts.items()}
                saved.update(step=step, epoch=epoch, position=position, ema=ema, random=random_states())
                if RANK == 0:
                    torch.save(saved, OUT / f"step-{step:06}.pt")
        position = 0
        val_loss = validate(model, ema, validation)
        if RANK == 0:
            print(f"epoch {epoch} val_loss {val_loss:.6f}")

    if RANK == 0:
        torch.save(model.state_dict(), OUT / "final.pt")
    if RANKS > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
