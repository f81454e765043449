"""The JSON files that steps hand to each other. Standard library only.

Each is sealed, so that damage shows. Beside its content it may say what it was made from that is no input
of its rule, and why it should be made again next time.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from samestep.common.errors import UserError
from samestep.common.files import sealed, unsealed, write_atomically
from samestep.run.dependencies import state_of


def write(
    path: Path, fields: Mapping[str, Any], retry: str = "", read: Iterable[tuple[str, str]] = ()
) -> None:
    """`read` has the kind and the path of each dependency. run/dependencies.py knows the kinds."""
    dependencies = [[kind, name, state_of(kind, os.path.abspath(name))] for kind, name in read]
    notes = {"dependencies": fields.get("dependencies", dependencies), "retry": retry}
    write_atomically(path, sealed({"format_version": 1, **fields} | notes))


def read(path: Path) -> Any:
    if (fields := unsealed(path.read_bytes())) is None:
        raise UserError(f"{path}: was damaged while the workflow ran. Run it again.")
    return fields
