"""Runs a script as if its model were slow: `python slow_machine.py SCRIPT ARGUMENT...`.

Nobody should wait for that, so this puts the clock forward at each forward that is really computed. A run
that has taken longer than samestep's default time limit by that clock hangs, and so gets no verdict.
"""

import runpy
import sys
import time

from torch.nn.modules.module import register_module_forward_pre_hook

SECONDS, TIME_LIMIT = 0.5, 600
clock, first, lead = time.monotonic, [], [0.0]


def take_time(module, _):
    first[:] = first or [module]
    lead[0] += SECONDS * (module is first[0])
    if lead[0] > TIME_LIMIT:
        time.sleep(TIME_LIMIT)


time.monotonic = lambda: clock() + lead[0]
register_module_forward_pre_hook(take_time)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
