"""Finds the rules and profiles. A wheel holds copies, and an editable install uses the checkout's."""

from pathlib import Path


def shipped(path: str) -> Path:
    package = Path(__file__).parent.parent
    return (package / "data" if (package / "data").is_dir() else package.parent.parent) / path


def rules() -> str:
    """The file for a Snakefile to `include:`."""
    return str(shipped("workflow/main.smk"))
