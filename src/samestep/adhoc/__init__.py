"""Compares two commands outside any project, as `samestep compare` does."""
