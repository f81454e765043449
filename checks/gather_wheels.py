"""Gathers the wheels that `make gpu-check` needs on a machine that has torch and no network."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
WHEELS = ROOT / ".wheels"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
# Nothing but torch needs these, and it brings its own.
WITH_TORCH = {"torch", "sympy", "mpmath"}
FOR_THE_CHECK = {"hypothesis", "iniconfig", "pluggy", "pyperf", "pytest", "sortedcontainers"}
# These are pure Python, and are published without a wheel.
SOURCE_ONLY = {"antlr4-python3-runtime", "connection-pool"}
NEWEST_GLIBC = 28
"""The minor version that torch's own wheels demand."""


def pins(file: str) -> dict[str, str]:
    lines = re.findall(r"(?m)^([\w.-]+)==(\S+)", (ROOT / "envs" / file).read_text())
    return {canonicalize_name(name): f"{name}=={version}" for name, version in lines}


def requirements(torch: Version, without: Iterable[str]) -> dict[str, str]:
    tools = pins("requirements-dev.txt")
    needed = pins("requirements.txt") | {name: tools[name] for name in FOR_THE_CHECK}
    # Each release of torchvision works with one release of torch.
    needed |= {"pip": "pip", "torchvision": f"torchvision==0.{torch.minor + 15}.{torch.micro}"}
    left_out = set(map(canonicalize_name, without))
    if unknown := left_out - set(needed):
        raise ValueError(f"--without names {', '.join(sorted(unknown))}, which the check does not need")
    return {name: line for name, line in needed.items() if name not in left_out | WITH_TORCH}


def gather(needed: dict[str, str], python: str, processor: str, folder: Path) -> None:
    # pip takes no wheel for an older glibc unless it is named.
    systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, NEWEST_GLIBC + 1))]
    target = [f"--python-version={python}", *(f"--platform={system}_{processor}" for system in systems)]
    if published := [line for name, line in needed.items() if name not in SOURCE_ONLY]:
        download = ["download", "--no-deps", "--only-binary=:all:", f"--dest={folder}"]
        subprocess.run([*PIP, *download, *target, *published], check=True)
    if built := [line for name, line in needed.items() if name in SOURCE_ONLY]:
        subprocess.run([*PIP, "wheel", "--no-deps", f"--wheel-dir={folder}", *built], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="that machine's; default: %(default)s")
    parser.add_argument("--torch", type=Version, default="2.11.0", help="default: %(default)s")
    parser.add_argument("--processor", default="x86_64", help="default: %(default)s")
    parser.add_argument("--without", nargs="+", default=[], metavar="PACKAGE", help="those that it has")
    args = parser.parse_args()
    try:
        needed = requirements(args.torch, args.without)
    except ValueError as error:
        parser.error(str(error))
    (ROOT / ".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / ".cache") as scratch:
        try:
            gather(needed, args.python, args.processor, new := Path(scratch, "wheels"))
        except subprocess.CalledProcessError:
            sys.exit(f"pip could not gather the wheels, so {WHEELS} is as it was.")
        shutil.rmtree(WHEELS, ignore_errors=True)
        new.rename(WHEELS)
    sizes = [wheel.stat().st_size for wheel in WHEELS.iterdir()]
    print(f"{WHEELS} has {len(sizes)} wheels, of {sum(sizes) / 2**20:.1f} MiB in all.")


if __name__ == "__main__":
    main()
