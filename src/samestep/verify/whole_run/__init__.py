"""Compares two runs beyond their first steps. See docs/verdicts.md."""
