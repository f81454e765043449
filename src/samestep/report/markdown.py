"""report.md."""

import re
from typing import Any

import jinja2

from samestep.common import paths
from samestep.common.text import spelt
from samestep.report import wording

_MARKS = {"pass": "✅", "fail": "❌", "inconclusive": "❔", "measured": "📏", "accepted": "☑️"}
_ACTIVE = re.compile(r"[\\`*\[\]<>|~&$!#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|@|(?<=www)\.")


class _Raw(str):
    """Markdown that needs no more escaping."""


def escape(text: object) -> str:
    """Everything that the template prints goes through this, so a user's text stays text."""
    if isinstance(text, _Raw):
        return text
    return _ACTIVE.sub(lambda found: f"\\{found[0]}", spelt(str(text)))


def fenced(lines: str | list[str]) -> str:
    text = lines if isinstance(lines, str) else "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return _Raw(f"{fence}text\n{text}\n{fence}")


def environment(filters: dict[str, Any], **options: Any) -> jinja2.Environment:
    """For the templates of all reports. `options` say how values are escaped."""
    options |= {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    loader = jinja2.PackageLoader("samestep.report")
    made = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **options)
    made.filters |= filters
    return made


def template(name: str) -> jinja2.Template:
    templates = environment({"fenced": fenced, "raw": _Raw, "spelt": spelt}, finalize=escape)
    return templates.get_template(name, globals={"marks": _MARKS, "wording": wording, "paths": paths})
