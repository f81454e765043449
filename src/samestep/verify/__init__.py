"""Pure functions from records to verdicts: no I/O, no torch."""
