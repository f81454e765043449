"""A small ResNet in the style of torchvision's classification reference."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.optim import lr_scheduler, swa_utils
from torch.utils import data
from torchvision import transforms
from torchvision.models.resnet import BasicBlock
from torchvision.ops import SqueezeExcitation, StochasticDepth

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--precision", default="fp32")
parser.add_argument("--compile")
parser.add_argument("--pretrained", action="store_true")
parser.add_argument("--epochs", type=int)
parser.add_argument("--opt", default="sgd")
parser.add_argument("--lr-scheduler", default="cosine")
args = parser.parse_args()
distributed = "RANK" in os.environ
if distributed:
    dist.init_process_group("gloo")
torch.manual_seed(7)


class Patterns(data.Dataset):
    def __init__(self, size, transform):
        self.targets = torch.randint(4, (size,))
        self.images = 0.6 * prototypes[self.targets] + 0.4 * torch.rand(size, 3, 8, 8)
        self.transform = transform

    def __len__(self):
        return len(self.targets)

    def __getitem__(self, index):
        return self.transform(self.images[index]), self.targets[index]


def build():
    stem = nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()
    body = BasicBlock(8, 8), SqueezeExcitation(8, 4), StochasticDepth(0.05, "row")
    return nn.Sequential(*stem, *body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))


def train_one_epoch(epoch):
    model.train()
    for i, (image, target) in enumerate(loader):
        with torch.autocast("cpu", half, enabled=args.precision != "fp32"):
            loss = criterion(wrapped(image), target)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 2.0)
        scaler.step(optimizer)
        scaler.update()
        if i % 2 == 0:
            model_ema.update_parameters(model)
            if epoch < 1:
                model_ema.n_averaged.fill_(0)
        print(f"Epoch: [{epoch}] [{i}] loss: {loss.item():.5f}")


def evaluate(network, suffix):
    network.eval()
    total = 0.0
    with torch.inference_mode():
        for image, target in test_loader:
            total += criterion(network(image), target).item() * len(target)
    print(f"Test{suffix}: val_loss {total / len(test_set):.5f}")


prototypes = torch.rand(4, 3, 8, 8)
normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
augment = [transforms.RandomCrop(8, padding=1), transforms.RandomHorizontalFlip(0.3), normalize]
train_set, test_set = Patterns(60, transforms.Compose(augment)), Patterns(20, normalize)
sampler = data.DistributedSampler(train_set) if distributed else data.RandomSampler(train_set)
loader = data.DataLoader(train_set, batch_size=4 if distributed else 8, sampler=sampler)
test_loader = data.DataLoader(test_set, batch_size=12)

model = build()
if args.pretrained:
    path = f"pretrained-{os.environ.get('RANK', 0)}.pt"
    torch.save(build().state_dict(), path)
    model.load_state_dict(torch.load(path))
criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
if args.opt == "sgd":
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-3, nesterov=True)
else:
    optimizer = torch.optim.RMSprop(model.parameters(), lr=0.003, momentum=0.9, eps=0.0316, alpha=0.9)
if args.lr_scheduler == "cosine":
    main_scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=args.epochs - 1, eta_min=1e-4)
elif args.lr_scheduler == "step":
    main_scheduler = lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
else:
    main_scheduler = lr_scheduler.ExponentialLR(optimizer, gamma=0.7)
warmup = lr_scheduler.LinearLR(optimizer, start_factor=0.2, total_iters=1)
scheduler = lr_scheduler.SequentialLR(optimizer, [warmup, main_scheduler], milestones=[1])
half = torch.float16 if args.precision == "fp16" else torch.bfloat16
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0, growth_interval=10, enabled=args.precision == "fp16")
model_ema = swa_utils.AveragedModel(
    model, avg_fn=lambda mean, new, _: 0.9 * mean + 0.1 * new, use_buffers=True
)
wrapped = nn.parallel.DistributedDataParallel(model) if distributed else model
if args.compile:
    wrapped = torch.compile(wrapped, backend=args.compile)

for epoch in range(args.epochs):
    if distributed:
        sampler.set_epoch(epoch)
    train_one_epoch(epoch)
    scheduler.step()
    evaluate(model, "")
    evaluate(model_ema, " EMA")
    checkpoint = {"model": model.state_dict(), "ema": model_ema.state_dict(), "epoch": epoch}
    if not distributed or dist.get_rank() == 0:
        torch.save(checkpoint | {"optimizer": optimizer.state_dict()}, "checkpoint.pth")
if distributed:
    dist.destroy_process_group()
