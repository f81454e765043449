"""What the launcher is asked to run."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Job:
    """Paths are absolute, or relative to the project. The command and `inputs` are relative to `cwd`."""

    argv: list[str]
    steps: int
    python: str | None = None
    cwd: str = "."
    env: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    device: str = "cpu"
    threads: int = 1
    timed: bool = True
    timeout: float = 600.0
