"""What a baseline file holds."""

from typing import Literal

from pydantic import ValidationError

from samestep.baselines.upgrade import from_version_1
from samestep.common.files import sealed, unsealed
from samestep.common.stored import Stored
from samestep.records.models import Record
from samestep.records.seed_runs import SeedRun
from samestep.records.trace import Trace

FORMAT_VERSION = 2


class DamageError(Exception):
    """The message continues a sentence whose subject is the file."""


class NewerFormatError(DamageError):
    def __init__(self, version: object, known: int) -> None:
        super().__init__(
            f"has format version {version}, and this samestep reads up to {known}. Upgrade samestep"
        )


class Baseline(Stored):
    format_version: Literal[2] = 2
    run: str
    """suite/case/side"""
    reason: str | None
    """Why it replaced an earlier one."""
    accepted_as: str | None = None
    """The hash of the baseline whose reason this one took over, on being added for another fingerprint."""
    record: Record
    traces: list[Trace] = []
    """judge/plan/baseline.py chooses them."""
    seeds: list[SeedRun] = []
    """Its runs over seeds, in a suite with `converge`."""


def encode(baseline: Baseline) -> bytes:
    return sealed(baseline.model_dump()).encode()


def decode(content: bytes) -> Baseline:
    fields = unsealed(content)
    if fields is None:
        raise DamageError("was edited: its content does not match its seal")
    if (version := fields.get("format_version")) not in (1, FORMAT_VERSION):
        raise NewerFormatError(version, FORMAT_VERSION)
    try:
        baseline = Baseline.model_validate(from_version_1(fields) if version == 1 else fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise DamageError(f"has a bad {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except (KeyError, TypeError, ValueError) as error:
        raise DamageError(f"has a bad trace: {error!r}") from None
    record = baseline.record
    is_whole = record.steps and record.is_complete and (record.fingerprint or record.log)
    if record.status != "ok" or not is_whole:
        raise DamageError("does not hold a complete run")
    return baseline
