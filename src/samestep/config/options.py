"""What `--config` takes."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from samestep.config.cases import Device


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    suite: str | None = None
    """Run only these suites, separated by commas."""
    case: str | None = None
    """Run only the cases with these values, such as batch_size=16, or of this name."""
    device: Device | None = None
    """Overrides the config's `device`."""
    strict: bool | None = None
    """Overrides the config's `strict`."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Overrides each suite's `threads`."""
    python: str | None = None
    """Overrides each suite's `python`."""
    corpus: str | None = None
    """Overrides the config's `corpus`."""
    accept: str | None = None
    """The reason for replacing baselines that differ."""
    against: str | None = None
    """A git tag or commit whose baselines are used."""
    base: str | None = None
    """The branch that this one would be merged into. `rev: baseline` means the baseline's commit there."""
    experiment: str | None = None
    """The row that serving suites get in their tables. Default: the suite's name."""
    name: str | None = None
    """What `publish` calls the report."""

    def what_is_run(self) -> dict[str, str]:
        given = self.model_dump(include={"suite", "case", "device", "threads", "python"}, exclude_none=True)
        return {key: str(value) for key, value in given.items()}
