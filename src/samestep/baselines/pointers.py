"""Where baselines live, and the .dvc files that say which version is current. Git tracks those."""

import hashlib
import re
from pathlib import Path

import yaml

from samestep.baselines.content import DamageError
from samestep.files import write_atomically
from samestep.records.fingerprint import Fingerprint

FOLDER = "baselines"


def baseline_path(run_id: str, fingerprint: Fingerprint | None) -> str:
    """A run that is known from its log has no fingerprint."""
    return f"{FOLDER}/{run_id}.{fingerprint.short_id() if fingerprint else 'log'}.json"


def tracked(root: Path, run_id: str) -> list[str]:
    """The paths of a run's baselines. A file without a pointer is left over from another commit."""
    case, _, side = run_id.rpartition("/")
    pointers = (root / FOLDER / case).glob(f"{side}.*.json.dvc")
    return sorted(f"{FOLDER}/{case}/{pointer.stem}" for pointer in pointers)


def md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def expected_md5(file: Path) -> str:
    try:
        # BaseLoader, or a hash that is all digits would be read as a number.
        value = yaml.load(_pointer(file).read_bytes(), Loader=yaml.BaseLoader)["outs"][0]["md5"]
    except (OSError, yaml.YAMLError, LookupError, TypeError, RecursionError):
        value = None
    if not isinstance(value, str) or not re.fullmatch(r"[0-9a-f]{32}", value):
        raise DamageError("has a .dvc file that cannot be read, or that holds a merge conflict")
    return value


def point_to(file: Path, content: bytes, reason: str | None, **more: object) -> None:
    output = {"md5": md5(content), "size": len(content), "hash": "md5", "path": file.name}
    # Repeated from the baseline so that the reason shows in a diff.
    output |= {"desc": reason} if reason else {}
    text = yaml.safe_dump({**more, "outs": [output]}, sort_keys=False, allow_unicode=True, default_style=None)
    # DVC reads YAML 1.2, where a hash such as 123e456 is a number.
    write_atomically(_pointer(file), re.sub(r"^- md5: (\d+e\d+)$", r"- md5: '\1'", text, flags=re.MULTILINE))


def forget(file: Path) -> None:
    """The stored copy stays, for older commits."""
    _pointer(file).unlink()
    file.unlink(missing_ok=True)


def prepare_folder(root: Path) -> None:
    """Git must skip the working copies, and leave the line ends of the stored ones alone."""
    for name, text in ((".gitignore", "*.json\n*.tmp\n"), (".gitattributes", ".store/** -text -diff\n")):
        if not (root / FOLDER / name).exists():
            write_atomically(root / FOLDER / name, text)


def _pointer(file: Path) -> Path:
    return file.with_name(f"{file.name}.dvc")
