"""Renders the report, and gives the last words."""

from pathlib import Path

from samestep.common import paths
from samestep.common.errors import EXIT_FAILED
from samestep.common.files import to_json, write_atomically
from samestep.pipeline import proofs
from samestep.pipeline.plan import Plan
from samestep.pipeline.steps import close_with
from samestep.report import metrics, terminal
from samestep.report.models import Report, make_report
from samestep.verify.models import CaseVerdict


def render_report(root: Path, plan: Plan) -> None:
    # Only this step should pay for importing matplotlib.
    from samestep.baselines.history import histories
    from samestep.baselines.store import Store
    from samestep.report import inference_tables, render

    judged = [(case, CaseVerdict.read(root / plan.final_verdict(case))) for case in plan.cases.values()]
    run_ids = [case.run_id(side) for case, _ in judged for side in case.sides if case.has_baseline(side)]
    store, options = Store(root), plan.options
    report = make_report(
        judged,
        config_file=plan.config_file,
        selection=", ".join(filter(None, [options.suite, options.case])) or None,
        strict=plan.strict,
        against=options.against,
        history=histories(root, store, run_ids),
    )
    files = {f"{paths.RESULTS}/{name}": content for name, content in render.files(report).items()}
    # Only what an earlier report wrote: the folder may hold files of the user's too.
    for old in proofs.outputs(root, paths.REPORT_JSON) - files.keys():
        if old.endswith(".svg"):
            (root / old).unlink(missing_ok=True)
    for path, content in files.items():
        write_atomically(root / path, content)
    tables = inference_tables.add_report(root / paths.RESULTS, report, options.experiment)
    written = dict.fromkeys([paths.REPORT_JSON, *files, *(f"{paths.RESULTS}/{name}" for name in tables)])
    proofs.keep(root, "" if store.unreachable else proofs.of_report(root, plan), [*written])


def write_metrics(root: Path, plan: Plan) -> None:
    report = Report.read(root / paths.REPORT_JSON)
    write_atomically(root / paths.METRICS, to_json(metrics.summary(report)))
    write_atomically(root / paths.METRICS_LOSSES, metrics.losses(report))


def conclude(root: Path, plan: Plan) -> int:
    report = Report.read(root / paths.REPORT_JSON)
    close_with(root, terminal.summary(report))
    return EXIT_FAILED if plan.fails_on(report.outcome) else 0
