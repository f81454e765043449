"""Argument types that several commands share."""

import argparse
import contextlib
import re
from pathlib import Path
from typing import Any


def positive(below: float) -> Any:
    def convert(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < float(text) < below:
                return float(text)
        raise argparse.ArgumentTypeError(f"must be a number between 0 and {below:,}, not {text!r}")

    return convert


def between(low: int, high: int) -> Any:
    def convert(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high:,}, not {text!r}")
        return int(text)

    return convert


def image_format(path: Path) -> str:
    return "png" if path.suffix.lower() == ".png" else "svg"


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    parser.add_argument("--steps", type=_window, default=":", metavar="FIRST:LAST", help="only these steps")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--format", metavar="NAME", help="default: found from the content")
    how.add_argument(
        "--pattern", metavar="REGEX", help=r"for another format: 'it (?P<step>\d+) loss (?P<loss>\S+)'"
    )


def _window(text: str) -> tuple[int | None, ...]:
    if not (found := re.fullmatch(r"(\d{0,15}):(\d{0,15})", text)):
        raise argparse.ArgumentTypeError(f"must be FIRST:LAST, such as 20:120 or 20:, not {text!r}")
    return tuple(int(end) if end else None for end in found.groups())
