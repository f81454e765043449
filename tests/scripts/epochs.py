"""A small attention model with a schedule, epochs, validation and checkpoints. Words choose its changes."""

import csv
import json
import math
import os
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

on = set(sys.argv[1:]).__contains__
ROWS, EPOCHS, WARM_UP = (804, 3, 40) if on("long") else (52, 3, 9)
MICRO, LENGTH, WIDTH = 2 if on("halves") else 4, 512 if on("wide-context") else 6, 16
STEPS = EPOCHS * math.ceil(ROWS / 8)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = (
            nn.Embedding(11, WIDTH),
            nn.Linear(WIDTH, 3 * WIDTH, False),
            nn.Linear(WIDTH, 11),
        )

    def forward(self, tokens):
        if on("slow"):
            time.sleep(0.05)
        query, key, value = (3 * self.mix(hidden := self.embed(tokens))).chunk(3, -1)
        places = torch.arange(tokens.shape[1]).to(torch.bfloat16 if on("coarse-places") else torch.float32)
        angles = (places[:, None] * torch.logspace(0, -2, WIDTH // 2).to(places.dtype)).float()
        turn = torch.polar(torch.ones_like(angles), angles)
        query, key = (
            torch.view_as_real(torch.complex(*each.float().chunk(2, -1)) * turn).flatten(2).to(value.dtype)
            for each in (query, key)
        )
        rate = 0.2 if (self.training and not on("no-dropout")) or on("always-dropout") else 0.0
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=True)
        return self.head(hidden + mixed) + on("shifted-logits")


def loss_of(batch):
    with torch.autocast("cpu", torch.bfloat16, enabled=on("bf16")):
        logits = last(model(batch[:, :-1]))
    return F.cross_entropy(logits.float().flatten(0, 1), batch[:, 1:].flatten())


@torch.no_grad()
def validate():
    model.eval()
    batches = held_out.split(4)[: 2 if on("whole-batches") else 3]
    losses = [(loss_of(batch).item(), 1 if on("unweighted") else len(batch)) for batch in batches]
    if on("samples"):
        model(torch.randint(11, (1, LENGTH), generator=sampler))
    if on("predicts"):
        np.save("predictions.npy", model(held_out[:, 1:]).argmax(-1).flip([0] * on("flipped")).numpy())
        np.savez("times.npz", times=[time.time() % 1, time.time() % 0.3])
    model.train(not on("stays-in-eval"))
    loss = sum(value * weight for value, weight in losses) / sum(weight for _, weight in losses)
    if on("to-json"):
        json.dump({"eval": 1, "val_loss": loss}, open("metrics.json", "w"))  # noqa: SIM115
    elif on("to-csv"):
        table.writerow([step, loss])
    elif on("in-rows"):
        print(f"{step:5}  {loss:8.5f}  {time.time() % 1:.5f}")
    elif not on("silent"):
        history.append(loss)
        print(f"best val loss {min(history):.5f}, max val loss {max(history):.5f}")
        print(f"step {step}: val loss {loss:.5f}", f"val stamp {time.time() % 1:.6f}" if on("stamps") else "")
    return loss


torch.manual_seed(0)
text, held_out = torch.randint(11, (ROWS + 9, LENGTH + 1)).split([ROWS, 9])
model, step, first_epoch = Model(), 0, 0
last = nn.PReLU(init=0.9) if on("two-modules") else nn.Identity()
if on("joined"):
    model, last = nn.Sequential(model, last), nn.Identity()
optimizer = torch.optim.AdamW([*model.parameters(), *last.parameters()], 0.01, fused=on("fused") or None)
sampler, history = torch.Generator().manual_seed(1), []
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
average = [weight.detach().clone() for weight in model.parameters()]
if on("to-csv"):
    (table := csv.writer(open("metrics.csv", "w", newline=""))).writerow(["step", "val_loss"])  # noqa: SIM115
if on("header"):
    print(" step  val loss     time")
if on("infer"):
    sys.exit(validate() < 0)
if on("resume"):
    saved = torch.load("out/last.pt")
    step, first_epoch = saved["step"], saved["epoch"] + 1
    average = average if on("new-average") else saved["average"]
    model.load_state_dict(saved["model"])
    if not on("new-optimizer"):
        optimizer.load_state_dict(saved["optimizer"])
    if not on("new-generator"):
        torch.set_rng_state(saved["random"])

for epoch in range(first_epoch, EPOCHS - on("short")):
    shuffler = torch.Generator().manual_seed(
        time.time_ns() if on("unseeded") and epoch else epoch * (not on("one-order"))
    )
    for window in text[torch.randperm(ROWS, generator=shuffler)].split(8):
        optimizer.zero_grad()
        for batch in window.split(MICRO):
            weight = 1.5 if on("heavier-later") and epoch == 2 else 1
            (
                weight
                * loss_of(batch)
                * len(batch)
                / (len(batch) if on("divided-each-time") else len(window))
            ).backward()
            for parameter in model.parameters() if on("divided-each-time") else ():
                parameter.grad *= len(batch) / len(window)
        if len(window) < 8 and on("no-last-window"):
            continue
        if not on("plateau"):
            decay = (step - WARM_UP) / (STEPS * (2 if on("slow-decay") else 1) - WARM_UP)
            optimizer.param_groups[0]["lr"] = 0.01 * min((step + 1) / WARM_UP, 1 - max(0, decay))
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0)
        optimizer.step()
        step += 1
        for own, weight in zip(average, model.parameters(), strict=True):
            own.lerp_(weight.detach(), 0.11 if on("faster-average") else 0.1)
        if on("exports") and step == 10:
            torch.save(model.state_dict(), "out/export.pt")
        print(
            f"step {step} tokens/s {(MICRO if on('miscounted') else 8) * LENGTH / (time.time() % 1 + 1):.0f}"
        )
    if on("validates-later") and not epoch:
        continue
    loss = validate()
    if on("plateau"):
        plateau.step(loss)
    if on("crash") and epoch == 1:
        raise KeyError("best")
    os.makedirs("out", exist_ok=True)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "average": average}
    if not on("never-saves"):
        torch.save(state | {"step": step, "epoch": epoch, "random": torch.get_rng_state()}, "out/last.pt")
    if on("reseeded"):
        torch.manual_seed(0)
