# The rules come with the package, so upgrading samestep upgrades them.
import samestep


include: samestep.rules()


# Snakemake takes no default target from an included file.
workflow.default_target = "report"
