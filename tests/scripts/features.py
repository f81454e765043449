"""One small training run, in as many styles as the arguments ask for. Without a bug they all agree."""

import os
import random
import sys

import torch
import torch.distributed as dist
from torch import nn

on = set(sys.argv[1:]).__contains__
if not on("unseeded"):
    torch.manual_seed(0)
if "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(20, 16, sparse=on("sparse"), padding_idx=0 if on("odd") else None)
        self.frozen = nn.Linear(16, 16).requires_grad_(False)
        self.up, self.down = nn.Linear(16, 33), nn.Linear(33, 16)
        options = {
            "momentum": 0.2 if on("momentum-bug") else 0.1,
            "track_running_stats": not on("no-statistics"),
        }
        self.norm = nn.BatchNorm1d(33, **options) if on("norm") else nn.Identity()
        self.dropout = nn.Dropout(0.25 if on("dropout-bug") else 0.2 if on("dropout") else 0)
        self.head = nn.LazyLinear(20) if on("odd") else nn.Linear(16, 20)
        if on("tied"):
            self.head.weight = self.tokens.weight

    def forward(self, x):
        tokens = self.tokens(x) * (x != 0)[:, None] if on("padding-masked") else self.tokens(x)
        hidden = self.dropout(self.norm(self.up(self.frozen(tokens))).tanh())
        if on("chaotic"):  # Each step makes a difference in the weights thousands of times larger.
            hidden = (hidden * 300).sin()
        if on("gelu"):
            hidden = nn.functional.gelu(hidden)
        if on("rounds-to-bf16"):
            hidden = hidden.bfloat16().float()
        # As a kernel that packs its numbers does. That cannot run in float64.
        if on("reads-bits") and not torch.jit.is_tracing():
            hidden.detach().float().view(torch.int32)
        assert not on("asserts-dtype") or hidden.dtype == torch.float32
        if on("backward-bug"):
            hidden = hidden.detach() + (hidden - hidden.detach()) * 1.5
        return self.head(self.down(hidden))


class ClippingSgd(torch.optim.SGD):
    def step(self, closure=None):
        for weight in self.param_groups[0]["params"]:
            weight.grad.clamp_(-0.04, 0.04)
        return super().step()


net = Net().to(torch.float16 if on("master") else torch.float32)
if on("odd"):  # A trial forward before the weights are set, a graph for a logger, and an EMA.
    net(torch.arange(4))
    nn.init.normal_(net.up.weight, std=0.2)
    torch.jit.trace(net, torch.arange(4))
    decay = 0.98 if on("ema-bug") else 0.99
    ema = torch.optim.swa_utils.AveragedModel(net, avg_fn=lambda old, new, _: decay * old + (1 - decay) * new)
    ema.to(torch.bfloat16 if on("ema-in-bf16") else torch.float32)
model = nn.ModuleDict({"inner": net}) if on("renamed") else net
if on("fsdp"):
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (ranks,))
    for part in (net.up, net):
        fully_shard(part, mesh=mesh)
elif ranks > 1:
    net = nn.parallel.DistributedDataParallel(net)
forward = torch.compile(net, backend="aot_eager", fullgraph=True) if on("compile") else net
trained = [weight for weight in model.parameters() if weight.requires_grad]
weights = [nn.Parameter(weight.detach().float()) for weight in trained] if on("master") else trained
rate = 0.1 * (1.001 if on("rate-bug") or (on("rank-bug") and rank) else 1)
kind = ClippingSgd if on("clips-inside") else torch.optim.SGD
groups = [weights[:2], weights[2:]] if on("two-optimizers") else [weights]
optimizers = [kind(group, rate, momentum=0.5, fused=on("fused") or None) for group in groups]
if on("adam"):
    betas = (0.8 if on("beta-bug") else 0.9, 0.999)
    betas = (0.9, 0.9999) if on("long-memory") else betas
    kernel = {"fused": on("fused") or None, "capturable": on("capturable")}
    if on("capturable"):  # torch allows it only on accelerators, though it computes the same on a CPU.
        sys.modules["torch.optim.adam"]._get_capturable_supported_devices = lambda **_: ["cpu"]
    optimizers = [torch.optim.Adam(weights, rate / 10, betas, **kernel)]
if on("other-masks"):
    torch.rand(1)
if on("lbfgs"):
    optimizers = [torch.optim.LBFGS(weights, rate, max_iter=3)]
schedulers = [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9) for optimizer in optimizers]
scaler = torch.amp.GradScaler("cpu", 2.0**20 if on("fp16") else 1000, enabled=on("scaler"))
generator = torch.Generator().manual_seed(random.getrandbits(32) if on("unseeded-data") else 0)
staged = torch.from_numpy(array := torch.zeros(2).numpy().astype("float32")) if on("staged") else None
period = 4 if on("period-bug") else 5
if on("rare"):  # The second optimizer updates in every fifth step, as a WGAN's generator does.
    optimizers[1].param_groups[0]["momentum"] = 0.6 if on("rare-bug") else 0.5
parts = 2 if on("accumulate") else 1


def loss_of(x):
    with torch.autocast("cpu", torch.float16 if on("fp16") else torch.bfloat16, on("fp16") or on("bf16")):
        logits = forward(x)
    loss = (
        nn.functional.cross_entropy(logits.float(), (x * 3 + 1) % 20, label_smoothing=0.01 * on("smoothed"))
        / parts
    )
    if on("cancelling"):
        advantages = x.float().sin() - x.float().sin().mean()
        terms = (logits[:, 0] - logits[:, 0].detach()).exp() * advantages
        loss = terms.flip(0).cumsum(0)[-1] / len(x) if on("reordered") else terms.mean()
    if on("staged"):  # The tensor sees what is written to the array.
        array[:] = 1.01 if on("staged-bug") else 1
        loss = loss * staged[0]
    loss = loss * 1e8 if on("huge") else loss
    return loss * (1 + random.random() / 1000) if on("noisy") else loss


if on("compile-step"):
    loss_of = torch.compile(loss_of, backend="aot_eager")


def closure():
    if not on("no-zero-grad"):
        model.zero_grad()
    for x in batch.chunk(parts):
        loss = loss_of(x)
        scaler.scale(loss * float("nan") if on("nan") and step == 2 else loss).backward()
    for master, weight in zip(weights, trained, strict=True) if on("master") else ():
        master.grad = weight.grad.float()
    return loss


for step in range(5 if on("short") else 100):
    if on("masks-part") and step == 2:
        torch.rand(1)
    batch = torch.randint(20, (32,), generator=generator).chunk(ranks)[rank]
    if on("closure") or on("lbfgs"):
        optimizers[0].step(closure)
    else:
        closure()
        for weight in weights if on("halved") else ():
            weight.grad /= 2
        if on("clips"):
            nn.utils.clip_grad_norm_(weights, 0.02 if on("clip-bug") else 0.01)
        for optimizer in optimizers[:1] if on("rare") and step % period != period - 1 else optimizers:
            scaler.step(optimizer)
        scaler.update()
    with torch.no_grad():
        for master, weight in zip(weights, trained, strict=True) if on("master") else ():
            weight.copy_(master)
        if on("clamps-after"):
            weights[0].clamp_(-1, 1)
    if on("odd") and not on("ema-forgotten"):
        ema.update_parameters(net)
    if on("late-rate-bug") and step == 4:
        optimizers[0].param_groups[0]["lr"] *= 1.01
    for scheduler in schedulers:
        scheduler.step()
