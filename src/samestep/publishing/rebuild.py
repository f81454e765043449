"""Renders a published report again from its records."""

from pathlib import Path

from samestep.common.errors import UserError
from samestep.common.files import write_together
from samestep.publishing.bundle import Bundle, sha256
from samestep.report import render


def rebuild(bundle: Bundle, into: Path) -> list[str]:
    """Writes every file as it was published. Returns those that today's rendering would not have given."""
    # report.json holds the records themselves, to which a later samestep may have added fields.
    again = render.files(bundle.report()) | {"report.json": bundle.files["report.json"]}
    other = [
        name for name, known in bundle.manifest.rendered.items() if sha256(again.get(name, b"")) != known
    ]
    files = bundle.files | {name: again[name] for name in bundle.manifest.rendered if name not in other}
    for name, content in files.items():
        if (into / name).exists() and (into / name).read_bytes() != content:
            raise UserError(
                f"{into / name}: exists with other content, and nothing was written. Choose another --into."
            )
    write_together({into / name: content for name, content in files.items()})
    return other
