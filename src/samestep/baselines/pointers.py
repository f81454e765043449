"""Where baselines live, and the .dvc files that say which version is current. Git tracks those."""

import hashlib
import re
from pathlib import Path

import yaml

from samestep.baselines.content import DamageError
from samestep.common import git, paths
from samestep.common.files import ensure_lines, write_atomically
from samestep.records.fingerprint import Fingerprint

_BASELINE = re.compile(rf"{paths.BASELINES}/([^/.][^/]*/[^/]+/[^/.]+)\.(\w+)\.json")


def baseline_path(run_id: str, fingerprint: Fingerprint | None) -> str:
    """The fingerprint is None for a run that is known from its log."""
    return f"{paths.BASELINES}/{run_id}.{fingerprint.short_id() if fingerprint else 'log'}.json"


def tracked(root: Path, run_id: str) -> list[str]:
    """The paths of a run's baselines. A file without a pointer is left over from another commit."""
    case, _, side = run_id.rpartition("/")
    pointers = (root / paths.BASELINES / case).glob(f"{side}.*.json.dvc")
    return sorted(f"{paths.BASELINES}/{case}/{pointer.stem}" for pointer in pointers)


def every(root: Path) -> list[str]:
    found = (root / paths.BASELINES).glob("*/*/*.json.dvc")
    return sorted(filter(is_baseline, (str(pointer.relative_to(root).with_suffix("")) for pointer in found)))


def is_baseline(path: str) -> bool:
    return bool(_BASELINE.fullmatch(path))


def run_of(path: str) -> str:
    return _BASELINE.sub(r"\1", path)


def fingerprint_of(path: str) -> str:
    return _BASELINE.sub(r"\2", path)


def md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def text_of(file: Path) -> bytes:
    """The content of a file's pointer. It is empty if that cannot be read, which `md5_in` then reports."""
    try:
        return pointer_of(file).read_bytes()
    except OSError:
        return b""


def md5_in(pointer: bytes) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", value := _field(pointer, "md5") or ""):
        raise DamageError("has a .dvc file that cannot be read, or that holds a merge conflict")
    return value


def reason_in(pointer: bytes) -> str | None:
    return _field(pointer, "desc")


def _field(pointer: bytes, name: str) -> str | None:
    try:
        # BaseLoader, or a hash that is all digits would be read as a number.
        value = yaml.load(pointer, Loader=yaml.BaseLoader)["outs"][0][name]
    except (yaml.YAMLError, LookupError, TypeError, RecursionError):
        return None
    return value if isinstance(value, str) else None


def point_to(file: Path, content: bytes, reason: str | None, **more: object) -> None:
    write_atomically(pointer_of(file), pointer_text(file, content, reason, **more))


def pointer_text(file: Path, content: bytes, reason: str | None, **more: object) -> str:
    output = {"md5": md5(content), "size": len(content), "hash": "md5", "path": file.name}
    # Repeated from the baseline so that the reason shows in a diff.
    output |= {"desc": reason} if reason else {}
    text = yaml.safe_dump({**more, "outs": [output]}, sort_keys=False, allow_unicode=True)
    # DVC reads YAML 1.2, where a hash such as 123e456 is a number.
    return re.sub(r"^- md5: (\d+e\d+)$", r"- md5: '\1'", text, flags=re.MULTILINE)


def forget(file: Path) -> None:
    """Removes a baseline from the working tree. The stored copy stays, for older commits."""
    pointer_of(file).unlink()
    file.unlink(missing_ok=True)


def prepare_folder(root: Path) -> None:
    """Git must skip the working copies, and leave the line ends of the stored ones alone."""
    ensure_lines(root / paths.BASELINES / ".gitignore", ["/*/*/*.*.json", "*.tmp"])
    ensure_lines(root / paths.BASELINES / ".gitattributes", [".store/** -text -diff"])


def hidden_from_git(root: Path) -> list[str]:
    """Warns if an ignore pattern such as `.*` would leave a clone without its baselines."""
    needed = [".dvc/config", f"{paths.BASELINES}/.store/files", f"{paths.BASELINES}/s/c/side.log.json.dvc"]
    return [
        f"Git ignores files such as {path}, which a clone needs. To see why: git check-ignore -v {path}"
        for path in git.ignored(root, *needed)
    ]


def pointer_of(file: Path) -> Path:
    return file.with_name(f"{file.name}.dvc")
