"""What a baseline file holds."""

from typing import Literal

from pydantic import ValidationError

from samestep.common.files import sealed, unsealed
from samestep.common.stored import Stored
from samestep.records.course import Course
from samestep.records.double import Widened
from samestep.records.models import Record
from samestep.records.trace import Trace
from samestep.records.work import Work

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
    accepted_as: str | None = None
    """The hash of the baseline whose reason this one took over, on being added for another fingerprint."""
    record: Record
    trace: Trace | None = None
    """With its rounding noise measured. Absent if the run cannot be traced."""
    widened: Widened | None = None
    """Absent in the baselines of earlier releases, and if the run cannot be made in float64."""
    courses: list[Course] = []
    """Of the whole run. Empty in the baselines of earlier releases, and if following was off."""
    work: Work | None = None
    """Absent in the baselines of earlier releases, and if the run cannot be profiled."""


def encode(baseline: Baseline) -> bytes:
    return sealed(baseline.model_dump()).encode()


def decode(content: bytes) -> Baseline:
    fields = unsealed(content)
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
    is_whole = record.steps and record.is_complete and (record.fingerprint or record.log)
    if record.status != "ok" or not is_whole:
        raise DamageError("does not hold a complete run")
    return baseline
