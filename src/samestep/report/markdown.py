"""report.md."""

import re
from collections import Counter

import jinja2

from samestep.pipeline import paths
from samestep.records.fingerprint import Fingerprint
from samestep.records.models import STATUS_WORDS
from samestep.report import wording
from samestep.report.models import Report
from samestep.report.text import plural, spelt
from samestep.verify.models import CaseVerdict
from samestep.verify.speed import phrases

_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "❔"}
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|@|(?<=www)\.")


class _Raw(str):
    """Markdown that needs no more escaping."""


def escape(text: object) -> str:
    """Everything that the template prints goes through this, so a user's text stays text."""
    if isinstance(text, _Raw):
        return text
    return _ACTIVE.sub(lambda found: f"\\{found[0]}", spelt(str(text)))


def fenced(lines: str | list[str]) -> str:
    text = lines if isinstance(lines, str) else "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return _Raw(f"{fence}text\n{text}\n{fence}")


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("samestep.report"),
        undefined=jinja2.StrictUndefined,
        finalize=escape,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"fenced": fenced, "raw": _Raw, "figure": _figure, "variables": wording.variables}
    return environment.get_template(name, globals={"marks": _MARKS, "plural": plural})


def to_markdown(report: Report, plots: dict[str, str], error_plots: dict[str, str]) -> str:
    """The plots are paths relative to the report, by suite and by title."""
    sides = [(case.run_id(side), side) for case in report.cases for side in case.sides]
    machines = Counter(_describe(side.record.fingerprint) for _, side in sides if side.record.fingerprint)
    return template("report.md.jinja").render(
        report=report,
        suites=by_suite(report),
        sides=sides,
        plots=plots,
        error_plots=error_plots,
        machines=machines,
        wording=wording,
        phrases=phrases,
        status_words=STATUS_WORDS,
        log_path=lambda run_id: paths.RUN_LOG.format(run=run_id),
    )


def by_suite(report: Report) -> dict[str, list[CaseVerdict]]:
    suites: dict[str, list[CaseVerdict]] = {}
    for case in report.cases:
        suites.setdefault(case.suite, []).append(case)
    return suites


def _figure(value: float | None, scale: float = 1, decimals: int = 1) -> str:
    return "" if value is None else f"{value * scale:,.{decimals}f}"


def _describe(fingerprint: Fingerprint) -> tuple[str, str, str]:
    """Hardware, software and code."""
    hardware, gpu, git = fingerprint.hardware, fingerprint.gpu, fingerprint.git
    machine = [hardware.cpu, fingerprint.instruction_set]
    machine.append(f"{plural(fingerprint.threads, 'thread')} on {plural(hardware.cpu_count, 'CPU')}")
    if gpu:
        machine.insert(0, f"{gpu.name} (driver {gpu.driver}, CUDA {gpu.cuda}, cuDNN {gpu.cudnn})")
    machine += [f"{name}={value}" for name, value in fingerprint.kernel_settings.items()]
    versions = {"Python": fingerprint.python, "torch": fingerprint.torch, **fingerprint.libraries}
    code = (
        f"{git.revision[:12]}{', with uncommitted changes' if git.dirty else ''}" if git else "not under git"
    )
    return ", ".join(machine), ", ".join(f"{name} {version}" for name, version in versions.items()), code
