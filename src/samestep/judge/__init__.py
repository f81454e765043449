"""The one place that decides outcomes. It is pure: it reads no file and runs nothing.

obligations.py says what a case must show, comparisons.py finds what the evidence shows, and outcomes.py
turns each finding into an outcome. case.py applies the three to a whole case. speed.py decides the
gates on speed, and standalone.py what belongs to no case.
"""
