"""Compares two runs beyond their first steps. See docs/whole-run.md."""
