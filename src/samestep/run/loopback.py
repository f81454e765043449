"""Runs its arguments once for each node of a job, all on this machine.

It ends with the first failure, and the guard then ends the other nodes.
"""

import os
import sys

from samestep.common.processes import shell_code


def main(*command: str) -> None:
    nodes, processes = int(os.environ["PET_NNODES"]), int(os.environ["PET_NPROC_PER_NODE"])
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    for node in range(nodes):
        own = ",".join(devices[node * processes :][:processes])
        env = {**os.environ, "PET_NODE_RANK": str(node), "CUDA_VISIBLE_DEVICES": own}
        os.posix_spawnp(command[0], command, env)
    for _ in range(nodes):
        if code := os.waitstatus_to_exitcode(os.wait()[1]):
            sys.exit(shell_code(code))
