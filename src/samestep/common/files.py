"""Atomic writes, strict JSON and digests. Standard library only."""

import contextlib
import csv
import glob
import hashlib
import io
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def write_atomically(path: Path, content: str | bytes) -> None:
    """Leave either the old file or the whole new one, whenever the process dies."""
    write_together({path: content})


def write_together(contents: Mapping[Path, str | bytes]) -> None:
    """Replaces no file until all new ones are written, so a full disk changes nothing."""
    partials = {path: path.with_name(f".{uuid.uuid4().hex}.tmp") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partials[path].open("xb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for partial in partials.values():
            with contextlib.suppress(OSError):
                partial.unlink()


def copy_if_absent(source: str | Path, path: Path) -> None:
    """Adds the whole file or nothing, and never replaces one."""
    if os.path.lexists(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        shutil.copy(source, partial)
        with contextlib.suppress(FileExistsError):
            os.link(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def to_json(value: Any) -> str:
    """Strict JSON: non-finite numbers become the strings "nan", "inf" and "-inf"."""
    return json.dumps(_spell_non_finite(value), indent=1, allow_nan=False) + "\n"


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _spell_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spell_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_non_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def digest(*values: Any) -> str:
    """SHA-256 of JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def sealed(fields: Mapping[str, Any]) -> str:
    """JSON with a digest of its own content, which shows later edits and damage."""
    plain = _spell_non_finite(dict(fields))
    return to_json({**plain, "seal": digest(json.loads(json.dumps(plain)))})


def unsealed(content: bytes) -> dict[str, Any] | None:
    """The fields that `sealed` was given, or None if the content is not as it was written."""
    with contextlib.suppress(ValueError, RecursionError):
        fields = json.loads(content)
        if isinstance(fields, dict) and fields.pop("seal", None) == digest(fields):
            return fields
    return None


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def matching_files(root: Path, pattern: str) -> list[str]:
    """The file of that name, or else those that it matches as a glob pattern."""
    pattern = os.path.expanduser(pattern)
    if (root / pattern).exists():
        return [pattern]
    return sorted(glob.glob(pattern, root_dir=root, recursive=True))


def ensure_lines(path: Path, wanted: Iterable[str]) -> list[str]:
    """Appends the lines that a file such as .gitignore lacks, and returns them."""
    content = path.read_bytes() if path.exists() else b""
    present = {line.strip().strip("/") for line in content.decode(errors="replace").splitlines()}
    if missing := [line for line in wanted if line.strip("/") not in present]:
        separator = b"" if content.endswith(b"\n") or not content else b"\n"
        write_atomically(path.resolve(), content + separator + "\n".join([*missing, ""]).encode())
    return missing


def image_format(path: Path) -> str:
    return "png" if path.suffix.lower() == ".png" else "svg"
