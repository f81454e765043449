"""The guard of one node of a cluster job. SLURM starts each node's task, outside the launcher's guard."""

import json
import os
import tempfile
from typing import Any

from samestep import probe
from samestep.common.processes import shell_code
from samestep.run import guard

PLAN = "protection.json"


def main(folder: str, *command: str) -> None:
    """`folder` is the probe's, which all nodes share. The guard ends the job when that is deleted."""

    def report(ending: dict[str, Any]) -> int:
        if refusal := ending.get("refusal"):
            with open(probe.output_path(folder, probe.REFUSAL), "w") as file:
                json.dump(refusal, file)
        return shell_code(ending.get("exit_code", 1))

    with open(os.path.join(folder, PLAN)) as file:
        plan = json.load(file)
    # This node may lack the first node's folder for temporary files.
    temporary = plan["temporary"] if os.path.isdir(plan["temporary"]) else "/tmp"
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="samestep-"))
    plan |= {"scratch": scratch, "temporary": temporary, "writable": [*plan["writable"], scratch]}
    os.dup2(os.pipe()[0], 0)  # No launcher is at the other end, so no order to stop must come.
    request = {"args": command, "cwd": plan["cwd"], "env": dict(os.environ), "protection": plan}
    guard.fork_job(request, report)
    guard.execute(request)
