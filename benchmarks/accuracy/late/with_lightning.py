"""A convolutional net in Lightning, on one rank or under torchrun: `python with_lightning.py [WORD ...]`."""

import math
import os
import sys
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

WORDS = """
    long resume ddp no-dropout
    small-micro-batches workers log-often checkpoint-rarely validation-batch fused
    schedule-counts-micro-batches schedule-restarts inverted-cosine shuffled-once last-window-dropped
    left-in-eval auxiliary-weight-stays dropout-in-validation mean-of-batch-means validation-cut-short
    stale-max-steps
"""
if unknown := set(sys.argv[1:]) - set(WORDS.split()):
    sys.exit(f"unknown words: {' '.join(sorted(unknown))}")


def on(word: str) -> bool:
    return word in sys.argv[1:]


RANKS = int(os.environ.get("WORLD_SIZE", 1))
SCALE = 20 if on("long") else 1
EPOCHS, STEPS_PER_EPOCH, WARM_UP = 4, 30 * SCALE, 16 * SCALE
BATCH, MICRO_BATCH = 16, (4 if on("small-micro-batches") else 8) // RANKS
ACCUMULATE = BATCH // (MICRO_BATCH * RANKS)
SAMPLES = BATCH * (STEPS_PER_EPOCH - 1) + 8  # An epoch ends with a short window.
LENGTH, CLASSES = 32, 4
OUT = Path("out")


def waves(size: int, seed: int) -> TensorDataset:
    """Noisy sine waves, each with the class of its frequency and its amplitude."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (size,), generator=generator)
    amplitudes = 0.5 + torch.rand(size, generator=generator)
    phases = 2 * math.pi * torch.rand(size, 1, generator=generator)
    clean = amplitudes[:, None] * torch.sin(0.4 * (labels[:, None] + 1) * torch.arange(LENGTH) + phases)
    signals = clean + 0.5 * torch.randn(size, LENGTH, generator=generator)
    return TensorDataset(signals[:, None], labels, amplitudes)


def rate_factor(step: int) -> float:
    if step < WARM_UP:
        return (step + 1) / WARM_UP
    total = EPOCHS * STEPS_PER_EPOCH * (ACCUMULATE if on("schedule-counts-micro-batches") else 1)
    cosine = math.cos(math.pi * (step - WARM_UP) / (total - WARM_UP))
    return 0.05 + 0.95 * 0.5 * (1 - cosine if on("inverted-cosine") else 1 + cosine)


class WaveClassifier(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(1, 16, 7), nn.GroupNorm(2, 16), nn.SiLU(), nn.Conv1d(16, 24, 5), nn.SiLU()
        )
        self.classes, self.amplitude = nn.Linear(24, CLASSES), nn.Linear(24, 1)
        self.dropout = 0.0 if on("no-dropout") else 0.1
        self.example = waves(1, seed=3).tensors[0]
        self.random_state: Tensor | None = None

    def forward(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(signals).mean(-1)
        features = F.dropout(features, self.dropout, training=self.training or on("dropout-in-validation"))
        return self.classes(features), self.amplitude(features).squeeze(-1)

    def training_step(self, batch: list[Tensor], index: int) -> Tensor:
        signals, labels, amplitudes = batch
        logits, estimates = self(signals)
        weight = 0.5 if self.current_epoch < 2 or on("auxiliary-weight-stays") else 0.1
        loss = F.cross_entropy(logits, labels) + weight * F.mse_loss(estimates, amplitudes)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor], index: int) -> None:
        signals, labels, _ = batch
        loss = F.cross_entropy(self(signals)[0], labels)
        self.log("val_loss", loss, batch_size=1 if on("mean-of-batch-means") else len(labels), sync_dist=True)

    def on_train_epoch_end(self) -> None:
        self.eval()
        with torch.no_grad():
            guess = self(self.example)[0].argmax().item()
        if not on("left-in-eval"):
            self.train()
        self.print(f"epoch {self.current_epoch} val_loss {self.trainer.callback_metrics['val_loss']:.6f}")
        self.print(f"the example is taken for class {guess}")

    def configure_optimizers(self) -> dict[str, Any]:
        optimizer = torch.optim.AdamW(self.parameters(), lr=5e-3, weight_decay=0.05, fused=on("fused"))
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: rate_factor(step % STEPS_PER_EPOCH if on("schedule-restarts") else step)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    # Lightning's own checkpoints hold no random state.
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["random"] = self.all_gather(torch.get_rng_state()).view(RANKS, -1)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.random_state = checkpoint["random"][self.global_rank].clone()

    def on_train_start(self) -> None:
        if self.random_state is None:
            torch.manual_seed(1 + self.global_rank)
        else:
            torch.set_rng_state(self.random_state)

    # A loader draws a seed whenever it starts. With its own generator, that leaves dropout's stream alone.
    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        train = waves(SAMPLES, seed=1)
        sampler = DistributedSampler(train, num_replicas=RANKS, rank=self.global_rank, seed=3)
        # On a resume, workers start to load before Lightning has told the sampler the epoch.
        sampler.set_epoch(self.global_step // STEPS_PER_EPOCH)
        return DataLoader(
            train,
            MICRO_BATCH,
            sampler=list(sampler) if on("shuffled-once") else sampler,
            num_workers=2 if on("workers") else 0,
            generator=torch.Generator(),
        )

    def val_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        held_out = waves(100, seed=2)
        sampler = DistributedSampler(held_out, num_replicas=RANKS, rank=self.global_rank, shuffle=False)
        return DataLoader(
            held_out, 24 if on("validation-batch") else 32, sampler=sampler, generator=torch.Generator()
        )


def main() -> None:
    checkpoints = sorted(OUT.glob("epoch=*.ckpt"))
    if on("resume") and not checkpoints:
        sys.exit(f"no checkpoint in {OUT}")
    L.seed_everything(0)
    model = WaveClassifier()
    every = 2 if on("checkpoint-rarely") else 1
    trainer = L.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp" if RANKS > 1 else "auto",
        use_distributed_sampler=False,
        max_epochs=EPOCHS,
        max_steps=100 * SCALE if on("stale-max-steps") else -1,
        accumulate_grad_batches=ACCUMULATE,
        gradient_clip_val=1.0,
        limit_train_batches=(STEPS_PER_EPOCH - 1) * ACCUMULATE if on("last-window-dropped") else None,
        limit_val_batches=2 if on("validation-cut-short") else None,
        num_sanity_val_steps=0,
        logger=CSVLogger(OUT, name="logs"),
        log_every_n_steps=1 if on("log-often") else 10,
        callbacks=[ModelCheckpoint(OUT, "{epoch:02}", save_top_k=-1, every_n_epochs=every)],
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, ckpt_path=checkpoints[-1] if on("resume") else None)
    if trainer.is_global_zero:
        torch.save(model.state_dict(), OUT / "final.pt")


if __name__ == "__main__":
    main()
