"""`samestep init`: makes the current folder a project."""

import argparse
from pathlib import Path
from typing import Any


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "init",
        help="make this folder a samestep project",
        description="Writes a Snakefile, a config, a profile and the DVC set-up. It overwrites nothing.",
    )
    parser.add_argument(
        "command", nargs="?", metavar="COMMAND", help='what trains; default: "python train.py"'
    )
    parser.add_argument(
        "--github", action="store_true", help="also a GitHub Actions workflow for pull requests"
    )
    parser.add_argument("--slurm", action="store_true", help="also a profile for a SLURM cluster")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from samestep.report.text import paragraphs
    from samestep.scaffold.project import set_up

    done, notes = set_up(Path.cwd(), args.command, args.github, args.slurm)
    following = ["Next:", "  snakemake --cores 8 update_baselines", "  snakemake --cores 8 report"]
    print(paragraphs([*filter(None, [done, notes]), following]), end="")
    return 0
