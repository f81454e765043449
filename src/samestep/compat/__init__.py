"""The flags and outputs of the tools that samestep replaces."""
