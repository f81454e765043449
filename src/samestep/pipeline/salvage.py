"""Makes the report after a cluster ended some of the jobs. Snakemake gives up on all that depends on them."""

import os
import subprocess
from typing import Any

from samestep.common import paths
from samestep.pipeline.runs import CANCELLED_VARIABLE

_CAUSE = "its job on the cluster was cancelled, passed a limit or failed. See .snakemake/slurm_logs/"


def salvage(dag: Any) -> None:
    """Runs the unfinished steps here. Those that would start a user's command record it as cancelled."""
    jobs = [job for level in dag.toposorted() for job in level]
    commands = [job.shellcmd for job in jobs if dag.needrun(job) and not dag.finished(job) and job.output]
    env = os.environ | {CANCELLED_VARIABLE: _CAUSE}
    for command in [*commands, f"samestep step report.conclude --report {paths.REPORT_JSON}"]:
        if subprocess.run(["bash"], input=command.encode(), env=env).returncode:
            return
