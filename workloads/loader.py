"""Reads batches from an image folder: JPEG decoding, a random crop, a flip and colour jitter."""

import argparse
import os
import tempfile
from pathlib import Path

import torch
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# samestep throws away what a run writes, except in its own cache.
MADE_IMAGES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "samestep/images")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help=f"a folder with a subfolder a class; default: made in {MADE_IMAGES}")
    parser.add_argument("--steps", type=int, default=100, help="batches")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--tensors", action="store_true", help="decode and augment as tensors, without PIL")
    return parser.parse_args()


def made_images() -> Path:
    """128 seeded JPEGs of a photograph's size, with smooth shapes and some grain."""
    if not MADE_IMAGES.is_dir():
        MADE_IMAGES.parent.mkdir(parents=True, exist_ok=True)
        generator = torch.Generator().manual_seed(0)
        partial = Path(tempfile.mkdtemp(dir=MADE_IMAGES.parent))
        for i in range(128):
            shapes = torch.rand(1, 3, 9, 12, generator=generator)
            image = torch.nn.functional.interpolate(shapes, (375, 500), mode="bilinear")[0] * 235
            image += 20 * torch.rand(375, 500, generator=generator)
            (partial / str(i % 4)).mkdir(exist_ok=True)
            (partial / f"{i % 4}/{i}.jpg").write_bytes(io.encode_jpeg(image.byte(), 90).numpy().tobytes())
        os.replace(partial, MADE_IMAGES)
    return MADE_IMAGES


def read_tensor(path: str) -> torch.Tensor:
    return io.decode_image(io.read_file(path), io.ImageReadMode.RGB)


def image_folder(folder: str | Path, size: int, tensors: bool) -> datasets.ImageFolder:
    library = v2 if tensors else transforms
    stages = [
        library.RandomResizedCrop(size, antialias=True),
        library.RandomHorizontalFlip(),
        library.ColorJitter(0.4, 0.4, 0.4),
        v2.ToDtype(torch.float32, scale=True) if tensors else transforms.ToTensor(),
        library.Normalize(MEAN, DEVIATION),
    ]
    read = read_tensor if tensors else datasets.folder.default_loader
    return datasets.ImageFolder(str(folder), library.Compose(stages), loader=read)


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    images = image_folder(args.data or made_images(), args.image_size, args.tensors)
    # One long epoch, as over a real data set: a small folder would have the workers start again and again.
    sampler = torch.utils.data.RandomSampler(images, num_samples=args.steps * args.batch_size)
    loader = torch.utils.data.DataLoader(images, args.batch_size, sampler=sampler, num_workers=args.workers)
    for step, (batch, _) in enumerate(loader, 1):
        if step % 10 == 0:
            print(f"batch {step} of shape {list(batch.shape)}")


if __name__ == "__main__":
    main()
