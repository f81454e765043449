"""Makes a virtualenv from this interpreter's packages, a folder of wheels and this checkout.

It needs only the standard library, uses no network, and changes none of this interpreter's packages.
"""

import argparse
import os
import shlex
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ["hypothesis", "pyperf", "pytest"]


def install(wheels: Path, folder: Path, requirements: list[str]) -> None:
    """Does nothing if the folder was made from the same things."""
    # Not `system_site_packages`, which misses the packages of an interpreter that is itself in a virtualenv.
    borrowed = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    files = sorted(wheels.glob("*.whl"))
    stamp, made_from = folder / "made-from", repr([sys.executable, ROOT, borrowed, files, requirements])
    if stamp.exists() and stamp.read_text() == made_from:
        return
    if folder.exists() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").exists():
        sys.exit(f"{folder} is no virtualenv, and is not replaced.")
    venv.create(folder, clear=True, symlinks=True)
    python = folder / "bin/python"
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    lines = [str(ROOT / "src"), *(f"import site; site.addsitedir({path!r})" for path in borrowed)]
    (packages / "borrowed.pth").write_text("\n".join([*lines, ""]))
    # pip runs from its wheel, for an interpreter that has none. No setting of the machine's may steer it.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    env["PIP_CONFIG_FILE"] = os.devnull
    pip = next(([str(file / "pip")] for file in files if file.name.startswith("pip-")), ["-m", "pip"])
    options = ["--quiet", "--disable-pip-version-check", "--no-index", "--find-links", str(wheels)]
    if subprocess.run([python, *pip, "install", *options, *requirements], env=env).returncode:
        sys.exit(
            f"Neither {sys.executable} nor {wheels} has what pip names above. "
            "Run `make gpu-wheels` where there is a network, and bring that folder along."
        )
    command = [str(python), "-P", "-c", "import sys; from samestep.cli import main; sys.exit(main())"]
    (folder / "bin/samestep").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (folder / "bin/samestep").chmod(0o755)
    stamp.write_text(made_from)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path)
    parser.add_argument("folder", type=Path, help="of the virtualenv")
    args = parser.parse_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    install(args.wheels.absolute(), args.folder.absolute(), [*project["dependencies"], *TOOLS])


if __name__ == "__main__":
    main()
