"""Trains one seed, and says which seeds a verdict or a new baseline still needs."""

import dataclasses
from pathlib import Path

from samestep.config.cases import REFERENCE
from samestep.judge import promotion
from samestep.judge.comparisons import seeds_wanted
from samestep.measure.loop import Loop
from samestep.pipeline import freshness, runs, step_files
from samestep.pipeline.models import CaseResult, CaseSettings, read_seeds
from samestep.pipeline.steps.verify import evidence_of
from samestep.report.text import label, say
from samestep.run.job import Job
from samestep.run.result import Run


def run_seed(settings: Path, side: str, seed: str, output: Path, log: Path) -> None:
    case, made = CaseSettings.read(settings).case, list[Run]()
    name, conditions = f"{case.id}/{side}", freshness.conditions(case.seeded(side), Path.cwd())

    def launch(job: Job) -> Run:
        made.append(runs.make(job, log.absolute()))
        return made[-1]

    say(f"train  {label(name)}, with seed {seed}")
    run = Loop(lambda jobs: [launch(job) for _, job in jobs]).train(name, case.seeded(side), int(seed))
    fields = {"name": name, "seed": int(seed), "run": run.model_dump(), "conditions": conditions}
    # The cause may pass, as a lack of memory does.
    retry = "it failed last time" if run.obstacle or made[0]["status"] != "completed" else ""
    step_files.write(output, fields | {"dependencies": made[0]["dependencies"]}, retry)


def look_at_seeds(
    settings: Path, records: list[Path], baselines: Path | None, traces: Path, seeds: list[Path], output: Path
) -> None:
    """The output holds the runs so far, and how many each side needs for the next look."""
    case = CaseSettings.read(settings).case
    known = {name.rpartition("/")[2]: own for name, own in read_seeds(seeds).items()}
    wanted = seeds_wanted(case, dataclasses.replace(evidence_of(records, baselines, traces), seeds=known))
    fields = {"runs": {name: [each.model_dump() for each in own] for name, own in known.items()}}
    counts = {name: len(own) for name, own in known.items()}
    # The next look judges all sides again, so it also needs the runs of those that are decided.
    more = {name: max(count, counts.get(name, 0)) for name, count in wanted.items()}
    step_files.write(output, fields | {"wanted": more and counts | more})


def plan_stored_seeds(verdict: Path, output: Path) -> None:
    """A new baseline holds all the seeds that a later candidate may need."""
    result = CaseResult.load(verdict)
    assert result.case.converge
    is_new = any(each.action in ("add", "replace") for each in promotion.changes(result.verdict, {}))
    step_files.write(output, {"wanted": {REFERENCE: result.case.converge.max_seeds} if is_new else {}})
