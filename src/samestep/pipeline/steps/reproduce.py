"""Recomputes other people's published figures."""

from pathlib import Path

from samestep.claims.check import check_all
from samestep.claims.verdicts import Reproduction
from samestep.common import paths
from samestep.common.errors import EXIT_FAILED
from samestep.common.files import write_atomically
from samestep.pipeline.plan import Plan
from samestep.pipeline.steps import close_with
from samestep.report.claims import summary
from samestep.report.markdown import template
from samestep.report.text import say


def check_claims(root: Path, plan: Plan) -> None:
    checked = check_all(root, plan.claims, plan.corpus, say)
    checked.write(root / paths.REPRODUCTION_JSON)
    write_atomically(root / paths.REPRODUCTION, template("reproduction.md.jinja").render(report=checked))


def conclude(root: Path, plan: Plan) -> int:
    checked = Reproduction.read(root / paths.REPRODUCTION_JSON)
    close_with(root, summary(checked))
    return EXIT_FAILED if plan.fails_on(checked.outcome) else 0
