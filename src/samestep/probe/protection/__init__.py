"""Keeps a run from changing the user's files or reporting to their tracker. See docs/protection.md."""

from __future__ import annotations

from . import landlock, uploads
from .files import Shadow


def protect(shadow: str, writable: list[str], may_upload: bool) -> None:
    """Writes outside `writable` land under `shadow`, or else fail."""
    Shadow(shadow, writable).install()
    landlock.restrict(writable)
    if not may_upload:
        uploads.intercept()
