"""Ties a step's life to Snakemake's. After a kill -9 of Snakemake alone, its jobs would run on."""

import os
import threading
import time

from samestep.errors import UserError
from samestep.run.guard import process_status

VARIABLE = "SAMESTEP_COORDINATOR"
_START_TIME = 19


def announce() -> None:
    os.environ[VARIABLE] = _identity(os.getpid()) or ""


def follow() -> None:
    """End this process, at once or later, when the coordinator is gone. Its guard then ends the job."""
    identity = os.environ.get(VARIABLE)
    if not identity:
        raise UserError("`samestep step` is for the workflow's rules. Run `snakemake --cores 8 report`.")

    def check() -> None:
        if _identity(int(identity.partition(":")[0])) != identity:
            os._exit(1)

    def watch() -> None:
        while True:
            time.sleep(0.1)
            check()

    check()
    threading.Thread(target=watch, daemon=True).start()


def _identity(pid: int) -> str | None:
    """With the start time, because process ids are reused."""
    status = process_status(pid)
    return f"{pid}:{int(status[_START_TIME])}" if status and status[0] not in b"ZX" else None
