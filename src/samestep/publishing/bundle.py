"""A published report: one zip file in DVC, which a .dvc file in git points to."""

import hashlib
import io
import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from samestep.baselines import pointers
from samestep.baselines.content import DamageError, NewerFormatError
from samestep.baselines.store import Store
from samestep.common import paths
from samestep.common.errors import UserError, did_you_mean
from samestep.common.files import ensure_lines, to_json, write_together
from samestep.common.stored import Stored
from samestep.judge.report import Report
from samestep.report import render

FORMAT_VERSION = 1
CONFIG = "config.yaml"
_MANIFEST = "manifest.json"
_FOLDER = f"{paths.PUBLISHED}/reports"


class Manifest(Stored):
    format_version: Literal[1] = 1
    commit: str
    options: dict[str, str]
    """What `--config` was given."""
    revisions: dict[str, str]
    """The commit that each `rev` meant."""
    rendered: dict[str, str]
    """The SHA-256 of each file that follows from report.json. The others are the config and the logs."""


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: dict[str, bytes]

    def report(self) -> Report:
        return Report.model_validate_json(self.files["report.json"])


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def pack(bundle: Bundle) -> bytes:
    packed, files = io.BytesIO(), {_MANIFEST: to_json(bundle.manifest.model_dump()).encode(), **bundle.files}
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # Without a date, so that the same report gives the same bytes.
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def unpack(content: bytes) -> Bundle:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            fields = json.loads(archive.read(_MANIFEST))
            if fields["format_version"] != FORMAT_VERSION:
                raise NewerFormatError(fields["format_version"], FORMAT_VERSION)
            files = {name: archive.read(name) for name in archive.namelist() if name != _MANIFEST}
        bundle = Bundle(Manifest.model_validate(fields), files)
        bundle.report()
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError) as error:
        raise DamageError(f"is not a published report: {str(error).splitlines()[0]}") from None
    for name in (*files, *bundle.manifest.rendered, CONFIG):
        if name not in files or name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise DamageError(f"lacks {name}, or would write it outside its folder")
    return bundle


def file_of(root: Path, name: str | None) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name or ""):
        example = "--config name=v1.2"
        raise UserError(f"A published report needs a name of letters, digits, . _ and -, as in: {example}")
    return root / _FOLDER / f"{name}.zip"


def store(root: Path, name: str | None, bundle: Bundle) -> Path:
    """Stores it in DVC, and returns the path of its .dvc file."""
    file, content = file_of(root, name), pack(bundle)
    if pointers.pointer_of(file).exists():
        raise UserError(f"{_FOLDER}/{file.name}.dvc: exists, and is never replaced. Choose another name.")
    Store(root).put(content)
    ensure_lines(file.with_name(".gitignore"), ["/*.zip"])
    pointers.point_to(file, content, None)
    return pointers.pointer_of(file).relative_to(root)


def load(root: Path, name: str) -> Bundle:
    names = sorted(pointer.name.removesuffix(".zip.dvc") for pointer in (root / _FOLDER).glob("*.zip.dvc"))
    if name not in names:
        hint = did_you_mean(name, names) or (f" There are: {', '.join(names)}." if names else "")
        raise UserError(f"{_FOLDER}: has no report {name!r}.{hint}")
    try:
        return unpack(Store(root).get(pointers.md5_in(pointers.text_of(file_of(root, name)))))
    except DamageError as error:
        raise UserError(f"{_FOLDER}/{name}.zip {error}.") from None


def rebuild(bundle: Bundle, into: Path) -> list[str]:
    """Writes every file as it was published. Returns those that today's code renders differently."""
    # report.json holds the records themselves, to which a later samestep may have added fields.
    again = render.files(bundle.report()) | {"report.json": bundle.files["report.json"]}
    rendered = bundle.manifest.rendered
    other = [name for name, known in rendered.items() if sha256(again.get(name, b"")) != known]
    files = bundle.files | {name: again[name] for name in rendered if name not in other}
    for name, content in files.items():
        if (into / name).exists() and (into / name).read_bytes() != content:
            hint = "Choose another --into."
            raise UserError(f"{into / name}: exists with other content, and nothing was written. {hint}")
    write_together({into / name: content for name, content in files.items()})
    return other
