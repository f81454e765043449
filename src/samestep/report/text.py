"""Plain text. It imports nothing slow, so that quick commands stay quick."""

from samestep.common.text import say as say
from samestep.common.text import spelt

MISSING = "n/a"


def label(run_id: str) -> str:
    return " / ".join(part for i, part in enumerate(run_id.split("/")) if (i, part) != (1, "default"))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def figure(value: float | None, decimals: int = 1) -> str:
    return MISSING if value is None else f"{value:,.{decimals}f}"


def mebibytes(size: float | None) -> str:
    return figure(size and size / 2**20, 0)


def changed(share: float | None) -> str:
    """A relative change in brackets, such as " (+12%)", to put after a figure. Empty for no change."""
    if not share:
        return ""
    return f" ({100 * share:+.2g}%)" if abs(share) < 0.1 else f" ({share:+.0%})"


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def headed(heading: str, details: list[str]) -> list[str]:
    return [heading, *(f"      {line}" for line in details)]


def paragraphs(blocks: list[list[str]]) -> str:
    """Each block is a list of lines. Empty blocks are left out."""
    return "\n\n".join("\n".join(map(spelt, block)) for block in blocks if block) + "\n"
