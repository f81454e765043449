"""Train an autoencoder with Lightning. Words: histograms, spread, surrogate, sparsify."""

import sys
from typing import Any

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

WORDS = set(sys.argv[1:])


class Quantise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(z)
        return (z * 16).round() / 16

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        if "surrogate" not in WORDS:
            return grad
        (z,) = ctx.saved_tensors
        covariance = z.T @ z / len(z) + torch.eye(z.shape[1])
        return grad @ torch.linalg.pinv(covariance)


class Histograms(L.Callback):
    def on_train_batch_end(self, trainer: L.Trainer, module: L.LightningModule, *args: Any) -> None:
        self.latest = {key: torch.histc(p.detach(), bins=64) for key, p in module.encoder.named_parameters()}


class AutoEncoder(L.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, 768), nn.ReLU(), nn.Linear(768, 256), nn.Tanh())
        self.decoder = nn.Sequential(nn.Linear(256, 768), nn.ReLU(), nn.Linear(768, 784))

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> torch.Tensor:
        (x,) = batch
        out = self.decoder(Quantise.apply(self.encoder(x)))
        loss = F.mse_loss(out, x)
        if "spread" in WORDS:  # match each row's distribution of values too
            loss = loss + 0.1 * F.mse_loss(out.sort(dim=1).values, x.sort(dim=1).values)
        self.log("train_loss", loss)
        return loss

    def on_after_backward(self) -> None:
        if "sparsify" in WORDS:
            grad = self.encoder[0].weight.grad
            size = grad.abs()
            grad.mul_(size >= size.flatten().kthvalue(grad.numel() // 2).values)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-4)


if __name__ == "__main__":
    L.seed_everything(0)
    loader = DataLoader(TensorDataset(torch.rand(16_384, 784)), batch_size=128, shuffle=True)
    trainer = L.Trainer(
        accelerator="cpu",
        max_steps=20_000,
        logger=False,
        enable_checkpointing=False,
        callbacks=[Histograms()] if "histograms" in WORDS else [],
    )
    trainer.fit(AutoEncoder(), loader)
