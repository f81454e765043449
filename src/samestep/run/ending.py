"""Says how a job ended, from its exit code and the end of its log."""

import re
import signal
from pathlib import Path

TAIL_LINES = 30
_TAIL_BYTES = 256 << 10
_LINE_LENGTH = 400

_ESCAPE_CODES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_EXCEPTION = re.compile(r"(?:\[rank\d+\]: )?((?:[\w.]*(?:Error|Exception)\b|\S+: error: |cannot start ).*)")
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|can(?:'t|not) allocate memory|not enough memory|std::bad_alloc|_ALLOC_FAILED",
    re.IGNORECASE,
)
_NO_DETERMINISTIC_KERNEL = re.compile(
    r"does not have a deterministic impl|is not deterministic because|Deterministic backward for"
)


def lacks_deterministic_kernel(log: Path) -> bool:
    """Whether torch raised that error. The script may have caught it, or another rank's may follow it."""
    return any("Warning" not in line and _NO_DETERMINISTIC_KERNEL.search(line) for line in last_lines(log))


def last_lines(log: Path) -> list[str]:
    """The end of a log as a terminal would show it: no colours, and the last state of each progress bar."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        text = file.read().decode(errors="replace")
    lines = (_ESCAPE_CODES.sub("", line.rstrip("\r").rpartition("\r")[2]) for line in text.split("\n"))
    return [line.rstrip() for line in lines if line.strip()]


def shorten(line: str) -> str:
    return line if len(line) <= _LINE_LENGTH else line[:_LINE_LENGTH] + " [cut]"


def oom_kills() -> int:
    """How many processes the kernel has killed for memory since it started."""
    try:
        found = re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return 0
    return int(found[1]) if found else 0


def explain_failure(exit_code: int, lines: list[str], kernel_killed: bool) -> tuple[str, str]:
    """The status and the cause of a job that exited with an error."""
    # torchrun ends every failure with its own error, below the one that matters.
    errors = [found[1] for line in lines if (found := _EXCEPTION.match(line)) and "ChildFailed" not in line]
    cause = errors[-1] if errors else ""
    # A shell reports SIGKILL as 137, and torchrun names it in its summary.
    killed = exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL) or any("SIGKILL" in line for line in lines)
    if killed and kernel_killed:
        return "out_of_memory", "the kernel killed it"
    if _OUT_OF_MEMORY.search(cause or " ".join(lines[-3:])):
        return "out_of_memory", cause or lines[-1]
    if exit_code == -signal.SIGKILL:
        return "crashed", "killed by SIGKILL, which often means that memory ran out"
    number = abs(exit_code)
    how = f"exit code {number}" if exit_code > 0 else f"signal {number} ({signal.strsignal(number)})"
    return "crashed", f"{how}: {cause}" if cause else how
