"""Recomputes published figures from their logs. See docs/reproduce.md."""
