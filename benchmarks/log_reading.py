"""Reads DLLogger text of growing size, beside a plain loop of one regex and strptime for each line."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

PLAIN = r"""
import re, sys
from datetime import datetime
line_of = re.compile(r"DLL (\S+ \S+) - Training Epoch: (\d+) Training Iteration: (\d+)  average_loss : (\S+)")
records = []
for line in open(sys.argv[1]):
    if found := line_of.search(line):
        time = datetime.strptime(found[1], "%Y-%m-%d %H:%M:%S.%f")
        records.append((time, int(found[2]), int(found[3]), float(found[4])))
"""


def write(path: Path, size: float) -> int:
    """One line in a hundred is no record."""
    generator, step, now = random.Random(0), 0, datetime(2026, 1, 1)
    with path.open("w") as file:
        while step % 10 or file.tell() < size:
            step, now = step + 1, now + timedelta(seconds=0.2 + generator.random() / 100)
            stamp = f"DLL {now.isoformat(' ', 'microseconds')} - "
            file.write(
                f"{stamp}Training Epoch: 0 Training Iteration: {step}  "
                f"average_loss : {2 + generator.random()}  step_loss : {2 + generator.randrange(512) / 512}  "
                f"learning_rate : {generator.random() / 1000} \n"
            )
            if step % 100 == 0:
                file.write(f"{stamp}PARAMETER loss_scale : 65536.0 \n")
    return step


def cost(*command: str) -> tuple[float, float]:
    """Seconds, and peak bytes."""
    began = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.monotonic() - began, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=float, nargs="*", default=[0.01, 100, 1000])
    samestep = str(Path(sys.executable).with_name("samestep"))
    print("| MB | Records | samestep read, s | Plain loop, s | Times as fast | Peak MB | Plain loop, MB |")
    print("|--:" * 7 + "|")
    for megabytes in parser.parse_args().megabytes:
        with tempfile.TemporaryDirectory() as folder:
            records = write(path := Path(folder, "log"), megabytes * 1e6)
            # Around the plain loop, so that a machine that drifts treats both alike.
            ours = [samestep, "read", str(path)]
            before, plain, after = cost(*ours), cost(sys.executable, "-c", PLAIN, str(path)), cost(*ours)
        seconds = (before[0] + after[0]) / 2
        print(
            f"| {megabytes:g} | {records:,} | {seconds:.2f} | {plain[0]:.2f} | {plain[0] / seconds:.1f} "
            f"| {after[1] / 1e6:.0f} | {plain[1] / 1e6:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
