"""Traces a script while a seeded signal stands in for its gradients. See docs/open-loop.md.

The sketch and the signal are part of the baseline format: a change to either needs a new TRACE_VERSION.
"""

TRACE_VERSION = 1
