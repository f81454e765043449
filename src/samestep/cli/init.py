"""`samestep init`: makes the current folder a project."""

import argparse
from pathlib import Path

from samestep.report.text import paragraphs
from samestep.scaffold.project import set_up


def run(args: argparse.Namespace) -> int:
    done, notes = set_up(Path.cwd(), args.command, args.github, args.slurm)
    where = "--profile profiles/slurm" if args.slurm else "--cores 8"
    following = ["Next:", *(f"  snakemake {where} {target}" for target in ("update_baselines", "report"))]
    print(paragraphs([done, notes, following]), end="")
    return 0
