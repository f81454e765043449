"""`samestep diff`: a verdict on the losses in logs."""

import argparse
from pathlib import Path

from samestep.adhoc.difference import Difference, difference
from samestep.common.errors import EXIT_CODES, UserError
from samestep.common.files import image_format, to_json, write_atomically
from samestep.logs.read import read
from samestep.logs.terms import LogOptions
from samestep.logs.throughput import Window
from samestep.report.text import headed, paragraphs


def run(args: argparse.Namespace) -> int:
    files, runs = [args.reference, *args.candidates], args.runs
    if not args.candidates:
        runs = runs or read(args.reference, LogOptions(args.format, args.pattern)).runs
        if len(runs) < 2:
            raise UserError(f"{args.reference}: name a second log, or an export that holds two runs or more.")
        files *= len(runs)
    if twice := {path.resolve() for path in args.repeat} & {path.resolve() for path in files[1:]}:
        raise UserError(f"--repeat: {min(twice).name} is a candidate too, and would be inside its own band.")
    sides = list(
        zip(files, _for_each("--loss", args.loss, files), _for_each("--run", runs, files), strict=True)
    )
    sides[1:1] = [(path, sides[0][1], None) for path in args.repeat]
    logs = [
        read(path, LogOptions(args.format, args.pattern, loss), f"{path} ({name})" if name else None, name)
        for path, loss, name in sides
    ]
    references, candidates = logs[: 1 + len(args.repeat)], logs[1 + len(args.repeat) :]
    window = Window(*args.steps)
    result, drawn = difference(references, candidates, window, args.tolerance, args.shift, bool(args.loss))
    print(to_json(result.model_dump()) if args.json else _text(result), end="")
    if args.plot:
        from samestep.report.loss_plots import diff_plot  # Here, because it imports matplotlib.

        write_atomically(args.plot, diff_plot(result.reference.file, drawn, image_format(args.plot)))
    return EXIT_CODES[result.outcome]


def _for_each(flag: str, given: list[str], files: list[Path]) -> list[str | None]:
    if len(given) not in (0, 1, len(files)):
        raise UserError(f"{flag}: give it once, or once for each log.")
    return [*given] if given[1:] else [given[0] if given else None] * len(files)


def _text(result: Difference) -> str:
    blocks, old = [], result.reference.step_time
    for each in result.candidates:
        check, details = each.numerics, list(each.numerics.details)
        if old and each.step_time:
            times = f"{each.step_time * 1000:,.1f} ms a step against {old * 1000:,.1f}"
            bases = dict.fromkeys(f"their {file.timed_by}" for file in (each, result.reference))
            times += f", by {' and '.join(bases)}"
            details.append(f"{times}. That is context: runs made apart can differ by a quarter.")
        blocks.append(headed(f"{check.outcome.upper()}  {each.file} {check.summary}", details))
    files = [result.reference, *result.candidates]
    warnings = [f"Warning: {line}" for each in files for line in each.warnings]
    # Logs that one pattern pins were read alike.
    distinct = {each.reading[-1]: each for each in files[::-1] if each.reading}
    readings = [f"{each.file}: {line}" for each in [*distinct.values()][::-1] for line in each.reading]
    return paragraphs([*blocks, readings, warnings])
