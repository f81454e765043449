"""Tunes a tiny language model on prompts and answers, with the special cases that a long run meets."""

import argparse

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--schedule", default="plateau")
args = parser.parse_args()
PAD, END, TOOL, WORDS, WIDTH, USUAL, LONGEST = 0, 1, 2, 16, 8, 8, 12


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = (
            nn.Embedding(WORDS, WIDTH),
            nn.Linear(WIDTH, WIDTH),
            nn.Linear(WIDTH, WORDS),
        )
        self.places = nn.Parameter(torch.randn(USUAL, WIDTH) / 4)
        self.tool = nn.Parameter(torch.randn(WIDTH) / 2)
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, tokens):
        places = self.places[: tokens.size(1)]
        if tokens.size(1) > USUAL:
            stretched = F.interpolate(self.places.T[None], tokens.size(1), mode="linear", align_corners=True)
            places = stretched[0].T * (USUAL / tokens.size(1)) ** 0.5
        hidden = self.embed(tokens) + places
        if (tokens == TOOL).any():
            after = (tokens == TOOL).cumsum(1).clamp(max=1)[..., None]
            hidden = hidden + 0.5 * after * self.tool.tanh()
        if self.training:
            self.calls += 1
        if self.calls > 700:
            hidden = hidden / (1 + 0.1 * hidden.square().mean(-1, keepdim=True)).sqrt()
        return self.head(hidden + self.mix(hidden.cumsum(1)).tanh())


def make_rows(count):
    drawn = zip(torch.randint(13, (count,)).tolist(), torch.randint(4, USUAL, (count,)).tolist(), strict=True)
    return [[3 + (start + 2 * i) % 13 for i in range(length)] for start, length in drawn]


def collate(rows):
    inputs, labels = [], []
    for row in rows:
        row, prompt = [*row, END], 2
        if len(row) > LONGEST + 1:
            row = [*row[:3], *row[len(row) - LONGEST + 2 :]]
            prompt = prompt + 1
        target = [-100] * (prompt - 1) + row[prompt:]
        if TOOL in row:
            place = row.index(TOOL)
            target[place - 1] = -100
            target[place] = -100
        inputs.append(row[:-1])
        labels.append(target)
    width = max(USUAL, *map(len, inputs))
    tokens = torch.tensor([row + [PAD] * (width - len(row)) for row in inputs])
    return {"tokens": tokens, "labels": torch.tensor([row + [-100] * (width - len(row)) for row in labels])}


def loss_of(batch, smoothing=0.0):
    logits = model(batch["tokens"])
    return F.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), label_smoothing=smoothing)


@torch.no_grad()
def sample(prompts):
    tokens = torch.tensor(prompts)
    for _ in range(4):
        logits = model(tokens)[:, -1] / 0.8
        logits[:, PAD] = -torch.inf
        tokens = torch.cat([tokens, torch.multinomial(logits.softmax(-1), 1)], 1)
    return tokens


torch.manual_seed(0)
train, held_out, model = make_rows(1598), collate(make_rows(16)), Model()
train = [*train[:700], [3, 5, TOOL, 9, 11], *train[700:1200], [3 + i % 13 for i in range(20)], *train[1200:]]
optimizer = optim.AdamW(model.parameters(), 3e-3, weight_decay=0.1)
schedules = {
    "plateau": lambda: optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, factor=0.5, patience=1, threshold=0.05
    ),
    "restarts": lambda: optim.lr_scheduler.CosineAnnealingWarmRestarts(
        optimizer, T_0=2, T_mult=2, eta_min=3e-4
    ),
    "steps": lambda: optim.lr_scheduler.StepLR(optimizer, 3, gamma=0.5),
}
schedule, step, smoothing = schedules[args.schedule](), 0, 0.0
for epoch in range(args.epochs):
    if epoch == 1:
        smoothing = 0.1
    if epoch == 2:
        model.embed.requires_grad_(False)
        optimizer.param_groups[0]["weight_decay"] *= 0.5
    loader = DataLoader(train, 4 // args.accumulate, shuffle=epoch > 0, collate_fn=collate)
    for number, batch in enumerate(loader, 1):
        (loss_of(batch, smoothing) / args.accumulate).backward()
        if number % args.accumulate:
            continue
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if step % 125 == 0:
            model.eval()
            with torch.no_grad():
                val_loss = loss_of(held_out).item()
            model.train()
            schedule.step(*[val_loss] * (args.schedule == "plateau"))
            print(f"step {step} val_loss {val_loss:.5f}")
model.eval()
print(sample([[3, 5], [4, 6]]).tolist())
weights = {name: value.clone() for name, value in model.state_dict().items()}
weights["head.weight"] = weights["head.weight"] / 0.8
weights["mix.weight"] = weights["mix.weight"].T.contiguous()
weights["embed.weight"][TOOL] += 0.5 * weights.pop("tool")
torch.save(weights, "export.pt")
