"""What `samestep baselines list` and `diff` print."""

from samestep.baselines.maintenance import Difference, Listed
from samestep.report.text import aligned, changed, label


def listing(found: list[Listed]) -> list[str]:
    rows = [["", "fingerprint", "run on", "final loss", "machine", "reason"]]
    for each in found:
        loss = f"{each.final_loss:.6g}"
        rows.append([label(each.run), each.fingerprint, each.date, loss, each.machine, each.reason or ""])
    return aligned(rows) if found else ["There are no baselines."]


def differences(found: list[Difference]) -> list[str]:
    lines = []
    for each in found:
        lines.append(f"{each.change:<8}  {label(each.run)} ({each.fingerprint})")
        lines += [" " * 10 + line for line in _details(each)]
    return lines or ["The baselines are the same."]


def _details(each: Difference) -> list[str]:
    lines = [f"Reason: {each.reason}"] if each.reason else []
    if (old := each.old) and (new := each.new) and each.numerics and each.drift:
        moved = f"Final loss {old.final_loss:.6g} to {new.final_loss:.6g}{changed(each.drift.final_loss)}."
        if old.step_seconds and new.step_seconds:
            moved += f" Step {1000 * old.step_seconds:,.1f} to {1000 * new.step_seconds:,.1f} ms, as context."
        lines += [f"It {each.numerics.summary}.", moved]
    return lines
