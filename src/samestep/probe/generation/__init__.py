"""Sees a script generate tokens one by one, and has it choose those of another run."""
