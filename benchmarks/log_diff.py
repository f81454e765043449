"""Times `samestep diff` on two logs of growing length, beside the same command at an earlier commit."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASE = "aacf3fd844382281016e104a31bc0e4591d2dcd5"
LINES = {
    "csv": "{step},{loss:.6f},{ms:.2f}",
    "json-lines": '{{"step": {step}, "loss": {loss:.6f}, "step_time_ms": {ms:.2f}}}',
    "nanogpt": "iter {step}: loss {loss:.4f}, time {ms:.2f}ms, mfu 40.25%",
    "text": "Step [{step}/9999999], Loss: {loss:.4f}, step time: {ms:.2f} ms",
}
# The earlier commit has no general reader.
PATTERN = r"Step \[(?P<step>\d+)/\d+\], Loss: (?P<loss>[^,]+), step time: (?P<step_time_ms>\S+)"


def write(path: Path, name: str, steps: int) -> None:
    """The losses are the same in every log, and the times are not."""
    losses, times = random.Random(0), random.Random(path.name)
    with path.open("w") as file:
        file.write("step,loss,step_time_ms\n" * (name == "csv"))
        for step in range(1, steps + 1):
            print(LINES[name].format(step=step, loss=2 + losses.random(), ms=200 + times.random()), file=file)


def cost(source: Path, arguments: list[str], cpu: bool) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    code = "import sys; from samestep.cli import main; sys.exit(main(sys.argv[1:]))"
    environment = os.environ | {"PYTHONPATH": str(source), "OPENBLAS_NUM_THREADS": "1"}
    began, command = time.monotonic(), [sys.executable, "-c", code, "diff", *arguments]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment).pid, 0)
    if status:
        sys.exit(f"samestep diff did not pass the logs, with the source in {source}")
    return usage.ru_utime + usage.ru_stime if cpu else time.monotonic() - began, usage.ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", type=int, nargs="*", default=[100_000, 1_000_000])
    add("--against", default=RELEASE, metavar="COMMIT")
    add("--against-up-to", type=int, default=10**6, metavar="STEPS", help="longer logs skip that commit")
    add("--formats", nargs="+", choices=LINES, default=list(LINES))
    add("--cpu", action="store_true", help="measure CPU time, for a machine that is busy")
    args = parser.parse_args()
    print("| Format | Steps | Now, s | Before, s | Times as fast | Now, MB | Before, MB |")
    print("|---" + "|--:" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        # Both sides get compiled modules, as they would have once installed.
        os.environ |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/compiled"}
        archive = subprocess.check_output(["git", "archive", args.against, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        now, before, logs = ROOT / "src", Path(folder, "src"), [f"{folder}/a.log", f"{folder}/b.log"]
        write(Path(logs[0]), "nanogpt", 10)
        for source in (now, before):  # Compiles the modules.
            cost(source, [logs[0]] * 2, args.cpu)
        for name, steps in ((name, steps) for name in args.formats for steps in args.steps):
            for log in logs:
                write(Path(log), name, steps)
            first, old = cost(now, logs, args.cpu), (float("nan"),) * 2
            if steps <= args.against_up_to:
                old = cost(before, logs + ["--pattern", PATTERN] * (name == "text"), args.cpu)
            # Around the earlier commit, so that a machine that drifts treats both alike.
            seconds = (first[0] + cost(now, logs, args.cpu)[0]) / 2
            cells = f"{seconds:.2f} | {old[0]:.2f} | {old[0] / seconds:.1f} | {first[1]:.0f} | {old[1]:.0f}"
            print(f"| {name} | {steps:,} | {cells} |".replace(" nan ", " - "), flush=True)


if __name__ == "__main__":
    main()
