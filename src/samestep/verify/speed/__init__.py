"""From paired step times to a speed verdict. See docs/verdicts.md."""
