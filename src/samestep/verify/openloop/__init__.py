"""Judges open-loop traces. docs/open-loop.md gives the method."""
