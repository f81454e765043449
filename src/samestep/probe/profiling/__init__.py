"""Runs some steps under torch's profiler, and adds up where their time goes and how much work they do."""
