"""`samestep read`: any supported log, as a table."""

import argparse
import dataclasses

from samestep.common.files import to_json
from samestep.logs.read import read
from samestep.logs.terms import LogOptions
from samestep.logs.throughput import Window, disagreements, throughput
from samestep.report import log_tables


def run(args: argparse.Namespace) -> int:
    log = read(args.file, LogOptions(args.format, args.pattern, args.loss), run=args.chosen_run)
    chosen = Window(*args.steps).of(log.training)
    measured = throughput(chosen, args.samples_per_step)
    warnings = log.warnings + disagreements(log, chosen, measured)
    if len(log.training) and not len(chosen):
        warnings.append("No training record lies within --steps.")
    log = dataclasses.replace(log, training=chosen, warnings=warnings)
    if args.json:
        print(to_json(log_tables.as_json(log, measured)), end="")
    else:
        print(log_tables.as_text(log, measured, args.all), end="")
    return 0
