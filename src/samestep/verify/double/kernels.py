"""The verdict on the kernels themselves, and what a finding says of them."""

import math
from dataclasses import replace

from samestep.records.double import Double, Kernel, KernelError
from samestep.verify.double.differences import Differences
from samestep.verify.double.floor import changed_kernel, doubtful_guess
from samestep.verify.models import Finding, Phase, diverged, unknown
from samestep.verify.thresholds import FLOOR_SHARE, FP32_BITS, HARMLESS, KERNEL_ROOM, NOT_WORSE

_DTYPES = {7: "bf16", 10: "fp16", 23: "float32 or wider"}
_MOST_NAMED = 4


def rounds_worse(old: Double, new: Double, other: str) -> Finding | None:
    """For a kernel whose mathematics is known, and which is much further from it than plain torch is."""
    for kernel, worst in _deviating(old, new):
        if worst.is_sure and worst.error > max(HARMLESS, 2.0**-kernel.own_bits, KERNEL_ROOM * worst.plain):
            phase = _phase(worst)
            found = diverged(
                "rounds_worse", f"diverged from {other} in {phase} at step 1", step=1, phase=phase
            )
            figures = {"tensor": worst.tensor, "error": worst.error, "noise": worst.plain}
            details = [_deviation(kernel, worst, new), "In a wider dtype it is right, so it loses precision."]
            return found.model_copy(update={**figures, "kernel": kernel.name, "details": details})
    return None


def explained(found: Finding, differences: Differences, other: str) -> Finding:
    """The finding, with what the kernels have to do with it."""
    old, new = differences.expected, differences.actual
    found = found.model_copy(update={"kernels": new.kernels})
    suspects = [each for each in _deviating(old, new) if each[0].has_floor]
    if found.agrees:
        for kernel, worst in (each for each in suspects if each[0].bits < FP32_BITS):
            summary = f"shows no difference from {other}, but the rounding of {kernel.name} could hide one"
            hint = "Let the kernel take float32, or compare both sides with it."
            return unknown("too_noisy", summary, _deviation(kernel, worst, new), hint)
        return found.with_details(*_treatments(new))
    if found.verdict != "diverged" or found.kernel or found.phase in ("init", "data"):
        return found
    if added := sorted(_quantizers(new) - _quantizers(old)) if not _quantizers(old) else []:
        return _lossy(found, differences, added, other)
    if found.step == 1 and (guessed := doubtful_guess(differences)):
        summary = f"differs from {other} right after {guessed.name}, by less than that kernel rounds"
        doubt = f"Either the kernel is not quite {guessed.resembles}, or something else has changed there."
        return unknown("too_noisy", summary, *found.details, doubt, "Compare both sides with the kernel.")
    # The floor can hide where a kernel's error begins, so the kernel itself says that.
    for kernel, worst in suspects if found.phase != "optimizer" else ():
        # A wrong forward also spoils backward, but not the reverse.
        phase = _phase(worst) if found.phase == "backward" else "forward"
        details = [_deviation(kernel, worst, new), *found.details[:1]]
        summary = f"diverged from {other} in {phase} at step {found.step}"
        update = {"kernel": kernel.name, "details": details, "phase": phase, "summary": summary}
        return found.model_copy(update=update)
    if call := changed_kernel(old, new):
        where = "forward" if call.is_forward else "backward or the update"
        detail = f"In {where}, the kernel {call.name} is the first to give other results for the same inputs."
        return found.with_details(detail).model_copy(update={"kernel": call.name})
    own = {each.name for each in new.kernels if each.has_floor} - {each.name for each in old.kernels}
    is_near = own and found.step == 1 and found.phase != "optimizer"
    return found.with_details(f"Only this side calls {', '.join(sorted(own))}.") if is_near else found


def _deviating(old: Double, new: Double) -> list[tuple[Kernel, KernelError]]:
    """Each kernel's worst tensor, of those that are further from the mathematics than on the other side."""
    found = []
    for kernel in new.kernels:
        theirs = [error for each in old.kernels if each.name == kernel.name for error in each.errors]
        wrong = [
            each
            for each in kernel.errors
            if not any(each.error < NOT_WORSE * own.error for own in theirs if own.tensor == each.tensor)
        ]
        found += [(kernel, max(wrong, key=_excess))] if wrong else []
    return found


def _excess(error: KernelError) -> float:
    return error.error / error.plain if error.plain else math.inf


def _phase(error: KernelError) -> Phase:
    return "backward" if error.tensor.startswith("gradient") else "forward"


def _deviation(kernel: Kernel, worst: KernelError, run: Double) -> str:
    return f"The kernel {kernel.name} resembles {kernel.resembles}, but {_beside_torch(kernel, worst, run)}"


def _beside_torch(kernel: Kernel, worst: KernelError, run: Double) -> str:
    dtype = _DTYPES[kernel.own_bits].split()[0]
    error = f"in {dtype} its {worst.tensor} is {worst.error:.1e} from {run.dtype}'s"
    return f"{error}, and plain torch's is {worst.plain:.1e}."


def _treatments(run: Double) -> list[str]:
    by_name: dict[str, list[Kernel]] = {}
    for kernel in run.kernels:
        by_name.setdefault(kernel.name, []).append(kernel)
    lines, islands = [], dict[int, list[str]]()
    for name, parts in by_name.items():
        errors = [error for each in parts for error in each.errors]
        if any(each.has_floor for each in parts):
            islands.setdefault(min(each.bits for each in parts), []).append(name)
        elif errors:
            worst = _beside_torch(parts[0], max(errors, key=_excess), run)
            lines.append(f"The kernel {name} is {parts[0].resembles}. At worst, {worst}")
    lines = lines[:_MOST_NAMED]
    return lines + [f"{_listed(names)} ran in {_DTYPES[bits]}." for bits, names in islands.items()]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return f"The kernel{'s' if names[1:] else ''} {', '.join(names[:_MOST_NAMED])}{more}"


def _quantizers(run: Double) -> set[str]:
    return {*run.quantized, *(each.name for each in run.kernels if each.is_quantized)}


def _lossy(found: Finding, differences: Differences, added: list[str], other: str) -> Finding:
    kind = "updates" if found.phase == "optimizer" else "gradients"
    errors = getattr(replace(differences, least_share=FLOOR_SHARE), kind)
    step = min(found.step or 1, errors.shape[1])
    size = f"its {kind} are off by up to {errors[:, step - 1].max():.1e} at step {step}"
    details = [
        f"Only this side holds numbers in 8 bits or fewer: {', '.join(added)}.",
        "That changes the numbers on purpose. `samestep converge` says whether it trains as well.",
    ]
    seen = found.details[found.method == "open_loop" :]  # The signal's error says nothing of real gradients'.
    summary = f"is lossy beside {other}: {size}"
    return found.model_copy(update={"reason": "lossy", "summary": summary, "details": details + seen})
