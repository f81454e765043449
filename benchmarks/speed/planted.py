"""A small image model with a loader, and slowdowns that a word on the command line plants in it."""

import json
import logging
import os
import sys
import time

import torch
from torch import nn

on = set(sys.argv[1:]).__contains__
WIDTH, BATCH = 128, 32


class Images(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if on("slow-loader"):
            time.sleep(0.0003 * (1 + 8 * on("workers")))
        return IMAGES[index % len(IMAGES)], index % 10


class Block(nn.Module):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.norm, self.mix = number, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        if on("needless-copy") and self.number == 3:
            hidden.detach().expand(128, -1, -1, -1).contiguous()
        if on("graph-break"):
            torch._dynamo.graph_break()
        update = self.mix(self.norm(hidden))
        if on("sorts") and self.number == 1:
            update.detach().sort()
        return hidden + update.relu()


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, WIDTH, 4, 4), nn.Linear(WIDTH, 10)
        self.blocks = nn.Sequential(*map(Block, range(12)))

    def forward(self, images: torch.Tensor, note: str) -> torch.Tensor:
        hidden = self.blocks(self.patches(images).flatten(2).transpose(1, 2))
        return self.head(hidden.mean(1)) * (len(note) > 0 and note != "never")


torch.manual_seed(0)
IMAGES, model = torch.randn(64, 3, 16, 16), Model()
if on("ranks"):
    torch.distributed.init_process_group("gloo")
weights = [*model.parameters()]
groups = [[each] for each in weights] if on("per-parameter") else [weights]
optimizer = torch.optim.AdamW([{"params": each} for each in groups], 1e-4, fused=not on("per-parameter"))
if on("compiled"):
    torch._dynamo.config.cache_size_limit = torch._dynamo.config.accumulated_cache_size_limit = 10**4
    model = torch.compile(model, backend="aot_eager")
logging.basicConfig(filename=os.devnull, level=logging.INFO)
loader = torch.utils.data.DataLoader(Images(), BATCH, num_workers=int(on("workers")))
for step, (images, labels) in enumerate(loader):
    loss = nn.functional.cross_entropy(model(images, f"{step * on('recompiles')}"), labels)
    loss.backward(retain_graph=on("second-backward"))
    if on("second-backward"):
        torch.autograd.grad(loss, weights)
    for weight in weights if on("ranks") else ():
        for part in weight.grad.view(-1).chunk(4 if on("small-messages") else 1):
            torch.distributed.all_reduce(part)
    optimizer.step()
    optimizer.zero_grad()
    if on("logging"):
        logging.info(json.dumps(weights[0].tolist()))
    if on("checkpoints") and step % 10 == 0:
        torch.save([[each.tolist() for each in weights[:12]], optimizer.state_dict()], os.devnull)
