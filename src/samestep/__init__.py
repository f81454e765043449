"""Did my change keep the numbers, and is it faster?

The public surface is the workflow's targets, the config, the `samestep` command and the stored formats.
The modules of this package are internal.
"""

__version__ = "0.1.0"
