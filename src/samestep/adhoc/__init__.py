"""Compares commands, commits and logs outside any project: `samestep compare`, `bisect` and `diff`."""
