"""What a baseline file holds, and the seal that tells an edit from another version."""

import json
from typing import Any, Literal

from pydantic import ValidationError

from samestep.common.files import digest, to_json
from samestep.common.stored import Stored
from samestep.records.models import Record
from samestep.records.trace import Trace

FORMAT_VERSION = 1


class DamageError(Exception):
    """The message continues a sentence whose subject is the file."""


class NewerFormatError(DamageError):
    def __init__(self, version: object, known: int) -> None:
        super().__init__(
            f"has format version {version}, and this samestep reads up to {known}. Upgrade samestep"
        )


class Baseline(Stored):
    format_version: Literal[1] = 1
    run: str
    """suite/case/side"""
    reason: str | None
    """Why it replaced an earlier one."""
    record: Record
    trace: Trace | None = None
    """Calibrated. Absent if the run cannot be traced."""


def encode(baseline: Baseline) -> bytes:
    fields = json.loads(to_json(baseline.model_dump()))
    return to_json({**fields, "seal": digest(fields)}).encode()


def is_sealed(content: bytes) -> bool:
    """Whether samestep wrote this, as opposed to a person or a failing disk."""
    return _unseal(content) is not None


def decode(content: bytes) -> Baseline:
    fields = _unseal(content)
    if fields is None:
        raise DamageError("was edited: its content does not match its seal")
    if (version := fields.get("format_version")) != FORMAT_VERSION:
        raise NewerFormatError(version, FORMAT_VERSION)
    try:
        baseline = Baseline.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise DamageError(f"has a bad {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    record = baseline.record
    placed = record.fingerprint or record.log
    if record.status != "ok" or not placed or not 0 < len(record.losses) == record.steps:
        raise DamageError("does not hold a complete run")
    return baseline


def _unseal(content: bytes) -> dict[str, Any] | None:
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict):
        return None
    seal = fields.pop("seal", None)
    return fields if seal == digest(fields) else None
