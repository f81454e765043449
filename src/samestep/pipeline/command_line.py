"""What Snakemake was asked for on its command line."""

import contextlib
import io
import sys
from pathlib import Path
from typing import Any

from samestep.common.errors import UserError


def config_file(workflow: Any) -> Path | None:
    if len(files := workflow.overwrite_configfiles) > 1:
        raise UserError(f"--configfile: takes one file, and got {len(files)}. Configs are not merged.")
    return next(iter(files), None)


def options(workflow: Any) -> dict[str, str]:
    """The `--config` values as they were typed. Snakemake reads them as YAML, which mangles "fix: lr #2"."""
    words = [word.removeprefix("--config=").partition("=") for word in sys.argv]
    typed = {key: value for key, equals, value in words if equals}
    if missing := set(workflow.config_settings.config) - typed.keys():
        raise UserError(f"--config {min(missing)}: give it on the command line, not in a profile.")
    return {key: typed[key] for key in workflow.config_settings.config}


def uses_slurm(workflow: Any) -> bool:
    """Snakemake chooses its executor only after it has read the Snakefile, so this parses its flags again."""
    # A limit on jobs is needed for any remote executor, and has no default.
    if workflow.resource_settings.nodes is None:
        return False
    from snakemake.cli import parse_args

    with contextlib.redirect_stderr(io.StringIO()):
        executor = parse_args(sys.argv[1:])[1].executor
    if executor not in (None, "local", "dryrun", "touch", "slurm"):
        raise UserError(
            f"--executor {executor}: is not supported. Timed jobs get a node of their own on slurm only."
        )
    return bool(executor == "slurm")
