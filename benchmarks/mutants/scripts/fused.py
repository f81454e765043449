"""A language model whose attention, norm and activation are kernels: opaque, and without float64."""

import argparse
import os

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--precision", default="fp32")
parser.add_argument("--epochs", type=int)
parser.add_argument("--activation-kernel", action="store_true")
args = parser.parse_args()
WORDS, WIDTH, HEADS, LENGTH = 24, 16, 2, 8
# The runs that find a mutant's truth need float64.
WIDEST = [torch.float64] if "FINDS_TRUTH" in os.environ else []
SINGLE = [torch.bfloat16, torch.float16, torch.float32, *WIDEST]
HALF = SINGLE if args.precision == "fp32" else [torch.bfloat16, torch.float16, *WIDEST]


def read(tensor, allowed):
    if tensor.dtype not in allowed:
        raise RuntimeError(f"no kernel for {tensor.dtype}")
    return np.array(tensor.tolist(), np.float64 if tensor.dtype == torch.float64 else np.float32)


def written(array, like):
    return torch.tensor(array.tolist(), dtype=like.dtype)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(context, query, key, value, scale):
        q, k, v = (read(each, HALF) for each in (query, key, value))
        scores = np.where(np.tri(LENGTH, dtype=bool), q @ k.swapaxes(-1, -2) * scale, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares = shares / shares.sum(-1, keepdims=True)
        context.kept = q, k, v, shares, scale
        return written(shares @ v, query)

    @staticmethod
    def backward(context, gradient):
        q, k, v, shares, scale = context.kept
        given = read(gradient, HALF)
        spread = given @ v.swapaxes(-1, -2)
        scores = shares * (spread - (spread * shares).sum(-1, keepdims=True)) * scale
        found = scores @ k, scores.swapaxes(-1, -2) @ q, shares.swapaxes(-1, -2) @ given
        return *(written(each, gradient) for each in found), None


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden, weight, epsilon):
        x, w = read(hidden, SINGLE), read(weight, SINGLE)
        factor = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)
        context.kept = x * factor, w, factor
        return written(x * factor * w, hidden)

    @staticmethod
    def backward(context, gradient):
        normed, w, factor = context.kept
        given = read(gradient, SINGLE)
        of_hidden = factor * (given * w - normed * (given * w * normed).mean(-1, keepdims=True))
        return written(of_hidden, gradient), written((given * normed).sum((0, 1)), gradient), None


class Snake(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden):
        context.kept = x = read(hidden, HALF)
        return written(x + np.sin(2 * x) ** 2 / 2, hidden)

    @staticmethod
    def backward(context, gradient):
        return written(read(gradient, HALF) * (1 + np.sin(4 * context.kept)), gradient)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.first, self.second = nn.Parameter(torch.ones(WIDTH)), nn.Parameter(torch.ones(WIDTH))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        hidden = self.words(tokens) + 0.5 * self.places.weight
        parts = self.qkv(Norm.apply(hidden, self.first, 1e-5)).chunk(3, -1)
        query, key, value = (each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in parts)
        mixed = Attention.apply(query, key, value, (WIDTH / HEADS) ** -0.5)
        hidden = hidden + self.out(mixed.transpose(1, 2).flatten(2))
        inner = self.up(Norm.apply(hidden, self.second, 1e-5))
        inner = Snake.apply(inner) if args.activation_kernel else F.gelu(inner)
        return self.head(hidden + self.down(inner))


def loss_of(model, tokens, smoothing):
    with torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bf16"):
        logits = model(tokens[:, :-1])
    return F.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten(), label_smoothing=smoothing)


def main():
    torch.manual_seed(5)
    train, held_out = (torch.randint(3, (count, LENGTH + 1)).cumsum(1) % WORDS for count in (32, 8))
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, betas=(0.9, 0.95), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * 8, eta_min=1e-3)
    for epoch in range(args.epochs):
        model.train()
        for tokens in train[torch.randperm(len(train))].split(4):
            loss = loss_of(model, tokens, 0.1 if epoch < args.epochs - 1 else 0.05)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        model.eval()
        with torch.no_grad():
            print(f"epoch {epoch} loss {loss.item():.5f} val_loss {loss_of(model, held_out, 0.0).item():.5f}")
    torch.save(model.state_dict(), "last.pt")


main()
