"""Gives each figure of the claims files its verdict."""

import glob
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import get_args

from samestep.claims import formula
from samestep.claims.fetch import Unavailable, fetched
from samestep.claims.models import Claims, Figure, load
from samestep.claims.verdicts import CheckedClaims, CheckedFigure, Reproduction, verdict_of
from samestep.common.errors import UserError
from samestep.judge.standalone import ClaimVerdict, of_claim
from samestep.logs.model import Log
from samestep.logs.read import chosen_format, read
from samestep.logs.runs import read_runs
from samestep.logs.terms import LogOptions
from samestep.verify.outcome import worst

Say = Callable[[str], None]


def check_all(root: Path, patterns: list[str], corpus: str | None, say: Say) -> Reproduction:
    names = sorted({name for pattern in patterns for name in glob.glob(pattern, root_dir=root)})
    if not names:
        raise UserError(f"claims: no file matches {', '.join(patterns)}. See docs/reproduce.md.")
    copy = root / os.path.expanduser(corpus) if corpus else None
    if copy and not copy.is_dir():
        raise UserError(f"corpus: {corpus} is not a folder.")
    checkers = [_Checker(root, name, load(root / name, name), copy) for name in names]
    checked = [checker.check(say) for checker in checkers]
    figures = [figure for claims in checked for figure in claims.figures]
    counts = {verdict: sum(each.verdict == verdict for each in figures) for verdict in get_args(ClaimVerdict)}
    return Reproduction(outcome=worst(figure.outcome for figure in figures), counts=counts, claims=checked)


class _Checker:
    def __init__(self, root: Path, name: str, claims: Claims, corpus: Path | None) -> None:
        self._root, self._name, self._claims = root, name, claims
        self._in_corpus = corpus / claims.logs.in_corpus if corpus and claims.logs.in_corpus else None
        self._options = LogOptions(claims.logs.format, claims.logs.pattern)
        self._folder = self._in_corpus or (root / name).parent / os.path.expanduser(claims.logs.folder)
        self._logs: dict[str, Log] = {}
        try:
            chosen_format(self._options)
        except UserError as error:
            raise UserError(f"{name}: logs: {error}") from None

    def check(self, say: Say) -> CheckedClaims:
        claims, logs, trouble = self._claims, self._claims.logs, ""
        place = f"{logs.in_corpus} in the local corpus" if self._in_corpus else Path(logs.folder).name
        if logs.git and not self._in_corpus:
            place = f"{logs.git} at {logs.commit}"
            files = (name for each in claims.figures.values() for name in (each.files, each.scaling_file))
            wanted = sorted(set(filter(None, files)))
            try:
                self._folder = fetched(self._root, Path(self._name).stem, logs, wanted, say)
            except Unavailable as error:
                trouble = str(error)
        figures = [self._figure(name, figure, trouble) for name, figure in claims.figures.items()]
        warnings = [f"{name}: {warning}" for name, log in self._logs.items() for warning in log.warnings]
        return CheckedClaims(
            file=Path(self._name).name,
            title=claims.title,
            source=claims.source,
            logs=place,
            figures=figures,
            warnings=warnings,
        )

    def _figure(self, name: str, figure: Figure, trouble: str) -> CheckedFigure:
        computed, runs, note = None, dict[str, float](), ""
        try:
            if trouble:
                raise Unavailable(trouble)
            computed, runs = self._computed(figure)
            if figure.ratio_to:
                computed /= self._computed(self._claims.figures[figure.ratio_to])[0] or math.nan
            verdict = verdict_of(figure.published, computed)
        except (Unavailable, UserError) as error:
            verdict, note, computed = "unavailable", str(error), None
        except (formula.NoValue, OverflowError) as error:
            verdict, note, computed = "different", str(error), None
        if verdict == "different":
            note = note or figure.known_different or ""
        keys = figure.model_dump(exclude_defaults=True, exclude={"published", "known_different"})
        return CheckedFigure(
            name=name,
            verdict=verdict,
            outcome=of_claim(verdict, computed, bool(figure.known_different)),
            published=figure.published,
            computed=computed,
            runs=runs,
            formula=", ".join(f"{key}: {value}" for key, value in keys.items()),
            note=note,
        )

    def _computed(self, figure: Figure) -> tuple[float, dict[str, float]]:
        logs = self._read(figure.files, figure.runs, self._options)
        runs = {log.name: formula.of_run(figure, log) for log in logs}
        value = formula.aggregated(figure, list(runs.values()))
        if figure.scaling_file:
            [scaling] = self._read(figure.scaling_file, 1, LogOptions("mlperf-scaling"))
            value *= float(scaling.summary.get("scaling_factor", math.nan))
        return value, runs

    def _read(self, pattern: str, count: int, options: LogOptions) -> list[Log]:
        pattern = self._claims.logs.renamed.get(pattern, pattern) if self._in_corpus else pattern
        found = glob.glob(pattern, root_dir=self._folder, recursive=True)
        names = sorted(name for name in found if not name.endswith(".dvc"))
        if 0 < len(names) < count:
            runs = [run for name in names for run in read_runs(self._folder / name, options, name)]
            if len(runs) == count:
                return runs
            if len(runs) > len(names):
                raise Unavailable(f"{pattern} holds {len(runs)} runs, and the figure is of {count}.")
        if len(names) != count:
            raise Unavailable(f"{pattern} matches {len(names)} files, and the figure is of {count}.")
        for name in (name for name in names if name not in self._logs):
            self._logs[name] = read(self._folder / name, options, name)
        return [self._logs[name] for name in names]
