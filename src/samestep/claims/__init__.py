"""Recomputes published figures from their logs. See docs/claims.md."""
