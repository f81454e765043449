"""The changes that train.py was asked to make."""

import os

_ASKED = set(os.environ.get("CHANGES", "").split())


def on(change: str) -> bool:
    return change in _ASKED
