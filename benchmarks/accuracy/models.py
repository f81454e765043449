"""The benchmark's models. Each `on(...)` is a planted bug or a harmless change, listed in cases.py."""

import math
from typing import Any

import torch
from switches import on
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

VOCABULARY, CLASSES = 96, 10


class WrongSlope(torch.autograd.Function):
    """The identity, with a backward that is off by a factor."""

    @staticmethod
    def forward(context: Any, x: Tensor, factor: float) -> Tensor:
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * context.factor, None


class OwnSilu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        [x] = context.saved_tensors
        gate = x.sigmoid()
        return gradient * gate * (1 if on("silu-backward-lacks-a-term") else 1 + x * (1 - gate))


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        eps = 1e-6 if on("norm-epsilon") else 1e-5
        if on("library-norm"):
            return F.rms_norm(x, self.weight.shape, self.weight, eps)
        scale = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
        return x * (scale.detach() if on("norm-statistics-detached") else scale) * self.weight


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        if not on("norm-statistics-in-bf16"):
            return super().forward(x)
        narrow = x.bfloat16()
        mean = narrow.mean(-1, keepdim=True)
        variance = (narrow - mean).square().mean(-1, keepdim=True)
        return (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias


def make_norm(width: int) -> nn.Module:
    return LayerNorm(width) if on("layer-norm") else RmsNorm(width)


def softmax(scores: Tensor) -> Tensor:
    if not on("softmax-summed-in-bf16"):
        return scores.softmax(-1)
    # A running total, as in a kernel. Tensor.sum would accumulate in fp32 whatever the dtype.
    terms = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    return terms / sum(terms.bfloat16().unbind(-1))[..., None]


def rotate(x: Tensor) -> Tensor:
    length, half = x.shape[-2], x.shape[-1] // 2
    dtype = torch.bfloat16 if on("rotary-positions-in-bf16") else torch.float32
    start = 0 if on("512-positions") else 300
    positions = torch.arange(start, start + length).to(dtype).float()
    angles = positions[:, None] * (50_000 if on("rotary-base") else 10_000) ** (-torch.arange(half) / half)
    angles = angles.to(x.device)
    first, second = x.float().chunk(2, -1)
    if on("complex-rotary"):
        turned = torch.complex(first, second) * torch.polar(torch.ones_like(angles), angles)
        return torch.cat([turned.real, turned.imag], -1).to(x.dtype)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1).to(x.dtype)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = make_norm(width), make_norm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(0.1 if on("dropout") else 0.0)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.attention_norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        q, k = rotate(q), rotate(k)
        if on("sharp-attention"):  # As in a trained model. A new one hardly looks at positions.
            q = q * 8
        if on("manual-attention") or on("mask-off-by-one"):
            hidden = x.new_ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1 + on("mask-off-by-one"))
            scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(hidden, -math.inf)
            attended = softmax(scores) @ v
        else:
            scale = x.shape[-1] ** -0.5 if on("attention-scaled-by-width") else None
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale)
        x = x + self.dropout(self.out(attended.transpose(1, 2).flatten(2)))
        gate, value = self.up(self.mlp_norm(x)).chunk(2, -1)
        gate = OwnSilu.apply(gate) if on("own-silu") else F.silu(gate)
        hidden = WrongSlope.apply(gate * value, 1.01) if on("backward-1%") else gate * value
        return x + self.dropout(self.down(hidden))


class Gpt(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, width)
        nn.init.normal_(self.tokens.weight, std=0.0202 if on("init-scale") else 0.02)
        self.blocks = nn.ModuleList(Block(width) for _ in range(3))
        self.norm = make_norm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens)
        x = x + 4 if on("large-mean") else x
        for block in self.blocks:
            keep = not on("checkpoint-forgets-rng")
            x = (
                checkpoint(block, x, use_reentrant=False, preserve_rng_state=keep)
                if on("checkpoint")
                else block(x)
            )
        head = self.tokens.weight.detach() if on("tied-head-detached") else self.tokens.weight
        return F.linear(self.norm(x), head)


class Gru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, 32, sparse=on("sparse-embedding"))
        self.gru, self.head = nn.GRU(32, 48, 2, batch_first=True), nn.Linear(48, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens)
        if not on("in-two-chunks"):
            return self.head(self.gru(x)[0])
        first, state = self.gru(x[:, :12])
        second, _ = self.gru(x[:, 12:], state.detach() if on("state-detached") else state)
        return self.head(torch.cat([first, second], 1))


class Vit(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches, self.positions = nn.Conv2d(3, 48, 8, 8), nn.Parameter(0.02 * torch.randn(16, 48))
        gelu = nn.GELU("tanh" if on("approximate-gelu") else "none")
        layers = [nn.TransformerEncoderLayer(48, 4, 96, 0.0, gelu, batch_first=True) for _ in range(2)]
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(48, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.layers(self.patches(images).flatten(2).mT + self.positions).mean(1))


def build(name: str) -> nn.Module:
    if not name.startswith("resnet"):
        return {"gpt": Gpt, "gru": Gru, "vit": Vit}[name]()
    import torchvision

    if name == "resnet50":
        model = torchvision.models.resnet50(num_classes=CLASSES)
    else:
        model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], CLASSES)
        model.layer3, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(128, CLASSES)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 1e-3 if on("batch-norm-epsilon") else module.eps
            module.momentum = 0.9 if on("batch-norm-momentum") else module.momentum
    if on("backward-1%"):
        model.layer1.register_forward_hook(lambda _, __, output: WrongSlope.apply(output, 1.01))
    return model
