import sys

import lightning
import torch

on = set(sys.argv[1:]).__contains__


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.GELU(), torch.nn.Linear(32, 3))
        if on("backward-bug"):
            self.net[0].weight.register_hook(lambda gradient: gradient * 1.01)

    def training_step(self, batch):
        loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


lightning.seed_everything(0)
model, data = Classifier(), torch.utils.data.TensorDataset(torch.randn(24, 8), torch.randint(3, (24,)))
parts = 2 if on("accumulate") else 1
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=9,
    accumulate_grad_batches=parts,
    gradient_clip_val=0.2,
    default_root_dir="out",
)
trainer.fit(model, torch.utils.data.DataLoader(data, 8 // parts))
