"""Compares two sides by their runs in float64. See docs/verdicts.md."""
