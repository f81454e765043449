# samestep: run, extract, verify, report. The README lists the targets.

from snakemake.utils import min_version

min_version("9.0")

from samestep.pipeline import paths
from samestep.pipeline.session import WHOLE_MACHINE, Session

# No `configfile:` here, because it would merge a user's suites with the default ones.
session = Session(workflow.overwrite_configfiles, workflow.config_settings.config)
workflow.register_resource("machine", WHOLE_MACHINE)


wildcard_constraints:
    case="[^/]+/[^/]+",
    run="[^/]+/[^/]+/[^/]+",


include: "workflow/rules/run.smk"
include: "workflow/rules/extract.smk"
include: "workflow/rules/trace.smk"
include: "workflow/rules/verify.smk"
include: "workflow/rules/speed.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/baselines.smk"
include: "workflow/rules/reproduce.smk"


# Snakemake ignores `default_target:` in an included file.
workflow.default_target = "report"


onstart:
    session.start()


onsuccess:
    session.close(failed=False)


onerror:
    session.close(failed=True)
