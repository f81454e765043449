"""Tags padded sequences with torch.nn's transformer, and one of several optimizers and schedules."""

import argparse
import math
import os

import torch
import torch.distributed as dist
from torch import nn, optim
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler, WeightedRandomSampler

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--precision", default="fp32")
parser.add_argument("--compile")
parser.add_argument("--pretrained", action="store_true")
parser.add_argument("--epochs", type=int)
parser.add_argument("--optimizer", default="AdamW")
parser.add_argument("--schedule", default="one-cycle")
args = parser.parse_args()
rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
WORDS, TAGS, WIDTH, LONGEST = 30, 5, 16, 12


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH, padding_idx=0)
        angles = torch.arange(LONGEST)[:, None] * torch.exp(
            torch.arange(0, WIDTH, 2) * -math.log(100.0) / WIDTH
        )
        self.register_buffer("positions", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 32, dropout=0.1, batch_first=True, norm_first=True)
        self.norm, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, TAGS)

    def forward(self, words):
        hidden = self.embedding(words) + 0.5 * self.positions
        hidden = self.layer(hidden, src_key_padding_mask=words == 0)
        return self.out(self.norm(hidden))


def sentences(count):
    words = [torch.randint(1, WORDS, (length,)) for length in torch.randint(4, LONGEST, (count,)).tolist()]
    return [(each, (each + each.roll(1) // 20) % TAGS) for each in words]


def collate(samples):
    words, tags = (pad_sequence(each, batch_first=True) for each in zip(*samples, strict=True))
    words, tags = (F.pad(each, (0, LONGEST - each.size(1))) for each in (words, tags))
    return words, tags.masked_fill(words == 0, -100)


def loss_of(network, words, tags):
    dtype = torch.float16 if args.precision == "fp16" else torch.bfloat16
    with torch.autocast("cpu", dtype, enabled=args.precision != "fp32"):
        logits = network(words)
    return F.cross_entropy(logits.float().flatten(0, 1), tags.flatten())


@torch.no_grad()
def validate(model, loader):
    model.eval()
    losses = [loss_of(model, *batch).item() for batch in loader]
    model.train()
    return sum(losses) / len(losses)


def make_schedule(optimizer, steps):
    if args.schedule == "one-cycle":
        return optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps, cycle_momentum=False)
    if args.schedule == "restarts":
        return optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=6, T_mult=2, eta_min=1e-3)
    if args.schedule == "milestones":
        return optim.lr_scheduler.MultiStepLR(optimizer, [steps // 2, steps * 3 // 4], gamma=0.3)
    return optim.lr_scheduler.PolynomialLR(optimizer, total_iters=steps, power=2.0)


def main():
    if world > 1:
        dist.init_process_group("gloo")
    torch.manual_seed(3)
    train, held_out, model = sentences(64), sentences(16), Tagger()
    if args.pretrained:
        torch.save(Tagger().state_dict(), f"base-{rank}.pt")
        weights = torch.load(f"base-{rank}.pt", mmap=True)
        model.load_state_dict(weights, assign=True)
        model.embedding.requires_grad_(False)
    sampler = WeightedRandomSampler([len(words) ** 0.5 for words, _ in train], len(train))
    network = model
    if world > 1:
        sampler, network = DistributedSampler(train, seed=1), nn.parallel.DistributedDataParallel(model)
    if args.compile:
        network = torch.compile(network, backend=args.compile)
    loader = DataLoader(train, 8 // world, sampler=sampler, collate_fn=collate)
    validation = DataLoader(held_out, 8, collate_fn=collate)
    optimizer = getattr(optim, args.optimizer)(model.parameters(), lr=0.01, weight_decay=0.02)
    schedule = make_schedule(optimizer, args.epochs * len(loader))
    scaler = torch.amp.GradScaler("cpu", init_scale=4096.0, enabled=args.precision == "fp16")
    best = math.inf
    for epoch in range(args.epochs):
        if world > 1:
            sampler.set_epoch(epoch)
        for words, tags in loader:
            loss = loss_of(network, words, tags)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_value_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            schedule.step()
        if epoch == args.epochs // 2:
            model.layer.dropout.p = 0.2
        val_loss = validate(model, validation)
        print(f"epoch {epoch} loss {loss.item():.5f} val_loss {val_loss:.5f}")
        if val_loss < best and rank == 0:
            best = val_loss
            torch.save(model.state_dict(), "best.pt")
    if world > 1:
        dist.destroy_process_group()


main()
