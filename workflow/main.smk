# samestep: run, verify, report. docs/gate.md shows how to use it.

from snakemake.utils import min_version

min_version("9.0")

from samestep.common import paths
from samestep.pipeline.invocation import Invocation
from samestep.pipeline.resources import WHOLE_MACHINE

# No `configfile:` here, because it would merge a user's suites with the default ones.
invocation = Invocation(workflow)
project = invocation.rules
workflow.register_resource("machine", WHOLE_MACHINE)

RUN = "{case}/{side}"
CASE_SETTINGS = paths.SETTINGS.format(name="{case}")


wildcard_constraints:
    case="[^/]+/[^/]+",
    side="[^/+]+",
    seed="[0-9]+",
    look="[0-9]+",


include: "rules/run.smk"
include: "rules/seeds.smk"
include: "rules/verify.smk"
include: "rules/speed.smk"
include: "rules/report.smk"
include: "rules/baselines.smk"
include: "rules/publish.smk"
include: "rules/reproduce.smk"


# If a cluster's node saw a checkpoint, it would plan the whole workflow for its one job.
if workflow.is_main_process:

    include: "rules/looks.smk"


onstart:
    invocation.start()


onsuccess:
    invocation.finish(failed=False)


onerror:
    invocation.finish(failed=True)
