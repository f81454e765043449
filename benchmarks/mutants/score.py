"""Prints what a set of mutants holds, and how samestep's verdicts stand against the targets."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from judging import Result

_MOST_INCONCLUSIVE, _FEWEST_LATE_FAILED = 0.05, 0.95


def print_set(folder: Path) -> None:
    mutants = [json.loads(each.read_text()) for each in folder.glob("mutants/*/mutant.json")]
    left_out = Counter[str]()
    for group in folder.glob("groups/*.json"):
        left_out.update(json.loads(group.read_text())["left_out"])
    print(f"\ntruth: {_tally(each['truth']['reason'] for each in mutants)}")
    print(
        f"same losses for half of the run, yet changes: {sum(each['truth']['is_late'] for each in mutants)}"
    )
    print(f"left out: {_tally(left_out.elements())}")
    print(f"mutated: {_tally('.'.join(each['module'].split('.')[:2]) or 'script' for each in mutants)}")
    for key in ("edit", "wrapper"):
        print(f"{key}: {_tally(each[key] for each in mutants)}")
    for key in ("script", "precision", "ranks", "compile", "pretrained"):
        print(f"{key}: {_tally(each['conditions'][key] or 'no' for each in mutants)}")


def print_score(results: list[Result], changing: int, keeping: int, slow: int) -> bool:
    """Returns whether every target is met."""
    changes, keeps = (
        Counter(each.outcome for each in results if each.truth == kind and not each.is_slow)
        for kind in ("changes", "keeps")
    )
    late = Counter(each.outcome for each in results if each.is_slow)
    allowed = int(_MOST_INCONCLUSIVE * changes.total())
    rows = [
        ("mutants that change the training", changes.total(), ">=", changing),
        ("  passed", changes["pass"], "<=", 0),
        ("  inconclusive", changes["inconclusive"], "<=", allowed),
        ("mutants that keep the bits", keeps.total(), ">=", keeping),
        ("  failed", keeps["fail"], "<=", 0),
        ("  inconclusive", keeps["inconclusive"], "", 0),
        ("mutants on the slow machine", late.total(), ">=", slow),
        ("  failed", late["fail"], ">=", math.ceil(_FEWEST_LATE_FAILED * late.total())),
        ("  passed", late["pass"], "", 0),
        ("comparisons without a verdict", changes["error"] + keeps["error"] + late["error"], "<=", 0),
    ]
    print(f"\n{'':<34}{'count':>6}  target")
    are_met = []
    for title, count, relation, target in rows:
        are_met.append({">=": count >= target, "<=": count <= target, "": True}[relation])
        standing = f"{relation} {target:<5}{'met' if are_met[-1] else 'MISSED'}" if relation else "none"
        print(f"{title:<34}{count:>6}  {standing}")
    print()
    for verdict in sorted({each.verdict for each in results}):
        starts = Counter(each.starts or 0 for each in results if each.verdict == verdict)
        shares = ", ".join(f"{number or '?'} in {count}" for number, count in sorted(starts.items()))
        print(f"starts when {verdict}: {shares}")
    print(f"The comparisons took {sum(each.seconds for each in results):.0f} s in all.")
    return all(are_met)


def _tally(values: Iterable[object]) -> str:
    return "; ".join(f"{value} ({count})" for value, count in Counter(values).most_common())
