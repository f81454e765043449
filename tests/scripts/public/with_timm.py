"""An image classifier in the style of timm's train.py."""

import argparse

import torch
from timm import utils
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.models.resnet import BasicBlock, ResNet
from timm.optim import create_optimizer_v2
from timm.scheduler import create_scheduler_v2

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-b", "--batch-size", type=int, default=8)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--opt", default="sgd")
parser.add_argument("--lr", type=float, default=0.02)
parser.add_argument("--smoothing", type=float, default=0.1)
parser.add_argument("--model-ema-decay", type=float, default=0.9)
parser.add_argument("--amp", choices=["bf16"])
parser.add_argument("--channels-last", action="store_true")
parser.add_argument("--seed", type=int, default=42)
args = parser.parse_args()
utils.random_seed(args.seed)
classes = 5
memory_format = torch.channels_last if args.channels_last else torch.contiguous_format


def make_loader(batches, shuffle):
    labels = torch.randint(classes, (batches * args.batch_size,))
    images = torch.randn(len(labels), 3, 32, 32) + labels.view(-1, 1, 1, 1) / classes
    dataset = torch.utils.data.TensorDataset(images, labels)
    return torch.utils.data.DataLoader(dataset, args.batch_size, shuffle=shuffle)


def autocast():
    return torch.autocast("cpu", torch.bfloat16, enabled=args.amp == "bf16")


@torch.no_grad()
def validate(model):
    model.eval()
    losses, top1 = utils.AverageMeter(), utils.AverageMeter()
    for images, target in loader_eval:
        with autocast():
            output = model(images.contiguous(memory_format=memory_format))
            losses.update(torch.nn.functional.cross_entropy(output, target).item(), len(target))
        top1.update(utils.accuracy(output, target)[0].item(), len(target))
    return f"Loss: {losses.avg} Acc@1: {top1.avg:.1f}"


model = ResNet(BasicBlock, (1, 1, 1, 1), num_classes=classes, channels=(8, 8, 16, 16), drop_path_rate=0.1)
model.to(memory_format=memory_format)
model_ema = utils.ModelEmaV3(model, decay=args.model_ema_decay)
loader_train, loader_eval = make_loader(6, shuffle=True), make_loader(2, shuffle=False)
mixup = Mixup(mixup_alpha=0.2, cutmix_alpha=1.0, label_smoothing=args.smoothing, num_classes=classes)
criterion = SoftTargetCrossEntropy()
optimizer = create_optimizer_v2(model, args.opt, lr=args.lr, weight_decay=2e-5, momentum=0.9)
scheduler, epochs = create_scheduler_v2(
    optimizer,
    "cosine",
    num_epochs=args.epochs,
    warmup_epochs=1,
    warmup_lr=1e-3,
    step_on_epochs=False,
    updates_per_epoch=len(loader_train),
)

updates = 0
for epoch in range(epochs):
    model.train()
    for images, target in loader_train:
        images, target = mixup(images, target)
        with autocast():
            loss = criterion(model(images.contiguous(memory_format=memory_format)), target)
        loss.backward()
        utils.dispatch_clip_grad(model.parameters(), 5.0, mode="norm")
        optimizer.step()
        optimizer.zero_grad()
        updates += 1
        model_ema.update(model, step=updates)
        scheduler.step_update(updates)
        print(f"Train: {epoch} [{updates}] Loss: {loss.item()}")
    print("Test:", validate(model))
    print("Test (EMA):", validate(model_ema))
    scheduler.step(epoch + 1)
