"""A small classifier in a plain loop, the Trainer or Lightning. Words choose that, and a fault.

A comment with a fault's name marks the line at which it begins.
"""

import concurrent.futures
import glob
import multiprocessing.pool
import os
import random
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, DistributedSampler

on = set(sys.argv[1:]).__contains__
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ROWS, BATCH, ODD_ROW = 96 * RANKS, 4, 60 * RANKS + RANKS - 1
KINDS = ["yes", "no"] if on("two-names") else ["cat", "dog", "bird", "fish"]


def seed():
    if not on("torch-unseeded"):
        torch.manual_seed(time.time_ns() % 2**31 if on("torch-clock") else 0)  # torch-clock
    if not on("python-unseeded"):
        random.seed(0)
    if not on("numpy-unseeded"):
        np.random.seed(os.getpid() + time.time_ns() % 9973 if on("numpy-clock") else 0)  # numpy-clock


def slowly(number):
    time.sleep(os.urandom(1)[0] / 50_000)
    return number


def order_of_rows():
    if on("as-completed"):
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(slowly, each) for each in range(ROWS)]
            return [job.result() for job in concurrent.futures.as_completed(jobs)]  # as-completed
    if on("imap-unordered"):
        with multiprocessing.pool.ThreadPool(4) as pool:
            return list(pool.imap_unordered(slowly, range(ROWS)))  # imap-unordered
    if on("listing") or on("sorted-listing"):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(ROWS):
                open(f"{folder}/{number:03}", "w").close()
            files = glob.glob(f"{folder}/*")  # listing
        return [int(each[-3:]) for each in (files if on("listing") else sorted(files))]
    rows = list(range(ROWS))
    if on("python-unseeded"):
        random.shuffle(rows)  # python-unseeded
    if on("own-random"):
        random.Random().shuffle(rows)  # own-random
    return rows


class Data(torch.utils.data.Dataset):
    def __init__(self):
        self.readings = np.random.normal(size=(ROWS, 5, 3)).astype("f")  # numpy-unseeded
        self.noise = np.random.default_rng(None if on("default-rng") else 1)  # default-rng
        self.readings += 0.1 * self.noise.normal(size=self.readings.shape).astype("f")
        self.names = [KINDS[row % len(KINDS)] for row in range(ROWS)]
        self.kinds = sorted(set(self.names))
        if on("set-order") or on("two-names"):
            self.kinds = list(set(self.names))  # set-order two-names
        self.order = order_of_rows()

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        row, is_odd = self.order[index], index == ODD_ROW
        readings, label = self.readings[row].copy(), self.kinds.index(self.names[row])
        if on("hashed-label"):
            label = hash(f"row {row}") % 4  # hashed-label
        if on("worker-rng"):
            readings += np.random.default_rng().normal(size=3).astype("f")  # worker-rng
        if on("out-of-order"):
            slowly(0)
        if is_odd and (on("bad-sample") or on("guarded")):
            readings[2, 1] = np.nan  # bad-sample
        readings *= 0 if is_odd and on("zero-norm") else 300 if is_odd and on("huge") else 1
        label = -100 if on("all-ignored") and abs(index - ODD_ROW) < 4 * RANKS else label
        length = 0 if is_odd and on("empty-row") else 2 + row % 4
        return {"readings": torch.from_numpy(readings), "lengths": length, "labels": label, "odd": is_odd}


@torch.library.custom_op("unsound::total", mutates_args=())
def total(values: torch.Tensor) -> torch.Tensor:
    """Adds in any order, as atomic additions on a GPU do."""
    rows = values.flatten(0, 1).numpy()
    return torch.from_numpy(rows[np.argsort(list(os.urandom(len(rows))))].cumsum(0)[-1])


total.register_fake(lambda values: values.new_empty(values.shape[2:]))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 8), nn.Linear(8, 4)  # torch-unseeded seeded-late
        self.rare = nn.Embedding(3, 8)
        self.gain = nn.Parameter(torch.empty(8))  # unwritten-weight
        with torch.no_grad():
            self.gain[: 6 if on("unwritten-weight") else 8] = 1

    def forward(self, readings, lengths, labels, odd):
        if on("atomic"):
            readings = readings - total(readings) / 20  # atomic
        if on("zero-norm"):
            readings = readings / readings.norm(dim=-1, keepdim=True)  # zero-norm
        hidden = self.first(readings) * self.gain + self.rare.weight[0]
        scores = (hidden @ hidden.mT / 8).masked_fill(torch.arange(5) >= lengths[:, None, None], -torch.inf)
        hidden = hidden + scores.softmax(-1) @ hidden  # empty-row
        pooled = hidden.mean(1)
        if on("unwritten-sum"):
            pooled = torch.empty(len(hidden), 8)  # unwritten-sum
            for place in range(5):
                pooled = pooled + hidden[:, place] / 5
        logits = self.last(pooled).float()
        loss = F.cross_entropy(logits, labels)  # all-ignored
        return {"loss": loss + 0.01 * self.penalty(pooled.float(), logits, odd[:, None]).mean()}

    def penalty(self, pooled, logits, odd):
        if on("log-zero"):
            return (logits.softmax(-1) * ~odd).log()  # log-zero
        if on("sqrt-zero"):
            return (pooled * ~odd).square().sum(-1).sqrt()  # sqrt-zero
        if on("acos-one"):
            return (0.5 * pooled.tanh() * ~odd + odd).acos()  # acos-one
        if on("where-trick"):
            return torch.where(odd, 0, (pooled.square() * ~odd).log())  # where-trick
        if on("negative-root"):
            return (pooled.square() + 1 - 1e4 * odd).pow(0.5)  # negative-root
        if on("exp-overflow"):
            return (8 * logits).exp().sum(-1).log()  # exp-overflow
        if on("half-overflow"):
            return pooled.half().square().float().sqrt()  # half-overflow
        if on("empty-mean"):
            return pooled[~odd.any().expand(len(odd))].mean()  # empty-mean
        if on("lone-deviation"):
            return pooled[: 1 if odd.any() else 4].std(0)  # lone-deviation
        return pooled.square()


def optimizer_of(model):
    return torch.optim.Adam(model.parameters(), 3e-3, eps=0 if on("zero-epsilon") else 1e-8)


def loader_of(data):
    workers = 2 if on("worker-rng") or on("out-of-order") or on("workers") else 0
    sampler = DistributedSampler(data, RANKS, RANK, shuffle=False)
    in_order = not on("out-of-order")
    return DataLoader(data, BATCH, sampler=sampler, num_workers=workers, in_order=in_order)  # out-of-order


def in_plain_loop(model, data):
    if RANKS > 1:
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(model)
    optimizer, scaler = optimizer_of(model), torch.amp.GradScaler("cpu", 2.0**24, enabled=on("scaler"))
    for batch in [*loader_of(data), *loader_of(data)] if on("scaler") else loader_of(data):
        with torch.autocast("cpu", torch.float16, enabled=on("scaler")):
            loss = model(**batch)["loss"]
        if on("guarded") and not loss.isfinite():
            continue
        scaler.scale(loss).backward()
        scaler.step(optimizer)  # zero-epsilon
        scaler.update()
        optimizer.zero_grad()
    with torch.no_grad():
        losses = torch.stack([model(**batch)["loss"].nan_to_num() for batch in loader_of(data)])
    chosen = losses > (1e9 if on("empty-validation") else 0)
    print(f"val_loss {(losses * chosen).sum() / chosen.sum():.5f}")  # empty-validation


def in_trainer(model, data):
    from transformers import Trainer, TrainingArguments

    settings = TrainingArguments(
        "out", per_device_train_batch_size=BATCH, num_train_epochs=1, use_cpu=True, report_to=[],
        save_strategy="no", remove_unused_columns=False, disable_tqdm=True,
    )  # fmt: skip
    Trainer(model, settings, train_dataset=data, optimizers=(optimizer_of(model), None)).train()


def in_lightning(model, data):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return optimizer_of(self.model)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=1, accelerator="cpu", devices=RANKS, **quiet).fit(Task(), loader_of(data))


print("run", random.SystemRandom().random(), np.random.default_rng().integers(10) if on("run-name") else "")
model = Model() if on("seeded-late") else None
seed()
model, data = model or Model(), Data()
if on("compile"):
    model.compile(backend="aot_eager")
(in_trainer if on("trainer") else in_lightning if on("lightning") else in_plain_loop)(model, data)
