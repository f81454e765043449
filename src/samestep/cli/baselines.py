"""`samestep baselines`: what is stored, how it changed, and whether it is whole."""

import argparse
from pathlib import Path
from typing import Any

from samestep.common import paths
from samestep.common.errors import EXIT_CODES, UserError
from samestep.common.files import to_json
from samestep.report.text import paragraphs, plural


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("baselines", help="list, compare, verify and prune the stored baselines")
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, run: Any, text: str) -> Any:
        own = actions.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        own.add_argument("--json", action="store_true", help="print JSON and nothing else")
        own.set_defaults(run=lambda args: _show(args, *run(_project(), args)))
        return own

    action("list", _list, "list the baselines").add_argument(
        "revision", nargs="?", metavar="REV", help="default: the working tree"
    )
    diff = action("diff", _diff, "compare two commits' baselines, without running anything")
    diff.add_argument("old", nargs="?", default="HEAD", metavar="OLD", help="default: HEAD")
    diff.add_argument("new", nargs="?", metavar="NEW", help="default: the working tree")
    action("history", _history, "show each version, who accepted it, and the drift").add_argument(
        "prefix", nargs="?", default="", metavar="SUITE[/CASE[/SIDE]]"
    )
    action("verify", _verify, "check the stored copy of each baseline").add_argument(
        "--history", action="store_true", help="older versions too"
    )
    prune = action("prune", _prune, "remove the baselines that no config and no commit needs")
    prune.add_argument("--configfile", type=Path, action="append", metavar="FILE", help="each config in use")
    prune.add_argument("--fingerprint", action="append", default=[], metavar="ID", help="also a machine's")
    prune.add_argument("--yes", action="store_true", help="do it; without, it only lists them")


Output = tuple[dict[str, Any], list[list[str]], str]
"""The JSON, the text's paragraphs, and the outcome."""


def _project() -> Path:
    if not Path(".dvc").is_dir():
        raise UserError(
            ".dvc: not found. Run this in the project's folder, or make one with `samestep init`."
        )
    return Path.cwd()


def _show(args: argparse.Namespace, fields: dict[str, Any], text: list[list[str]], outcome: str) -> int:
    print(
        to_json({"format_version": 1, **fields}) if args.json else paragraphs(list(filter(None, text))),
        end="",
    )
    return EXIT_CODES[outcome]


def _list(root: Path, args: argparse.Namespace) -> Output:
    from samestep.baselines import maintenance
    from samestep.report import baseline_text

    found = maintenance.listing(root, args.revision)
    return {"baselines": [each.model_dump() for each in found]}, [baseline_text.listing(found)], "pass"


def _diff(root: Path, args: argparse.Namespace) -> Output:
    from samestep.baselines import maintenance
    from samestep.report import baseline_text

    found = maintenance.differences(root, args.old, args.new)
    changes = [each.model_dump(exclude={"numerics": {"phases"}}) for each in found]
    return {"changes": changes}, [baseline_text.differences(found)], "pass"


def _history(root: Path, args: argparse.Namespace) -> Output:
    from samestep.baselines.history import histories
    from samestep.baselines.store import Store
    from samestep.report import tables, terminal

    prefix = args.prefix.strip("/")
    found = [
        each for each in histories(root, Store(root)) if not prefix or f"{each.run}/".startswith(f"{prefix}/")
    ]
    if prefix and not found:
        raise UserError(f"No baseline is or was under {prefix!r}. `samestep baselines list` shows them.")
    text = [terminal.table_lines(tables.history(each)) for each in found] or [["There are no baselines."]]
    outcome = "inconclusive" if any(each.gaps for each in found) else "pass"
    return {"history": [each.model_dump() for each in found]}, text, outcome


def _verify(root: Path, args: argparse.Namespace) -> Output:
    from samestep.baselines import maintenance

    count, damage = maintenance.verify(root, args.history)
    outcome = "fail" if damage else "pass" if count else "inconclusive"
    end = f"{plural(len(damage), 'problem')} in" if damage else "no damage in"
    last = (
        f"{outcome.upper()}: {end} {plural(count, 'baseline')}."
        if count
        else "INCONCLUSIVE: there are no baselines."
    )
    return {"outcome": outcome, "checked": count, "damage": damage}, [damage, [last]], outcome


def _prune(root: Path, args: argparse.Namespace) -> Output:
    from samestep.baselines import maintenance, pointers
    from samestep.config.load import every_case, runs_with_baselines
    from samestep.run.locks import lock_project

    lock_project(root / paths.LOCK)  # An update stores its objects before their pointers.
    cases = [case for file in args.configfile or [None] for case in every_case(root, file)]
    wanted = runs_with_baselines(cases)
    unwanted, orphans = maintenance.unwanted(root, wanted, args.fingerprint), maintenance.orphans(root)
    listed = [f"{path}.dvc" for path in unwanted] + [str(file.relative_to(root)) for file in orphans]
    end = (
        f"{plural(len(listed), 'file')} would be removed. To do it, add --yes."
        if listed
        else "Nothing to prune."
    )
    if args.yes and listed:
        for path in unwanted:
            pointers.forget(root / path)
        for file in orphans:
            file.unlink()
        end = f"Removed {plural(len(listed), 'file')}. Older commits keep their baselines."
    return {"files": listed, "removed": args.yes}, [listed, [end]], "pass"
