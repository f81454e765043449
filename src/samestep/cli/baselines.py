"""`samestep baselines`: what is stored, how it changed, and whether it is whole."""

import argparse
from pathlib import Path
from typing import Any

from samestep.baselines import maintenance, pointers
from samestep.baselines.history import histories
from samestep.baselines.store import Store
from samestep.common import paths
from samestep.common.errors import EXIT_CODES, EXIT_INCONCLUSIVE, UserError
from samestep.common.files import to_json
from samestep.config.load import every_case, runs_with_baselines
from samestep.judge.standalone import of_checks
from samestep.report import baseline_text, tables, terminal
from samestep.report.text import paragraphs, plural
from samestep.run.locks import lock_project


def _project() -> Path:
    if not Path(".dvc").is_dir():
        hint = "Run this in the project's folder, or make one with `samestep init`."
        raise UserError(f".dvc: not found. {hint}")
    return Path.cwd()


def _show(args: argparse.Namespace, fields: dict[str, Any], *text: list[str]) -> None:
    """Prints the fields as JSON, or else the paragraphs of text that are not empty."""
    shown = to_json({"format_version": 1, **fields}) if args.json else paragraphs([*text])
    print(shown, end="")


def run_list(args: argparse.Namespace) -> int:
    found = maintenance.listing(_project(), args.revision)
    _show(args, {"baselines": [each.model_dump() for each in found]}, baseline_text.listing(found))
    return 0


def run_diff(args: argparse.Namespace) -> int:
    found = maintenance.differences(_project(), args.old, args.new)
    changes = [each.model_dump(exclude={"numerics": {"phases"}}) for each in found]
    _show(args, {"changes": changes}, baseline_text.differences(found))
    return 0


def run_history(args: argparse.Namespace) -> int:
    root, prefix = _project(), args.prefix.strip("/")
    every = histories(root, Store(root))
    found = [each for each in every if not prefix or f"{each.run}/".startswith(f"{prefix}/")]
    if prefix and not found:
        raise UserError(f"No baseline is or was under {prefix!r}. `samestep baselines list` shows them.")
    text = [terminal.table_lines(tables.history(each)) for each in found] or [["There are no baselines."]]
    _show(args, {"history": [each.model_dump() for each in found]}, *text)
    return EXIT_INCONCLUSIVE if any(each.gaps for each in found) else 0


def run_verify(args: argparse.Namespace) -> int:
    count, damage = maintenance.verify(_project(), args.history)
    outcome = of_checks(any_failed=bool(damage), any_missing=not count)
    end = f"{plural(len(damage), 'problem')} in" if damage else "no damage in"
    last = f"{end} {plural(count, 'baseline')}" if count else "there are no baselines"
    fields = {"outcome": outcome, "checked": count, "damage": damage}
    _show(args, fields, damage, [f"{outcome.upper()}: {last}."])
    return EXIT_CODES[outcome]


def run_prune(args: argparse.Namespace) -> int:
    root = _project()
    lock_project(root / paths.LOCK)  # An update stores its objects before their pointers.
    cases = [case for file in args.configfile or [None] for case in every_case(root, file)]
    wanted = runs_with_baselines(cases)
    unwanted, orphans = maintenance.unwanted(root, wanted, args.fingerprint), maintenance.orphans(root)
    listed = [f"{path}.dvc" for path in unwanted] + [str(file.relative_to(root)) for file in orphans]
    end = f"{plural(len(listed), 'file')} would be removed. To do it, add --yes."
    if args.yes and listed:
        for path in unwanted:
            pointers.forget(root / path)
        for file in orphans:
            file.unlink()
        end = f"Removed {plural(len(listed), 'file')}. Older commits keep their baselines."
    _show(args, {"files": listed, "removed": args.yes}, listed, [end if listed else "Nothing to prune."])
    return 0
