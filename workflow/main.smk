# samestep: run, verify, report. docs/workflow.md lists the targets.

from snakemake.utils import min_version

min_version("9.0")

from samestep.common import paths
from samestep.pipeline.resources import WHOLE_MACHINE
from samestep.pipeline.session import Session

# No `configfile:` here, because it would merge a user's suites with the default ones.
session = Session(workflow)
workflow.register_resource("machine", WHOLE_MACHINE)


wildcard_constraints:
    case="[^/]+/[^/]+",
    run="[^/]+/[^/]+/[^/]+",


include: "rules/run.smk"
include: "rules/verify.smk"
include: "rules/speed.smk"
include: "rules/report.smk"
include: "rules/baselines.smk"
include: "rules/publish.smk"
include: "rules/reproduce.smk"


onstart:
    session.start()


onsuccess:
    session.close(failed=False)


onerror:
    session.close(failed=True)
