"""Makes the extra runs that a comparison needs: in float64, in open loop, and in timed pairs."""
