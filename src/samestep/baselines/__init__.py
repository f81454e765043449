"""Stored baselines. This is the only code that knows DVC."""
