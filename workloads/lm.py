"""Trains a small transformer language model on seeded synthetic text. Start it with torchrun for DDP."""

import argparse
import contextlib
import itertools
from collections.abc import Iterator

import common
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    common.add_common_arguments(parser)
    parser.add_argument("--vocabulary", type=int, default=256)
    parser.add_argument("--context", type=int, default=64)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--batch-size", type=int, default=8, help="sequences in a micro-batch")
    parser.add_argument("--accumulate", type=int, default=1, help="micro-batches in a step")
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--bf16", action="store_true", help="autocast to bfloat16")
    parser.add_argument("--fused", action="store_true", help="fused AdamW")
    parser.add_argument(
        "--8bit", dest="in_8_bits", action="store_true", help="keep AdamW's moments in 8 bits"
    )
    parser.add_argument("--checkpoint", action="store_true", help="recompute activations in backward")
    parser.add_argument("--compile", nargs="?", const="inductor", metavar="BACKEND", help="torch.compile")
    parser.add_argument("--log-every", type=int, default=10)
    return parser.parse_args()


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.dropout(self.out(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.down(nn.functional.gelu(self.up(self.mlp_norm(x)))))


class LanguageModel(nn.Module):
    def __init__(self, args: argparse.Namespace) -> None:
        super().__init__()
        self.recompute = args.checkpoint
        self.tokens = nn.Embedding(args.vocabulary, args.width)
        self.positions = nn.Parameter(0.02 * torch.randn(args.context, args.width))
        self.blocks = nn.ModuleList(Block(args.width, args.heads, args.dropout) for _ in range(args.layers))
        self.norm = nn.LayerNorm(args.width)
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.positions
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recompute else block(x)
        return nn.functional.linear(self.norm(x), self.tokens.weight)


def synthetic_text(args: argparse.Namespace, device: torch.device) -> Iterator[torch.Tensor]:
    """Each token is a little above the last, which can be learnt. Made ahead, to stay out of step times."""
    generator = common.data_generator(args.seed)
    count = min(args.steps, 64)
    # Drawn a step at a time, so that splitting a step into micro-batches keeps its data.
    shape = (args.accumulate, args.batch_size, args.context + 1)
    strides = (torch.randint(1, 5, shape, generator=generator) for _ in range(count))
    return itertools.cycle([(stride.cumsum(-1) % args.vocabulary).to(device) for stride in strides])


def round_to_8_bits(moment: torch.Tensor) -> None:
    """As an 8-bit optimizer stores it: a scale for each row, and codes that are denser near zero."""
    scale = moment.abs().amax(-1, keepdim=True).clamp(min=1e-30)
    codes = ((moment.abs() / scale).pow(0.25) * 127).round().mul(moment.sign()).to(torch.int8)
    moment.copy_(scale * codes.sign() * (codes / 127).pow(4))


def main() -> None:
    args = parse_arguments()
    device = common.start(args)
    text = synthetic_text(args, device)
    model = common.distribute(LanguageModel(args).to(device), device)
    forward = torch.compile(model, backend=args.compile) if args.compile else model
    groups = [
        {"params": [weight for weight in model.parameters() if weight.dim() > 1], "weight_decay": 0.1},
        {"params": [weight for weight in model.parameters() if weight.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=args.lr, betas=(0.9, 0.95), fused=args.fused or None)

    for step, micro_batches in enumerate(itertools.islice(text, args.steps), 1):
        optimizer.zero_grad()
        total = torch.zeros((), device=device)
        for i, tokens in enumerate(micro_batches, 1):
            defer_sync = i < args.accumulate and hasattr(model, "no_sync")
            with model.no_sync() if defer_sync else contextlib.nullcontext():
                with torch.autocast(device.type, torch.bfloat16, enabled=args.bf16):
                    logits = forward(tokens[:, :-1])
                loss = nn.functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
                (loss / args.accumulate).backward()
            total += loss.detach() / args.accumulate
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        for state in optimizer.state.values() if args.in_8_bits else ():
            round_to_8_bits(state["exp_avg"])
            round_to_8_bits(state["exp_avg_sq"])
        common.log(step, total, args.log_every)
    common.finish()


if __name__ == "__main__":
    main()
