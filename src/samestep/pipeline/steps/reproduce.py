"""Recomputes other people's published figures."""

from pathlib import Path

from samestep.claims.check import check_all
from samestep.claims.verdicts import Reproduction
from samestep.common.errors import EXIT_FAILED
from samestep.common.files import write_atomically
from samestep.config.load import Request
from samestep.judge.report import is_error
from samestep.pipeline.steps import close_with
from samestep.report.markdown import template
from samestep.report.terminal import reproduction
from samestep.report.text import say


def check_claims(request: str, json: Path, markdown: Path) -> None:
    asked = Request.model_validate_json(request)
    checked = check_all(Path.cwd(), asked.claims, asked.corpus, say)
    checked.write(json)
    write_atomically(markdown, template("reproduction.md.jinja").render(report=checked))


def conclude(request: str, json: Path) -> int:
    checked, strict = Reproduction.read(json), Request.model_validate_json(request).strict
    close_with(reproduction(checked, strict))
    return EXIT_FAILED if is_error(checked.outcome, strict) else 0
