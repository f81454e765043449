"""Makes the extra runs that a comparison needs: open-loop traces, and timed pairs."""
