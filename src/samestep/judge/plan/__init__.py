"""The decision tree for a verdict on numbers. It is pure: where it needs a run, it raises MissingError.

numerics.py is its root. traces.py looks the runs up, and the other files are its branches.
"""
