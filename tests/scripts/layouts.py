"""One language model, laid out over processes as the arguments ask. Every layout trains it alike.

Under torchrun, on two ranks: ddp, fsdp1, fsdp1-orig, fsdp2, zero, zero-flat, reduce-in-step, tensor,
tensor-by-hand, sequence, pipeline, pipeline-engine. On one process: flat-master, split-qkv, and
batched-experts where both sides have moe. Any of them takes bf16.
The bugs are wrong-divisor and, with reduce-in-step, lost-reduction. With atomics it does not repeat itself.
"""

import functools
import os
import random
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

VOCABULARY, WIDTH, HEAD, LENGTH, BATCH, EXPERTS, STEPS = 32, 16, 4, 8, 8, 4, 16
MICRO_BATCHES, MAX_NORM = 2, 1.0


def on(*switches):
    return any(switch in sys.argv[1:] for switch in switches)


if "RANK" in os.environ:
    dist.init_process_group("gloo")
rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
data_parallel = on("ddp", "fsdp1", "fsdp1-orig", "fsdp2", "zero", "zero-flat", "reduce-in-step")
pipelined = on("pipeline", "pipeline-engine")
autocast = on("bf16") and not on("fsdp1", "fsdp1-orig", "fsdp2", "flat-master")


def linear_of(weight, bias):
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight, linear.bias = nn.Parameter(weight.detach().clone()), nn.Parameter(bias.detach().clone())
    return linear


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def split(self):
        self.q, self.k, self.v = map(linear_of, self.qkv.weight.chunk(3), self.qkv.bias.chunk(3))
        self.qkv = None

    def forward(self, x):
        parts = (self.q(x), self.k(x), self.v(x)) if self.qkv is None else self.qkv(x).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (-1, HEAD)).transpose(1, 2) for part in parts)
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


class LoopedExperts(nn.ModuleList):
    def forward(self, x, chosen, gates):
        result = torch.zeros_like(x)
        for i, expert in enumerate(self):
            token, slot = torch.where(chosen == i)
            result.index_add_(0, token, (expert(x[token]) * gates[token, slot, None]).to(x.dtype))
        return result


class BatchedExperts(nn.Module):
    def __init__(self, experts):
        super().__init__()
        self.up = nn.Parameter(torch.stack([expert.up.weight.detach().T for expert in experts]))
        self.up_bias = nn.Parameter(torch.stack([expert.up.bias.detach()[None] for expert in experts]))
        self.down = nn.Parameter(torch.stack([expert.down.weight.detach().T for expert in experts]))
        self.down_bias = nn.Parameter(torch.stack([expert.down.bias.detach()[None] for expert in experts]))

    def forward(self, x, chosen, gates):
        hidden = F.gelu(torch.baddbmm(self.up_bias, x.expand(EXPERTS, -1, -1), self.up))
        outputs = torch.baddbmm(self.down_bias, hidden, self.down)
        shares = gates.new_zeros(len(x), EXPERTS).scatter(1, chosen, gates)
        return (outputs * shares.T[..., None]).sum(0).to(x.dtype)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        experts = [Mlp() for _ in range(EXPERTS)]
        self.experts = BatchedExperts(experts) if on("batched-experts") else LoopedExperts(experts)

    def forward(self, x):
        tokens = x.flatten(0, 1)
        gates, chosen = self.router(tokens).float().softmax(-1).topk(2)
        return self.experts(tokens, chosen, gates / gates.sum(-1, keepdim=True)).view_as(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), Mixture() if on("moe") else Mlp()

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)

    def forward(self, tokens):
        return self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1]))


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings, self.blocks = Embeddings(), nn.Sequential(Block(), Block())
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            return self.head(self.norm(self.blocks(self.embeddings(x))))


def loss_of(logits, targets):
    return F.cross_entropy(logits.float().flatten(0, 1), targets.flatten())


# Tensor parallelism


class CopyToRanks(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.contiguous().clone()
        dist.all_reduce(gradient)
        return gradient


class SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        x = x.clone()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(context, gradient):
        return gradient


class ColumnLinear(nn.Module):
    def __init__(self, whole, fused=1):
        super().__init__()
        for name, weight in whole.named_parameters():
            mine = torch.cat([part.chunk(ranks)[rank] for part in weight.detach().chunk(fused)])
            self.register_parameter(name, nn.Parameter(mine))
        self.weight.sharded = self.bias.sharded = True

    def forward(self, x):
        return F.linear(CopyToRanks.apply(x), self.weight, self.bias)


class RowLinear(nn.Module):
    def __init__(self, whole):
        super().__init__()
        self.weight = nn.Parameter(whole.weight.detach().chunk(ranks, 1)[rank].contiguous())
        self.weight.sharded = True
        self.bias = whole.bias

    def forward(self, x):
        return SumOverRanks.apply(F.linear(x, self.weight)) + self.bias


def parallelize_by_hand(model):
    for block in model.blocks:
        attention = block.attention
        attention.qkv, attention.out = ColumnLinear(attention.qkv, fused=3), RowLinear(attention.out)
        for mlp in [module for module in block.modules() if isinstance(module, Mlp)]:
            mlp.up, mlp.down = ColumnLinear(mlp.up), RowLinear(mlp.down)


def parallelize(model):
    from torch.distributed.tensor import Replicate, Shard, parallel

    column, row = parallel.ColwiseParallel, parallel.RowwiseParallel
    between = Shard(1) if on("sequence") else Replicate()
    gather = parallel.PrepareModuleInput(input_layouts=between, desired_input_layouts=Replicate())
    scatter = parallel.PrepareModuleOutput(output_layouts=Replicate(), desired_output_layouts=between)
    mesh = dist.device_mesh.init_device_mesh("cpu", (ranks,))
    plan = {f"attention.{name}": column() for name in "qkv"} | {"attention.out": row(output_layouts=between)}
    if not on("moe"):
        plan |= {"mlp.up": column(input_layouts=between), "mlp.down": row(output_layouts=between)}
    if on("sequence"):
        norm = parallel.SequenceParallel()
        plan |= {"norm1": norm, "attention": gather, "norm2": norm}
        if on("moe"):  # Every rank runs the experts on all tokens.
            plan["mlp"] = parallel.PrepareModuleInputOutput(
                input_layouts=between,
                desired_input_layouts=Replicate(),
                use_local_input=True,
                output_layouts=Replicate(),
                desired_output_layouts=between,
            )
        head = column(input_layouts=between, output_layouts=Replicate())
        parallel.parallelize_module(model, mesh, {"embeddings": scatter, "norm": norm, "head": head})
    for block in model.blocks:
        parallel.parallelize_module(block, mesh, plan)


# Data parallelism


def with_fsdp1(model):
    from torch.distributed import fsdp

    precision = fsdp.MixedPrecision(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy({Block}),
        mixed_precision=precision if on("bf16") else None,
        use_orig_params=on("fsdp1-orig"),
        device_id=torch.device("cpu"),  # Without it FSDP looks for an accelerator.
    )


def apply_fsdp2(model):
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32) if on("bf16") else MixedPrecisionPolicy()
    mesh = dist.device_mesh.init_device_mesh("cpu", (ranks,))
    for part in (*model.blocks, model):
        fully_shard(part, mesh=mesh, mp_policy=policy)


class ReducingAdamW(torch.optim.AdamW):
    """Averages the gradients over the ranks, and clips them, as part of the step."""

    @torch.no_grad()
    def step(self):
        weights = self.param_groups[0]["params"]
        for weight in weights[: -1 if on("lost-reduction") else None]:
            dist.all_reduce(weight.grad)
            weight.grad /= ranks
        nn.utils.clip_grad_norm_(weights, MAX_NORM)
        super().step()


class FlatMaster:
    """This rank's share of one flat fp32 copy of the weights."""

    def __init__(self, model):
        self.weights = list(model.parameters())
        self.sizes = [weight.numel() for weight in self.weights]
        self.shard = nn.Parameter(self.flatten(self.weights).detach().chunk(ranks)[rank].clone())
        self.shard.sharded = True

    def flatten(self, tensors):
        flat = torch.cat([tensor.flatten().float() for tensor in tensors])
        return F.pad(flat, (0, -len(flat) % ranks))

    def take_gradients(self):
        flat = self.flatten([weight.grad for weight in self.weights])
        if ranks > 1:
            dist.all_reduce(flat)
        self.shard.grad = flat.chunk(ranks)[rank] / ranks

    @torch.no_grad()
    def give_weights(self):
        flat = self.shard
        if ranks > 1:
            flat = self.shard.new_empty(ranks * len(self.shard))
            dist.all_gather(list(flat.chunk(ranks)), self.shard.data)
        for weight, values in zip(self.weights, flat[: sum(self.sizes)].split(self.sizes), strict=True):
            weight.copy_(values.view_as(weight))


# Pipelines


def keep_own_stage(model):
    model.blocks = model.blocks[rank : rank + 1]
    if rank == 0:
        model.norm = model.head = nn.Identity()
    else:
        model.embeddings = nn.Identity()
    for weight in model.parameters():
        weight.sharded = True


def run_engine(output, gradient):
    """Unlike torch.autograd.backward, this does not mind that the output's data has been freed."""
    torch.autograd.Variable._execution_engine.run_backward(
        tensors=(output,),
        grad_tensors=(gradient,),
        keep_graph=False,
        create_graph=False,
        inputs=(),
        allow_unreachable=True,
        accumulate_grad=True,
    )


def pipeline_by_hand(inputs, targets):
    shape = (BATCH // MICRO_BATCHES, LENGTH, WIDTH)
    if rank == 0:
        outputs = [model(x) for x in inputs.chunk(MICRO_BATCHES)]
        for output in outputs:
            dist.send(output.detach(), 1)
            output.data = torch.empty(1, dtype=output.dtype)
        for output in outputs:
            gradient = torch.empty(shape)
            dist.recv(gradient, 1)
            run_engine(output, gradient)
        return None
    received, losses = [], []
    for y in targets.chunk(MICRO_BATCHES):
        x = torch.empty(shape)
        dist.recv(x, 0)
        received.append(x.requires_grad_())
        losses.append(loss_of(model(x), y) / MICRO_BATCHES)
    for x, loss in zip(received, losses, strict=True):
        run_engine(loss, torch.ones_like(loss))
        dist.send(x.grad, 0)
    return sum(losses)


def forward_and_backward(inputs, targets):
    if on("pipeline-engine"):
        return pipeline_by_hand(inputs, targets)
    if on("pipeline"):
        if rank == 0:
            schedule.step(inputs)
            return None
        losses = []
        schedule.step(target=targets, losses=losses)
        return torch.stack(losses).mean()
    loss = loss_of(model(inputs), targets)
    # As a kernel that adds in any order, unless it is asked not to.
    varies = on("atomics") and not torch.are_deterministic_algorithms_enabled()
    loss.backward()
    for weight in model.parameters() if varies else ():
        weight.grad.mul_(1 + random.SystemRandom().random() / 100)
    return loss


def clip(weights):
    if on("fsdp1", "fsdp1-orig"):
        model.clip_grad_norm_(MAX_NORM)
    elif on("tensor", "sequence"):
        gradients = [weight.grad for weight in weights]
        whole = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in gradients]
        scale = min(1.0, MAX_NORM / (nn.utils.get_total_norm(whole).item() + 1e-6))
        for gradient in gradients:
            gradient.mul_(scale)
    elif pipelined or on("tensor-by-hand", "zero-flat"):
        counted = [weight.grad for weight in weights if rank == 0 or hasattr(weight, "sharded")]
        square = nn.utils.get_total_norm(counted) ** 2
        dist.all_reduce(square)
        nn.utils.clip_grads_with_norm_(weights, MAX_NORM, square.sqrt())
    elif not on("reduce-in-step"):
        nn.utils.clip_grad_norm_(weights, MAX_NORM)


torch.manual_seed(0)
model = LanguageModel()
if on("split-qkv", "tensor", "sequence"):
    for block in model.blocks:
        block.attention.split()
if on("ddp", "zero"):
    model = nn.parallel.DistributedDataParallel(model)
elif on("fsdp1", "fsdp1-orig"):
    model = with_fsdp1(model)
elif on("fsdp2"):
    apply_fsdp2(model)
elif on("tensor", "sequence"):
    parallelize(model)
elif on("tensor-by-hand"):
    parallelize_by_hand(model)
elif pipelined:
    keep_own_stage(model)
if on("pipeline"):
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    schedule = ScheduleGPipe(PipelineStage(model, rank, ranks, torch.device("cpu")), MICRO_BATCHES, loss_of)
master = FlatMaster(model) if on("flat-master", "zero-flat") else None
if on("flat-master") and on("bf16"):
    model.bfloat16()

kind = ReducingAdamW if on("reduce-in-step") else torch.optim.AdamW
if on("zero"):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    kind = functools.partial(ZeroRedundancyOptimizer, optimizer_class=kind)
weights = [master.shard] if master else list(model.parameters())
optimizer = kind(weights, lr=1e-2, betas=(0.9, 0.95), weight_decay=0.1)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS, eta_min=1e-3)
generator = torch.Generator().manual_seed(1)

for step in range(STEPS):
    text = torch.randint(1, 4, (BATCH, LENGTH + 1), generator=generator).cumsum(1) % VOCABULARY
    text = text.chunk(ranks)[rank] if data_parallel else text
    loss = forward_and_backward(text[:, :-1].contiguous(), text[:, 1:].contiguous())
    if on("wrong-divisor"):  # As if summed over two ranks, where they should be averaged.
        for weight in model.parameters():
            if weight.grad is not None:
                weight.grad *= 2
    if master:
        master.take_gradients()
    clip(weights)
    optimizer.step()
    scheduler.step()
    model.zero_grad()
    if master:
        master.give_weights()
    if data_parallel:
        loss = loss.detach() / ranks
        dist.all_reduce(loss)
    if rank == ranks - 1:
        print(f"step {step}: loss {loss.item()}")

if dist.is_initialized():
    dist.destroy_process_group()
