"""Runs inside the measured process: standard library and torch only, Python 3.9 or later.

The launcher names a folder in the environment and puts the settings there. Each process answers in it:

    PID.touched    a JSON line for each file it read or wrote
    PID.progress   a JSON line saying which rank it is, then a dot for each step
    PID.result     what it recorded of its first steps
    PID.stopped    empty: it has taken its last step, and waits to be killed
    PID.gave-up    why a watched run could not go on, as a JSON string
    PID.by-hand    empty: its optimizers stand idle while its weights change
    PID.afresh     in a fork, a variable that it has set for an import that was over already
    PID.journal    in a run that is followed, a JSON line for each event
    PID.look       in a run with a focus, JSON lines that list what was computed there
    PID.lines      a JSON line for each line of the user's files that ran in a computed step
    PID.chance     in a run for `check`, a JSON line for each source of chance that it uses
    PID.profile    in a run that is profiled, the first rank's trace
    PID.software   in a server, what it ran on; written at exit
    PID.downloads  a JSON line for each body that it received over HTTP
    PID.refusal    from the guard of a cluster's node: why it stopped the job, as a JSON string
"""

import io
import json
import os

FOLDER_VARIABLE = "SAMESTEP_PROBE"
SHIM_VARIABLE = "SAMESTEP_SHIM"
IMPORT_SECONDS_VARIABLE = "SAMESTEP_IMPORT_SECONDS"
GUARD_VARIABLE = "SAMESTEP_GUARD"
SETTINGS = "settings.json"
LEAD = "lead"
"""For a job that trails another: how far that one has got."""
LEADING_SHARE = 1 / 3
"""For this share of its budget, a run computes everything."""
TOUCHED = ".touched"
PROGRESS = ".progress"
RESULT = ".result"
GAVE_UP = ".gave-up"
BY_HAND = ".by-hand"
AFRESH = ".afresh"
STOPPED = ".stopped"
JOURNAL = ".journal"
LOOK = ".look"
LINES = ".lines"
CHANCE = ".chance"
PROFILE = ".profile"
SOFTWARE = ".software"
DOWNLOADS = ".downloads"
REFUSAL = ".refusal"
NODE_VARIABLE = "PET_NODE_RANK"


def output_path(folder: str, suffix: str) -> str:
    """This process's file. Its name holds the node, because processes on two nodes can have the same id."""
    return os.path.join(folder, f"{os.getpid()}-{os.environ.get(NODE_VARIABLE, 0)}{suffix}")


def append_line(folder: str, suffix: str, value: object) -> None:
    """The file is opened anew each time: the job may fork, or close descriptors that it does not know."""
    with io.FileIO(output_path(folder, suffix), "a") as file:
        file.write(json.dumps(value).encode() + b"\n")
