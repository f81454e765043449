"""A model with a product, a convolution and attention in it. Words add work to its steps."""

import functools
import sys
import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

on = set(sys.argv[1:]).__contains__


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9)
        self.down, self.up = nn.Conv1d(8, 8, 3, 2, 1, groups=2), nn.ConvTranspose1d(8, 8, 2, 2)

    def forward(self, tokens):
        hidden = self.up(self.down(self.embed(tokens).mT)).mT.contiguous()
        if on("break"):
            torch._dynamo.graph_break()  # The break.
        if on("attends"):
            hidden = F.scaled_dot_product_attention(*[hidden[:, None]] * 3)[:, 0]
        if on("copy"):
            LARGE[0].copy_(LARGE[1])  # The copy.
        if on("checkpointed"):
            checkpointed = functools.partial(checkpoint, use_reentrant=on("reentrant"))
            return checkpointed(self.slow_head, hidden) if on("recomputes") else self.slow_head(hidden)
        return self.head(hidden)

    def slow_head(self, hidden):
        time.sleep(0.01)
        return self.head(hidden).tanh()


class Rows(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            time.sleep(0.01 * on("slow-loader"))
            yield torch.randint(9, (6,))


def get_batch():
    time.sleep(0.02 * on("slow-batch"))
    return next(batches)


def backward():
    tokens = get_batch()
    (loss := F.cross_entropy(model(tokens).mT, tokens)).backward()
    return loss


torch.manual_seed(0)
LARGE, model = torch.ones(2, 30_000_000 * on("copy")), Model()
batches = iter(torch.utils.data.DataLoader(Rows(), 4))
optimizer = torch.optim.Adam(model.parameters())
if on("says-flops"):
    with FlopCounterMode(display=False) as counter:
        backward()
    print(counter.get_total_flops())
if on("ranks"):
    torch.distributed.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(model)
if on("compiled"):
    model = torch.compile(model, backend="eager")
for step in range(10**6):
    loss = backward()
    backward()
    if on("sorts"):
        torch.rand(300_000).sort()  # The sort.
    optimizer.step()
    optimizer.zero_grad()
    if on("reads"):
        loss.item()  # The read.
    if on("many-reads"):
        sum(each.item() for each in torch.ones(1000))  # Many reads.
    if on("tenth") and step % 10 == 0:
        time.sleep(0.4)  # The pause.
