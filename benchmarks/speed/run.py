"""How often speed verdicts are right, beside sequential timing and pyperf, idle and with a busy neighbour.

It takes about 80 minutes, and needs the machine to itself. Raw times are kept, so it goes on where it was
stopped. With --kept it only judges those again, which is how to try another stopping rule.
"""

import argparse
import itertools
import json
import math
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
from samestep.config.cases import Speed
from samestep.measure.timing import wants_more
from samestep.records.measurement import Measurement
from samestep.run.pair import Pair, Series
from samestep.verify.speed.verdict import compare_speed


@dataclass(frozen=True)
class Change:
    name: str
    slower: float
    budget: float
    repeats: dict[str, int]
    every: int = 1
    loader: int = 0

    def sides(self) -> list[dict[str, float]]:
        return [{"loader": self.loader}, {"loader": self.loader, "slower": self.slower, "every": self.every}]


CHANGES = [
    Change("identical", 0.0, 50, {"paired": 40, "sequential": 10, "pyperf": 6}),
    Change("5-percent", 0.05, 120, {"paired": 20}),
    Change("every-tenth", 0.10, 120, {"paired": 2}, every=10),
    Change("loader", 0.20, 120, {"paired": 2}, loader=2),
]


def trials() -> Iterator[tuple[Change, str, int]]:
    """Each kind is spread over the whole run, because a machine has quiet and noisy hours."""
    spread = [
        ((i // 2 * 2 + 1) / count, place, method, i)
        for place, change in enumerate(CHANGES)
        for method, count in change.repeats.items()
        for i in range(count)
    ]
    return ((CHANGES[place], method, i) for _, place, method, i in sorted(spread))


def judged(change: Change, method: str, raw: Any) -> dict[str, Any]:
    truth = 1 / (1 + change.slower)
    if method == "paired":
        check = compare_speed(Measurement.model_validate(raw), Speed(at_least=1, max_seconds=change.budget))
        low, high = check.interval or (math.nan, math.nan)
        found = {"verdict": check.verdict, "seconds": check.seconds, "relative": check.relative}
        found |= {"covers": low <= truth <= high, "reach": math.log(high / low) / 2}
    else:
        old, new = raw["values"] if method == "pyperf" else (steps[len(steps) // 10 :] for steps in raw)
        relative = statistics.fmean(old) / statistics.fmean(new)
        # Sequential timing has no interval. It gets the same margin.
        differs = "not significant" not in raw["says"] if method == "pyperf" else abs(relative - 1) > 0.02
        verdict = "same" if not differs else "faster" if relative > 1 else "slower"
        found = {"verdict": verdict, "seconds": change.budget, "relative": relative}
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
    ]
    return f"| {' | '.join(map(str, cells))} |"


def replayed(pool: Iterator[tuple[Pair, float]], slower: float) -> Iterator[str]:
    """The verdicts of comparisons that draw on identical sides' pairs, with the candidate's times scaled."""
    demands, so_far = Speed(at_least=1), Measurement()
    for pair, seconds in pool:
        scaled = Series(turns=[[step * (1 + slower) for step in turn] for turn in pair.sides[1].turns])
        pairs = [*so_far.pairs, Pair([pair.sides[0], scaled], pair.warmup)]
        so_far = Measurement(pairs=pairs, pair_seconds=[*so_far.pair_seconds, seconds])
        if not wants_more(so_far, demands):
            yield compare_speed(so_far, demands).verdict
            so_far = Measurement()


def print_sensitivity(folder: Path) -> None:
    kept = {int(file.suffixes[-2][1:]): Measurement.read(file) for file in folder.glob("identical.paired.*")}
    for busy, slower in itertools.product((0, 1), (0.01, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1)):
        own = [each for i, each in sorted(kept.items()) if i % 2 == busy]
        pool = itertools.chain(*(zip(each.pairs, each.pair_seconds, strict=True) for each in own))
        verdicts = list(replayed(pool, slower))
        machine = "busy" if busy else "idle"
        print(
            f"Replayed, {machine}, {slower:.0%} slower: {verdicts.count('slower')} of {len(verdicts)} caught"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".cache/speed-benchmark"), help="of raw times")
    parser.add_argument("--kept", action="store_true", help="measure nothing")
    args = parser.parse_args()
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
    for change, method, i in trials():
        file, busy = args.folder / f"{change.name}.{method}.{i}.json", bool(i % 2)
        if not file.exists() and not args.kept:
            with neighbour(busy), tempfile.TemporaryDirectory() as scratch:
                raw = getattr(methods, method)(change.sides(), change.budget, Path(scratch))
            write_atomically(file, json.dumps(raw))
            print(file.name, judged(change, method, raw), flush=True)
        if file.exists():
            for machine in ("busy" if busy else "idle", "both"):
                groups[change.name, method, machine].append(
                    judged(change, method, json.loads(file.read_text()))
                )
    print("| Change | Method | Machine | Runs | Slower | Faster | Same | Inconclusive ", end="")
    print(f"| RMS error | Covers | Median ± | Seconds |\n|{'---|' * 12}")
    print(*(row(name, found) for name, found in sorted(groups.items())), sep="\n")
    print_sensitivity(args.folder)


if __name__ == "__main__":
    main()
