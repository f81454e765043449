"""Stands in for curl and wget, and does for them what probe/downloads.py does for Python.

Only a plain call is kept: one that saves one address as one file. Any other goes to the program as it is.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from samestep import probe
from samestep.common.files import digest, file_digest
from samestep.common.processes import shell_code
from samestep.probe import downloads

# The options that change neither the file nor what is printed as a result. A colon means a value.
_HARMLESS = {
    "curl": "-f -s -S -L -k -# -C: --fail --silent --show-error --location --insecure --progress-bar "
    "--no-progress-meter --create-dirs --retry: --retry-delay: --connect-timeout: --max-time:",
    "wget": "-q -c -nv -t: -T: --quiet --continue --no-verbose --no-check-certificate --show-progress "
    "--progress: --tries: --timeout:",
}
PROGRAMS = tuple(_HARMLESS)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def main(folder: str, program: str, *arguments: str) -> None:
    """`folder` is the probe's."""
    try:
        url, file, headers = _download_in(os.path.basename(program), arguments)
        key, port = digest(url, headers), urlsplit(url).port
        # A script that asks again may be waiting for a change.
        Path(folder, key).touch(exist_ok=False)
    except (ValueError, FileExistsError):
        os.execv(program, [os.path.basename(program), *arguments])
    for store in json.loads(Path(folder, probe.SETTINGS).read_bytes())["downloads"]:
        if (body := Path(store, f"{key}.body")).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(body, file)
            return
    if not (code := subprocess.call([program, *arguments], close_fds=False)):
        with contextlib.suppress(OSError):
            note = {"key": key, "port": port, "size": file.stat().st_size, "sha256": file_digest(file)}
            downloads.set_aside(folder, note | {"headers": {}}, str(file))
    sys.exit(shell_code(code))


def _download_in(program: str, arguments: tuple[str, ...]) -> tuple[str, Path, list[str]]:
    """The address, the file and the headers of a plain call. Raises ValueError for any other."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    for i, option in enumerate(_HARMLESS[program].split()):
        action = "store" if option.endswith(":") else "store_true"
        parser.add_argument(option.removesuffix(":"), dest=f"ignored{i}", action=action)
    parser.add_argument("url")
    parser.add_argument("-H", "--header", action="append", default=[])
    if program == "curl":
        parser.add_argument("-o", "--output", dest="file")
        parser.add_argument("-O", "--remote-name", dest="folder", action="store_const", const=".")
    else:
        parser.add_argument("-O", "--output-document", dest="file")
        parser.add_argument("-P", "--directory-prefix", dest="folder", default=".")
    asked = parser.parse_args(arguments)
    url = urlsplit(asked.url)
    is_named_by_url = asked.folder and not url.query and unquote(url.path) == url.path
    file = asked.file or (is_named_by_url and os.path.join(asked.folder, os.path.basename(url.path)))
    if url.scheme not in ("http", "https") or not file or file == "-":
        raise ValueError("it saves no download")
    # Either program may go on with a file that is there, or choose another name. mktemp's is empty.
    if os.path.lexists(file) and not (asked.file and os.path.isfile(file) and not os.path.getsize(file)):
        raise ValueError("the file exists")
    return asked.url, Path(file), asked.header
