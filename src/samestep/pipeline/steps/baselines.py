"""Fetches a case's baselines, and promotes results to new ones."""

from pathlib import Path

from pydantic import TypeAdapter

from samestep.baselines import pointers, update
from samestep.baselines.fetch import fetch_side
from samestep.baselines.store import OBJECTS, Store
from samestep.common import paths
from samestep.common.errors import EXIT_FAILED, UserError
from samestep.config.cases import Question
from samestep.config.load import Request
from samestep.judge import promotion
from samestep.judge.plan.baseline import Calibrated
from samestep.pipeline import step_files
from samestep.pipeline.models import CaseResult, CaseSettings, read_seeds
from samestep.pipeline.steps import close_with
from samestep.records.seed_runs import SeedRun


def fetch_baselines(settings: Path, output: Path) -> None:
    asked, root = CaseSettings.read(settings), Path.cwd()
    store, folder = Store(root), Path(paths.BASELINES, asked.case.id)
    sides = {side.name: fetch_side(root, store, asked.case, side, asked.against) for side in asked.case.sides}
    digests = [each.digest for own in sides.values() for each in own.current.versions]
    files = [
        *folder.glob("*"),
        ".dvc/config",
        ".dvc/config.local",
        *(f"{OBJECTS}/{d[:2]}/{d[2:]}" for d in digests),
    ]
    is_damaged = any(own.current.damage or own.on_base.damage for own in sides.values())
    step_files.write(
        output,
        {"sides": {name: own.model_dump() for name, own in sides.items()}},
        retry="a baseline could not be read" if is_damaged else "",
        read=[("folder", str(folder)), *(("file", str(file)) for file in files)],
    )


def calibrate_case(verdict: Path, runs: list[Path], known: Path | None, output: Path) -> None:
    from samestep.pipeline.steps.verify import loop_of

    result = CaseResult.load(verdict)
    loop = loop_of(result.case, runs, known)
    traces = {
        each.run_id: loop.for_baseline(result.case, each.side.name, each.side.record)
        for each in promotion.changes(result.verdict, {})
        if each.action in ("add", "replace") and not each.side.record.log
    }
    retry = "a run was not fit to be a baseline" if any(each.obstacle for each in traces.values()) else ""
    step_files.write(
        output, {"traces": {run_id: each.model_dump() for run_id, each in traces.items()}}, retry
    )


def update_baselines(request: str, verdicts: list[Path], calibrated: list[Path], seeds: list[Path]) -> int:
    from samestep.report import terminal

    asked, results = Request.model_validate_json(request), [*map(CaseResult.load, verdicts)]
    cases = [each.verdict for each in results]
    if asked.options.against:
        raise UserError("--config against: an update replaces the current baselines. Leave the option out.")
    stored = {
        run_id: trace for file in calibrated for run_id, trace in step_files.read(file)["traces"].items()
    }
    traces, accept = TypeAdapter(dict[str, Calibrated]).validate_python(stored), asked.options.accept
    questions = {each.case.id: each.case.converge for each in results}
    for run_id, runs in read_seeds(seeds).items():
        traces[run_id] = _with_seeds(traces[run_id], runs, questions[run_id.rpartition("/")[0]])
    # Among several suites that were not named, nothing says which of them the reason is meant for.
    may_waive = not accept or bool(asked.options.suite) or len({case.suite for case in cases}) == 1
    changes = [each for case in cases for each in promotion.changes(case, traces, may_waive)]
    if allowed := promotion.allowed(changes, accept):
        update.apply(Path.cwd(), changes, accept, may_waive)
    suites = dict.fromkeys(each.suite for each in changes if each.action == "replace")
    command = asked.command("update_baselines", suite=",".join(suites), accept="the reason")
    close_with(terminal.promotion(cases, changes, allowed, command, given_reason=bool(accept) and may_waive))
    if others := promotion.unrefused_suites(changes):
        rest = asked.command("update_baselines", suite=",".join(others))
        close_with(f"To update only the other suites:\n  {rest}\n")
    close_with("".join(f"{warning}\n" for warning in pointers.hidden_from_git(Path.cwd())))
    return 0 if allowed else EXIT_FAILED


def _with_seeds(made: Calibrated, runs: list[SeedRun], question: Question | None) -> Calibrated:
    from samestep.judge.seeds import obstacle_to_storing  # Here, because it imports SciPy.

    assert question
    return made.model_copy(
        update={"seeds": runs, "obstacle": made.obstacle or obstacle_to_storing(runs, question)}
    )
