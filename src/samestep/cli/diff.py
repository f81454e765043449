"""`samestep diff`: a verdict on the losses in logs."""

import argparse

from samestep.adhoc.difference import Difference, difference
from samestep.common.errors import EXIT_CODES, UserError
from samestep.common.files import image_format, to_json, write_atomically
from samestep.logs.read import read
from samestep.logs.terms import LogOptions
from samestep.logs.throughput import Window
from samestep.report.text import headed, paragraphs


def run(args: argparse.Namespace) -> int:
    paths = [args.reference, *args.repeat, *args.candidates]
    if len(args.loss) not in (0, 1, 1 + len(args.candidates)):
        raise UserError("--loss: give it once, or once for each log.")
    first, *others = args.loss or [None]
    names = [first] * (1 + len(args.repeat)) + (others or [first] * len(args.candidates))
    options = [LogOptions(args.format, args.pattern, name) for name in names]
    logs = list(map(read, paths, options))
    references, candidates = logs[: -len(args.candidates)], logs[-len(args.candidates) :]
    if twice := {path.resolve() for path in args.repeat} & {path.resolve() for path in args.candidates}:
        raise UserError(f"--repeat: {min(twice).name} is a candidate too, and would be inside its own band.")
    result, drawn = difference(references, candidates, Window(*args.steps), args.tolerance, args.shift)
    print(to_json(result.model_dump()) if args.json else _text(result), end="")
    if args.plot:
        from samestep.report.loss_plots import diff_plot  # Here, because it imports matplotlib.

        write_atomically(args.plot, diff_plot(result.reference.file, drawn, image_format(args.plot)))
    return EXIT_CODES[result.outcome]


def _text(result: Difference) -> str:
    blocks, old = [], result.reference.step_time
    for each in result.candidates:
        check, details = each.numerics, list(each.numerics.details)
        if old and each.step_time:
            times = f"{each.step_time * 1000:,.1f} ms a step against {old * 1000:,.1f}"
            details.append(f"{times}. That is context: runs made apart can differ by a quarter.")
        blocks.append(headed(f"{check.outcome.upper()}  {each.file} {check.summary}", details))
    files = [result.reference, *result.candidates]
    warnings = [f"Warning: {line}" for each in files for line in each.warnings]
    return paragraphs([*blocks, warnings])
