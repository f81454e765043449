"""Makes the runs that a verdict needs: for its numbers, in timed pairs, and under the profiler."""
