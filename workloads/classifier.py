"""Trains an image classifier. Start it with torchrun for DDP."""

import argparse
import itertools
from collections.abc import Iterator

import common
import torch
from precision import MixedPrecision, add_precision_arguments
from torch import nn

Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_common_arguments(parser)
    add_precision_arguments(parser)
    parser.add_argument("--model", default="convnet", help="convnet, or a torchvision model such as resnet50")
    parser.add_argument("--data", help="a folder with a subfolder of images a class; default: synthetic")
    parser.add_argument("--workers", type=int, default=0, help="loader processes for --data")
    parser.add_argument("--classes", type=int, default=10, help="for synthetic data")
    parser.add_argument("--image-size", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=16, help="for each process")
    parser.add_argument("--lr", type=float, default=0.01, help="Adam takes a tenth of it")
    parser.add_argument("--fused-adam", nargs="?", choices=["True", "False"], const="True", default="False")
    parser.add_argument(
        "--extension",
        action="store_true",
        help="foreach SGD or fused Adam, and foreach unscaling, in place of per-tensor loops",
    )
    parser.add_argument("--log-every", type=int, default=10)
    args = parser.parse_args()
    if args.opt_level == "O1" and args.keep_batchnorm_fp32 != "None":
        parser.error("--keep-batchnorm-fp32 does not apply at O1, where autocast decides")
    return args


def build_model(name: str, classes: int) -> nn.Module:
    if name != "convnet":
        import torchvision  # Not at the top: it takes seconds, and the conv net runs without it.

        return torchvision.models.get_model(name, num_classes=classes)
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([3, 8, 16, 32]):
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes))


def synthetic_batches(args: argparse.Namespace, device: torch.device) -> Batches:
    """Noise around a colour for each class, made ahead so that a step's time is the model's."""
    colours = torch.randn(args.classes, 3, 1, 1, generator=torch.Generator().manual_seed(args.seed))
    generator = common.data_generator(args.seed)
    batches = []
    for _ in range(8):
        labels = torch.randint(args.classes, (args.batch_size,), generator=generator)
        noise = torch.randn(args.batch_size, 3, args.image_size, args.image_size, generator=generator)
        batches.append(((colours[labels] + noise).to(device), labels.to(device)))
    return itertools.cycle(batches)


def folder_batches(args: argparse.Namespace, device: torch.device) -> tuple[Batches, int]:
    from torchvision import datasets, transforms

    augment = [
        transforms.RandomResizedCrop(args.image_size),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    images = datasets.ImageFolder(args.data, transforms.Compose(augment))
    sampler = torch.utils.data.DistributedSampler(images, common.world_size(), common.rank(), seed=args.seed)
    loader = torch.utils.data.DataLoader(
        images,
        args.batch_size,
        sampler=sampler,
        num_workers=args.workers,
        drop_last=True,
        pin_memory=device.type == "cuda",
        generator=common.data_generator(args.seed),
    )
    if not len(loader):
        raise SystemExit(f"{args.data} has {len(images)} images, too few for one batch on each process")

    def epochs() -> Batches:
        for epoch in itertools.count():
            sampler.set_epoch(epoch)
            yield from loader

    return epochs(), len(images.classes)


def build_optimizer(weights: list[nn.Parameter], args: argparse.Namespace) -> torch.optim.Optimizer:
    if args.fused_adam == "True":
        return torch.optim.Adam(weights, lr=args.lr / 10, fused=args.extension, foreach=False)
    return torch.optim.SGD(weights, lr=args.lr, momentum=0.9, weight_decay=1e-4, foreach=args.extension)


def main() -> None:
    args = parse_arguments()
    device = common.start(args)
    batches, classes = (
        folder_batches(args, device) if args.data else (synthetic_batches(args, device), args.classes)
    )
    model = build_model(args.model, classes).to(device)
    precision = MixedPrecision(model, args, foreach=args.extension)
    model = common.distribute(model, device)
    optimizer = build_optimizer(precision.weights, args)

    for step, (images, labels) in enumerate(itertools.islice(batches, args.steps), 1):
        images = images.to(device, precision.input_dtype, non_blocking=True)
        labels = labels.to(device, non_blocking=True)
        with precision.autocast(device):
            outputs = model(images)
        # GoogLeNet and Inception return their auxiliary heads too.
        heads = outputs if isinstance(outputs, tuple) else (outputs,)
        loss = torch.stack([nn.functional.cross_entropy(head.float(), labels) for head in heads]).mean()
        precision.backward(loss)
        precision.step(optimizer)
        common.log(step, loss, args.log_every)
    common.finish()


if __name__ == "__main__":
    main()
