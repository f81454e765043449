"""Reads and validates a config, and expands its suites into cases."""
