"""How often speed verdicts are right, beside two other tools, idle and with a busy neighbour.

It takes about an hour, and needs the machine to itself. Raw times are kept, so it goes on where it was
stopped. With --kept it only judges those again, which is how to try another stopping rule.
"""

import argparse
import json
import math
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import methods
from neighbour import neighbour

from samestep.common.files import write_atomically
from samestep.judge.speed import compare_speed
from samestep.records.measurement import Measurement


@dataclass(frozen=True)
class Change:
    name: str
    slower: float
    machine: str
    repeats: dict[str, int]
    every: int = 1
    loader: int = 0

    def sides(self) -> list[dict[str, float]]:
        return [{"loader": self.loader}, {"loader": self.loader, "slower": self.slower, "every": self.every}]


RIVALS = {"pyperf": 3, "torch_benchmark": 3}
CHANGES = [
    Change("identical", 0.0, "idle", {"paired": 20, **RIVALS}),
    Change("identical", 0.0, "busy", {"paired": 20, **RIVALS}),
    Change("2-percent", 0.02, "idle", {"paired": 20}),
    Change("5-percent", 0.05, "busy", {"paired": 20}),
    Change("every-tenth", 0.10, "idle", {"paired": 3}, every=10),
    Change("loader", 0.20, "idle", {"paired": 2}, loader=2),
]


def trials() -> Iterator[tuple[Change, str, int]]:
    """Each kind is spread over the whole run, because a machine has quiet and noisy hours."""
    spread = [
        ((i + 0.5) / count, place, method, i)
        for place, change in enumerate(CHANGES)
        for method, count in change.repeats.items()
        for i in range(count)
    ]
    return ((CHANGES[place], method, i) for _, place, method, i in sorted(spread))


def judged(change: Change, method: str, raw: Any, budget: float) -> dict[str, Any]:
    truth = 1 / (1 + change.slower)
    if method == "paired":
        measurement = Measurement.model_validate(raw["measurement"])
        check = compare_speed(measurement, methods.demands(budget))
        low, high = check.interval or (math.nan, math.nan)
        found = {"verdict": check.verdict, "seconds": raw["seconds"], "relative": check.relative}
        found |= {"covers": low <= truth <= high, "reach": math.log(high / low) / 2}
        timed = (
            turn for pair in measurement.pairs for side in pair.sides for turn in side.turns[pair.warmup :]
        )
        found["timed"] = sum(map(sum, timed))
    else:
        old, new = raw["values"] if method == "pyperf" else raw
        # Each by the figure that it prints. torch's has no interval, and gets the same margin.
        middle = statistics.fmean if method == "pyperf" else statistics.median
        relative = middle(old) / middle(new)
        differs = "not significant" not in raw["says"] if method == "pyperf" else abs(relative - 1) > 0.02
        verdict = "same" if not differs else "faster" if relative > 1 else "slower"
        found = {"verdict": verdict, "seconds": budget, "relative": relative}
    return found | {"error": math.log(found["relative"] / truth)}


def row(name: tuple[str, ...], found: list[dict[str, Any]]) -> str:
    verdicts = [each["verdict"] for each in found]
    bounded = [each for each in found if not math.isnan(each.get("reach", math.nan))]
    cells = [
        *name,
        len(found),
        *map(verdicts.count, ("slower", "faster", "same", "inconclusive")),
        f"{math.sqrt(statistics.fmean(each['error'] ** 2 for each in found)):.2%}",
        f"{sum(each['covers'] for each in bounded)} of {len(bounded)}" if bounded else "",
        f"{statistics.median(each['reach'] for each in bounded):.1%}" if bounded else "",
        f"{statistics.fmean(each['seconds'] for each in found):.0f}",
        f"{max(each['seconds'] for each in found):.0f}",
        f"{sum(each['timed'] for each in found) / sum(each['seconds'] for each in found):.0%}"
        if bounded
        else "",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".cache/speed-benchmark"), help="of raw times")
    parser.add_argument("--kept", action="store_true", help="measure nothing")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=60, help="for each comparison")
    args = parser.parse_args()
    os.environ["SPEED_BENCHMARK_DEVICE"] = args.device
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
    for change, method, i in trials():
        file, busy = (
            args.folder / f"{change.name}.{change.machine}.{method}.{i}.json",
            change.machine == "busy",
        )
        if not file.exists() and not args.kept:
            with neighbour(busy), tempfile.TemporaryDirectory() as scratch:
                raw = getattr(methods, method)(change.sides(), args.seconds, Path(scratch))
            write_atomically(file, json.dumps(raw))
            print(file.name, judged(change, method, raw, args.seconds), flush=True)
        if file.exists():
            groups[change.name, method, change.machine].append(
                judged(change, method, json.loads(file.read_text()), args.seconds)
            )
    print("| Change | Method | Machine | Runs | Slower | Faster | Same | Inconclusive ", end="")
    print(f"| RMS error | Covers | Median ± | Seconds | Longest | Timed |\n|{'---|' * 14}")
    print(*(row(name, found) for name, found in sorted(groups.items())), sep="\n")


if __name__ == "__main__":
    main()
