"""Watches each tensor through the first steps of a run. See docs/verdicts.md."""
