"""The planted bugs and the harmless changes. Each runs in fp32 and again with both sides in bf16.

Cases alternate between the half on which the thresholds were settled and the half that is held out,
so add new ones at the end of a list.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    model: str
    change: str
    """Switches that only the candidate has."""
    phase: str | None = None
    """Where the bug lies. None if the change is harmless."""
    both: str = ""
    """Switches that both sides have."""

    @property
    def needs_cpu(self) -> bool:
        """Its script trains only there, or its change is one of the CPU's kernels."""
        return self.model == "layouts" or self.change in ("no-onednn", "two-threads", "other-processor")


BUGS = [
    Case("gpt", "mean-of-means", "forward", both="accumulate"),
    Case("gpt", "mean-of-rank-means", "forward", both="ddp"),
    Case("gpt", "no-accumulation-divisor", "forward", both="accumulate"),
    Case("gru", "gradients-divided-again", "backward", both="accumulate"),
    Case("gpt", "gradients-divided-again", "backward", both="ddp"),
    Case("gpt", "zero-grad-per-micro-batch", "backward", both="accumulate"),
    Case("resnet", "no-zero-grad", "backward"),
    Case("gpt", "scheduler-per-micro-batch", "optimizer", both="accumulate"),
    Case("vit", "clip-before-unscale", "backward", both="scaler"),
    Case("gpt", "decay-on-norms", "optimizer"),
    Case("resnet", "decay-on-norms", "optimizer"),
    Case("gpt", "checkpoint checkpoint-forgets-rng", "backward", both="dropout"),
    Case("gpt", "ddp-bypassed", "backward", both="ddp"),
    Case("resnet", "workers-share-a-seed", "data", both="workers"),
    Case("gpt", "no-set-epoch", "data", both="ddp"),
    Case("gpt", "ranks-share-data", "data", both="ddp"),
    Case("gpt", "rotary-positions-in-bf16", "forward"),
    Case("gpt", "labels-shifted-twice", "forward"),
    Case("gpt", "eval-mode", "forward", both="dropout"),
    Case("resnet", "eval-mode", "forward"),
    Case("gpt", "own-silu silu-backward-lacks-a-term", "backward"),
    Case("gpt", "backward-1%", "backward"),
    Case("gpt", "tied-gradient-doubled", "backward"),
    Case("gpt", "tied-head-detached", "backward"),
    Case("gpt", "norm-statistics-detached", "backward"),
    Case("gru", "in-two-chunks state-detached", "backward"),
    Case("gpt", "norm-epsilon", "forward"),
    Case("vit", "approximate-gelu", "forward"),
    Case("gpt", "rotary-base", "forward"),
    Case("gpt", "mask-off-by-one", "forward"),
    Case("gpt", "attention-scaled-by-width", "forward"),
    Case("gru", "padding-counted", "forward"),
    Case("vit", "label-smoothing", "forward"),
    Case("resnet", "batch-norm-momentum", "forward"),
    Case("gpt", "rate-0.1%", "optimizer"),
    Case("resnet", "rate-0.1%", "optimizer"),
    Case("vit", "beta2", "optimizer"),
    Case("gpt", "adam-epsilon", "optimizer"),
    Case("vit", "coupled-decay", "optimizer"),
    Case("gru", "dampening", "optimizer"),
    Case("vit", "warm-up-off-by-one", "optimizer"),
    Case("gpt", "late-schedule-change", "optimizer"),
    Case("vit", "weight-left-out", "optimizer"),
    Case("vit", "first-layer-frozen", "backward"),
    Case("gpt", "clip-limit", "backward"),
    Case("gru", "one-bad-step", "backward"),
    Case("gpt", "init-scale", "init"),
    Case("gru", "other-seed", "init"),
    Case("vit", "channels-swapped", "data"),
    Case("vit", "wrong-normalisation", "data"),
    Case("resnet", "channels-last backward-1%", "backward"),
    Case("gpt", "manual-attention backward-1%", "backward"),
    Case("resnet50", "backward-1%", "backward"),
    Case("resnet50", "batch-norm-epsilon", "forward"),
    Case("resnet50", "rate-0.1%", "optimizer"),
    Case("resnet50", "nesterov", "optimizer"),
]

HARMLESS = [
    Case("gpt", "fused"),
    Case("vit", "fused"),
    Case("resnet", "fused"),
    Case("gpt", "accumulate"),
    Case("gru", "accumulate"),
    Case("vit", "accumulate zeros-not-none"),
    Case("gpt", "ddp"),
    Case("vit", "ddp accumulate"),
    Case("gpt", "manual-attention"),
    Case("gpt", "own-silu"),
    Case("gpt", "library-norm"),
    Case("gpt", "own-cross-entropy complex-rotary"),
    Case("gpt", "checkpoint fused", both="dropout"),
    Case("gpt", "compile"),
    Case("gpt", "scaler"),
    Case("vit", "scaler fused"),
    Case("gru", "loss-scaled-by-hand"),
    Case("gru", "in-two-chunks"),
    Case("gru", "sparse-embedding"),
    Case("vit", "wrapped groups-reordered fused"),
    Case("resnet", "channels-last"),
    Case("resnet", "no-onednn"),
    Case("resnet", "two-threads"),
    Case("resnet", "other-processor"),
    Case("gpt", "other-processor"),
    Case("vit", "other-processor"),
    Case("resnet", "float64"),
    Case("gpt", "float64"),
    Case("resnet", "own-cross-entropy"),
    Case("vit", "channels-last no-onednn"),
    Case("resnet50", "channels-last"),
    Case("resnet50", "other-processor"),
    Case("resnet50", "fused"),
    Case("resnet50", "two-threads"),
]

# Harmless too, and counted with bf16: only the candidate computes in it.
TO_BF16 = [Case(model, "bf16") for model in ("gpt", "resnet", "vit", "gru")]

# Each runs with pure-bf16 on both sides, and again with fp16-scaler.
OTHER_PRECISIONS = [
    Case("gpt", "mean-of-means", "forward", both="accumulate"),
    Case("gpt", "norm-epsilon", "forward"),
    Case("gpt", "rotary-base", "forward"),
    Case("gpt", "backward-1%", "backward"),
    Case("gpt", "own-silu silu-backward-lacks-a-term", "backward"),
    Case("gpt", "adam-epsilon", "optimizer"),
    Case("gpt", "rate-0.1%", "optimizer"),
    Case("gpt", "init-scale", "init"),
    Case("gpt", "fused"),
    Case("gpt", "accumulate"),
    Case("gpt", "manual-attention"),
    Case("gpt", "library-norm"),
    Case("gpt", "own-cross-entropy complex-rotary"),
    Case("gpt", "checkpoint own-silu", both="dropout"),
]

# The same mathematics with worse rounding. Each runs in fp32 and again with both sides in bf16.
PRECISION_BUGS = [
    Case("gpt", "rotary-positions-in-bf16", "forward", both="512-positions sharp-attention"),
    Case("gpt", "softmax-summed-in-bf16", "forward", both="512-positions manual-attention"),
    Case("gpt", "norm-statistics-in-bf16", "forward", both="layer-norm large-mean"),
    Case("gpt", "accumulator-in-bf16", "backward", both="128-micro-batches"),
    Case("gpt", "adam-state-in-bf16", "optimizer", both="own-adam beta2"),
]

# The switches of tests/scripts/layouts.py that need two ranks.
RANKED = {
    "ddp", "fsdp1", "fsdp1-orig", "fsdp2", "zero", "zero-flat", "reduce-in-step", "tensor", "tensor-by-hand",
    "sequence", "pipeline", "pipeline-engine",
}  # fmt: skip
_EVERY_LAYOUT = [*sorted(RANKED), "flat-master", "split-qkv"]
# Each is compared with one process. A layout's two cases are in different halves.
LAYOUTS = [
    *(Case("layouts", layout) for layout in _EVERY_LAYOUT),
    Case("layouts", "batched-experts", both="moe"),
    *(Case("layouts", f"{layout} wrong-divisor", "backward") for layout in _EVERY_LAYOUT),
    Case("layouts", "reduce-in-step lost-reduction", "backward"),
]
