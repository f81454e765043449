"""Renders the report, and leaves its summary for the terminal."""

import re
from pathlib import Path

from samestep.common import paths
from samestep.common.errors import EXIT_FAILED
from samestep.common.files import to_json, unsealed, write_atomically
from samestep.judge.code import code_changes
from samestep.judge.report import Report, is_error, make_report
from samestep.pipeline import step_files
from samestep.pipeline.models import CaseResult, ReportSettings
from samestep.pipeline.steps import close_with
from samestep.report import metrics, terminal

_OWN_PLOT = re.compile(r"(speed|serving|scaling|sweeps|convergence|losses|schedules|error|history)\.\d+\.svg")


def render_report(settings: Path, verdicts: list[Path], folder: Path, rendered: Path) -> None:
    """`rendered` lists what was written, so that a plot or a table that goes missing is drawn again."""
    # Only this step should pay for importing matplotlib.
    from samestep.baselines.history import histories
    from samestep.baselines.store import Store
    from samestep.report import inference_tables, render

    asked, store = ReportSettings.read(settings), Store(Path.cwd())
    judged = [(each.case, each.verdict) for each in map(CaseResult.load, verdicts)]
    run_ids = [case.run_id(side) for case, _ in judged for side in case.sides if case.has_baseline(side)]
    fields = asked.model_dump(exclude={"experiment", "serving_folder", "state"})
    history = histories(Path.cwd(), store, run_ids)
    # The history does not tell which commit stored the baselines of `against`.
    code = code_changes(Path.cwd(), judged, [] if asked.against else history, _files_read)
    report = make_report(judged, history=history, code_changes=code, **fields)
    serving = Path(paths.SERVING) if asked.serving_folder else folder
    tables = inference_tables.csv_files(report)
    files = {
        (serving if name in tables else folder) / name: own for name, own in render.files(report).items()
    }
    # The folder may hold files of the user's too.
    for old in (each for each in folder.glob("plots/*") if _OWN_PLOT.fullmatch(each.name)):
        old.unlink()
    for file, content in files.items():
        write_atomically(file, content)
    added = [serving / name for name in inference_tables.add_report(serving, report, asked.experiment)]
    retry = "the remote was out of reach" if store.unreachable else ""
    step_files.write(rendered, {}, retry, read=[("file", str(file)) for file in (*files, *added)])


def _files_read(run_id: str) -> set[str]:
    """Empty for an existing log, which was not run."""
    file = Path(paths.RUN.format(run=run_id))
    run = unsealed(file.read_bytes()) if file.exists() else None
    return {path for kind, path, _ in run["dependencies"] if kind == "file"} if run else set()


def write_metrics(report: Path, summary: Path, losses: Path) -> None:
    judged = Report.read(report)
    write_atomically(summary, to_json(metrics.summary(judged)))
    write_atomically(losses, metrics.losses(judged))


def conclude(report: Path) -> int:
    judged = Report.read(report)
    close_with(terminal.summary(judged))
    return EXIT_FAILED if is_error(judged.outcome, judged.strict) else 0
