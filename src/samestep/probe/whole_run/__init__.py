"""Follows a run to its end, and writes a journal that records/journal.py reads. See docs/verdicts.md."""
