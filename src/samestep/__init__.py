"""Did my change keep the numbers, and is it faster?

The public surface is the workflow's targets, the config, the `samestep` command, the stored formats, and
the names in `__all__`. The modules of this package are internal.
"""

from samestep.common.shipped import rules
from samestep.common.timers import RunTimer, TrainingTimer
from samestep.logs.api import read_log

__all__ = ["RunTimer", "TrainingTimer", "read_log", "rules"]
__version__ = "0.1.0"
