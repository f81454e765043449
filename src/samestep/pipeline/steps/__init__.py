"""What the rules run, each in a process of its own: `samestep step MODULE.FUNCTION`.

A step runs in the project's folder. Its parameters are its flags, and it may return an exit code.
"""

from pathlib import Path

from samestep.common import paths

# These take the machine's lock themselves. Others share it, to stay out of other projects' timings.
TIMED = ("run.run_side", "speed.time_case")


def close_with(text: str) -> None:
    """Leaves text for Snakemake's handlers to print, so that it comes last."""
    with Path(paths.CLOSING).open("a") as file:
        file.write(text)
