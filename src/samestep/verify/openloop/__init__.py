"""Judges open-loop traces. docs/numerics.md gives the method, and benchmarks/accuracy its error rates."""
