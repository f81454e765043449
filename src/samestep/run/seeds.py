"""Gives a job one of several seeds, for a verdict on final quality."""

import dataclasses

from samestep.run.job import Job
from samestep.run.spec import Plan, Scrutiny, Spec

SEED = "{seed}"
DEFAULT_SEEDS, MOST_SEEDS = 20, 80


def with_seed(job: Job, seed: int) -> tuple[Job, Spec]:
    """Fills in its {seed}. If it has none, the probe shifts the seeds that the script sets."""
    is_told = any(SEED in each for each in (*job.argv, *job.env.values()))
    argv = [each.replace(SEED, str(seed)) for each in job.argv]
    env = {name: each.replace(SEED, str(seed)) for name, each in job.env.items()}
    spec = Spec(scrutiny=Scrutiny(seed=seed, shifts_seeds=not is_told), plan=Plan())
    return dataclasses.replace(job, argv=argv, env=env, timed=False), spec
