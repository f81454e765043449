"""Ends a step when Snakemake is gone. After a kill -9 of Snakemake alone, its jobs would run on."""

import os
import threading
import time

from samestep.common.errors import UserError
from samestep.common.processes import identity, is_alive
from samestep.run.sharing import OWNER_VARIABLE

_VARIABLE = "SAMESTEP_COORDINATOR"


def announce() -> None:
    os.environ[_VARIABLE] = identity(os.getpid()) or ""
    os.environ.setdefault(OWNER_VARIABLE, os.environ[_VARIABLE])


def follow() -> None:
    """End this process, at once or later, when the coordinator is gone. Its guard then ends the job."""
    if not (coordinator := os.environ.get(_VARIABLE)):
        raise UserError("`samestep step` is for the workflow's rules. Run `snakemake --cores 8 report`.")

    def watch() -> None:
        while is_alive(coordinator):
            time.sleep(0.1)
        os._exit(1)

    if not is_alive(coordinator):
        os._exit(1)
    threading.Thread(target=watch, daemon=True).start()
