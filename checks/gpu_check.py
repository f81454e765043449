"""Checks samestep on this machine's GPUs, part by part, and adds each result to one file."""

import argparse
import dataclasses
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from gpu_parts import PARTS, ROOT, Setting

from samestep.common.files import digest, file_digest, to_json, write_atomically

SECONDS = 500
"""With the installation, a part then takes less than 10 minutes."""
CODE = ["config.yaml", "benchmarks/**/*.py", "checks/*.*", "src/**/*.py", "workflow/**/*.*", "workloads/*.py"]
# In another process, so that this one is no neighbour on the GPU.
_ASK_TORCH = """
import json, torch
gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count() * torch.cuda.is_available())]
print(json.dumps({"torch": torch.__version__, "cuda": torch.version.cuda, "gpus": gpus}))
"""


def machine() -> dict[str, Any]:
    answer = json.loads(subprocess.check_output([sys.executable, "-c", _ASK_TORCH]).splitlines()[-1])
    return {**answer, "python": platform.python_version(), "cores": len(os.sched_getaffinity(0))}


def code_digest() -> str:
    """Not the commit, because a copy may have edits, or no git."""
    return digest([file_digest(file) for pattern in CODE for file in sorted(ROOT.glob(pattern))])[:12]


def earlier_results(file: Path) -> dict[str, Any]:
    results = json.loads(file.read_bytes()) if file.exists() else {}
    if not isinstance(results, dict) or not all(
        isinstance(each, dict) and {"outcome", "summary", "code", "machine"} <= set(each)
        for each in results.values()
    ):
        raise ValueError("it holds something else")
    return results


def overview(results: dict[str, Any], circumstances: dict[str, Any]) -> list[str]:
    def line(result: dict[str, Any]) -> str:
        other = [name for name, value in circumstances.items() if result[name] != value]
        notes = [] if result["machine"]["gpus"] else ["rehearsed on CPU"]
        notes += [f"other {name}" for name in other]
        return f"{result['outcome']:<13}{result['summary']}" + (f" ({', '.join(notes)})" if notes else "")

    return [f"{name:<21}{line(results[name]) if name in results else 'not run'}" for name in PARTS]


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(PARTS)}")
    parser.add_argument("--rehearse", action="store_true", help="run on CPU, with the presets made small")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="for each part; default: %(default)s")
    parser.add_argument("--results", type=Path, default=ROOT / "results/gpu-check.json", metavar="FILE")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. The parts are: {' '.join(PARTS)}")
    try:
        results = earlier_results(args.results)
    except (OSError, ValueError) as error:
        parser.error(f"{args.results} cannot be added to: {error}")
    if args.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    circumstances: dict[str, Any] = {"code": code_digest(), "machine": machine()}
    device = "cpu" if args.rehearse else "cuda"
    if device == "cuda" and not circumstances["machine"]["gpus"]:
        parser.error("torch finds no GPU. To try the check on CPU, pass --rehearse")
    kept, names = ROOT / ".cache/gpu-check" / digest(circumstances)[:12], args.parts or list(PARTS)
    for name in names:
        print(f"{name} ...", flush=True)
        began, started_at = time.monotonic(), datetime.now(UTC).isoformat(timespec="seconds")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            found = PARTS[name](Setting(device, args.seconds, Path(scratch), kept))
        times = {"started_at": started_at, "seconds": round(time.monotonic() - began)}
        results[name] = times | circumstances | dataclasses.asdict(found)
        write_atomically(args.results, to_json(results))
        if found.outcome == "fail":
            print(*found.output.splitlines()[-40:], sep="\n")
        print(f"{name}: {found.outcome} after {times['seconds']} s", flush=True)
    print("", *overview(results, circumstances), "", f"All output is in {args.results}.", sep="\n")
    return int(any(results[name]["outcome"] == "fail" for name in names))


if __name__ == "__main__":
    # As an exception, so that the part that is under way is ended too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    raise SystemExit(main())
