"""Follows a script through its whole run, and computes only some of its steps. See docs/whole-run.md.

It writes what happens to a journal, which records/journal.py reads. The sums in it are part of the baseline
format: a change to them needs a new COURSE_VERSION.
"""

COURSE_VERSION = 1
