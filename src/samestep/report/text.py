"""Plain text. It imports nothing of samestep, so that quick commands stay quick."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def spelt(text: str) -> str:
    """Control characters in a user's text are spelt out, so that they cannot act."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def paragraphs(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(map(spelt, block)) for block in blocks) + "\n"
