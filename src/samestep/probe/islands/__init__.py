"""Kernels that the wide run cannot see into. Each is an island: it computes in the widest dtype it takes."""
