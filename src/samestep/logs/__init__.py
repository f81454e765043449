"""Reads other programs' logs into one table. See docs/logs.md."""
