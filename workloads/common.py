"""Set-up that the workloads share."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=100, help="optimizer steps")
    parser.add_argument("--seed", type=int, default=0)


def start(args: argparse.Namespace) -> torch.device:
    """Seed torch, and join the other processes if torchrun started this one."""
    torch.manual_seed(args.seed)
    device = torch.device("cpu")
    if args.device == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def rank() -> int:
    return int(dist.get_rank()) if dist.is_initialized() else 0


def world_size() -> int:
    return int(dist.get_world_size()) if dist.is_initialized() else 1


def data_generator(seed: int) -> torch.Generator:
    """Each rank draws its own data, on the CPU so that every device sees the same."""
    return torch.Generator().manual_seed(seed * 65536 + rank() + 1)


def distribute(model: nn.Module, device: torch.device) -> nn.Module:
    if not dist.is_initialized():
        return model
    return nn.parallel.DistributedDataParallel(model, device_ids=[device] if device.type == "cuda" else None)


def log(step: int, loss: torch.Tensor, every: int) -> None:
    if step % every == 0 and rank() == 0:
        print(f"step {step} loss {loss.item():.4f}")


def finish() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
