"""Spares Snakemake work that grows with the number of jobs, and that this workflow does not need.

Each change only saves time. With a Snakemake that lacks one of these names, it has no effect.
"""

import atexit
import functools
import gc
import sys
from typing import Any

from snakemake import common, rules
from snakemake.dag import DAG
from snakemake.jobs import Job

# The graph of jobs only grows, so there is next to no garbage to find.
_ALLOCATIONS_TO_A_COLLECTION = 10_000_000
_USUAL_THRESHOLD = gc.get_threshold()[0]
_MOST_CASES_IN_FULL = 100
"""A dry run of more gives each job one line."""


def lighten(workflow: Any, cases: int) -> None:
    gc.set_threshold(_ALLOCATIONS_TO_A_COLLECTION)
    atexit.register(gc.freeze)
    # It would read the signature of each input function again for each job.
    for module in (each for each in (common, rules) if hasattr(each, "get_function_params")):
        module.get_function_params = functools.lru_cache(256)(module.get_function_params)
    output = workflow.output_settings
    if not getattr(output, "dryrun", False):
        return
    # The profile keeps real runs quiet. A dry run is there to list its jobs, unless the user says -q.
    is_quiet = "-q" in sys.argv or "--quiet" in sys.argv
    if isinstance(output.quiet, set) and not is_quiet:
        output.quiet.clear()
    if cases > _MOST_CASES_IN_FULL and not output.printshellcmds:
        # To fill in each job's command and resources takes longer than all the planning.
        Job.log_info = lambda job, *_, **__: None if is_quiet else print(job.rule.name, *job.output)
        Job.scheduler_resources = {}
        DAG.update_conda_envs = DAG.check_directory_outputs = lambda _: None


def before_the_jobs(workflow: Any, on_cluster: bool) -> None:
    gc.freeze()
    gc.set_threshold(_USUAL_THRESHOLD)
    if not on_cluster:
        # It would wake the scheduler once a second for each job that has ended, also during timings.
        workflow.scheduler.job_rate_limiter = None
