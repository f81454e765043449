"""The changes that train.py was asked to make."""

import sys

_ASKED = set(sys.argv[2:])


def on(change: str) -> bool:
    return change in _ASKED


DEVICE = "cuda" if on("cuda") else "cpu"
