"""Samples and tokens a second, and the share of a GPU's arithmetic that a step uses."""

import re

from samestep.records.work import Profile

# Dense half-precision TFLOP/s, from the makers' data sheets. The first that matches counts.
_PEAKS = {
    "B200": 2250, "H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "GH200": 989,
    "A100": 312, "L40S": 362, "L4": 121, "A10": 125, "V100-SXM2": 125, "T4": 65, "MI300X": 1307,
}  # fmt: skip


def throughput(profile: Profile | None, samples_per_step: int | None, seconds: float) -> dict[str, float]:
    """The fields of a side's speed that can be told. `seconds` is its mean step."""
    work = profile and profile.work
    amounts = {
        "samples_per_second": samples_per_step or (work and work.samples),
        "tokens_per_second": work and work.tokens,
        "mfu": work and profile and (peak := peak_flops(profile.gpu or "")) and work.counts["flops"] / peak,
    }
    return {name: amount / seconds for name, amount in amounts.items() if amount}


def peak_flops(gpu: str) -> float | None:
    """None for a card that is not known, and for a part of one."""
    known = (peak for name, peak in _PEAKS.items() if re.search(rf"\b{name}\b", gpu) and "MIG" not in gpu)
    return next((peak * 1e12 for peak in known), None)
