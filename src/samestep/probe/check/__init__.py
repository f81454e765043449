"""What `samestep check` adds to a run: the sources of chance that it holds or lets go, and what it seeks."""
