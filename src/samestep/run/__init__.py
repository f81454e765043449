"""Launches a command under the probe. Standard library only, so that it runs wherever torch does."""
