"""What the rules run, each in a process of its own: `samestep step MODULE.FUNCTION`.

A step takes the project's folder and the plan, and may return an exit code.
"""

from pathlib import Path

from samestep.common import paths

# These take the machine's lock themselves. Others share it, to stay out of other projects' timings.
TIMED = ("run.run_side", "speed.time_case")


def close_with(root: Path, text: str) -> None:
    """Snakemake's handlers print it, so that it comes last."""
    with (root / paths.CLOSING).open("a") as file:
        file.write(text)
