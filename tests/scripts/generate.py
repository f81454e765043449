"""Generates from three prompts with two layers of attention. Words choose its changes."""

import sys

import torch
from torch import nn
from torch.nn import functional as F

on = set(sys.argv[1:]).__contains__
PROMPTS, WORDS, WIDTH = [[3, 7, 11, 2, 9], [5, 1], [8, 8, 4]], 40, 16


class Layer(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.qkv, self.number = nn.Linear(WIDTH, 3 * WIDTH), number

    def forward(self, hidden, allowed, past):
        query, key, value = self.qkv(hidden).chunk(3, -1)
        if past:
            key, value = torch.cat([past[0], key], 1), torch.cat([past[1], value], 1)
        scale = 0.3 if on("scale") and past and self.number == 1 else 0.25
        mixed = F.scaled_dot_product_attention(query, key, value, allowed, scale=scale)  # attention
        return hidden + mixed, (key, value)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(20, WIDTH)
        setattr(self, "blocks" if on("port") else "layers", nn.ModuleList(map(Layer, range(2))))
        self.norm, self.head = nn.LayerNorm(WIDTH, 1e-6 if on("eps") else 1e-5), nn.Linear(WIDTH, WORDS)

    def forward(self, input_ids, attention_mask, cache=None):
        new, every = input_ids.size(1), attention_mask.size(1)
        counted = torch.ones_like(attention_mask) if on("counts-padding") else attention_mask
        hidden = self.words(input_ids) + self.places((counted.cumsum(1) - 1).clamp(min=0)[:, -new:])
        offset = torch.arange(every - new, every)[:, None] - torch.arange(every)
        allowed, caches = (offset > 0) & attention_mask.bool()[:, None] | (offset == 0), []
        for i, layer in enumerate(self.blocks if on("port") else self.layers):
            hidden, own = layer(hidden, allowed, cache and cache[i])
            caches.append(own)
        return self.head(self.norm(hidden)), caches


def choose(logits):
    if not on("sampled"):
        return logits.argmax(-1, keepdim=True)
    chances = (logits.float() / (0.75 if on("colder") else 0.8)).softmax(-1)
    if not on("sorted"):
        return torch.multinomial(chances, 1)
    chances, order = chances.sort(descending=True)
    return order.gather(1, torch.multinomial(chances, 1))


@torch.no_grad()
def generate(prompts):
    width = max(map(len, prompts))
    tokens = torch.tensor([[0] * (width - len(each)) + each for each in prompts])
    mask, cache, done = (tokens > 0).long(), None, torch.zeros(len(prompts), 1, dtype=torch.bool)
    for _ in range(0 if on("scores") else 5 if on("shorter") else 6):
        logits, caches = model(tokens[:, -1:] if cache else tokens, mask, cache)
        cache = caches if on("cache") else None
        chosen = choose(logits[:, -1]).masked_fill(done, 0)
        tokens, mask = torch.cat([tokens, chosen], 1), torch.cat([mask, (~done).long()], 1)
        if on("ends"):  # After as many tokens as its prompt has beyond the first.
            done = mask.sum(1, keepdim=True) >= 2 * torch.tensor([[len(each)] for each in prompts]) - 1
        if done.any() if on("ends-with-any") else done.all():
            break
    return model(tokens, mask)[0].shape if on("scores") else tokens.tolist()


torch.manual_seed(0)
model = Model().eval().to(torch.bfloat16 if on("bf16") else torch.float32)
for prompts in [PROMPTS[::-1]] if on("batch") else [[each] for each in PROMPTS]:
    print(generate(prompts))
