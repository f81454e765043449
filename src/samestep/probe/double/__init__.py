"""Runs a script with every floating-point tensor widened to float64, and notes what it computes.

See docs/numerics.md. The totals are part of the baseline format: a change to them needs a new DOUBLE_VERSION.
"""

DOUBLE_VERSION = 1
