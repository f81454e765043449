"""Stands in for curl and wget, and does for them what probe/downloads.py does for Python.

A call that saved one file is known by its arguments. When a later start makes it, that file is put in place.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from samestep import probe
from samestep.common.files import digest, file_digest

PROGRAMS = ("curl", "wget")
_WRITE_OUT = re.compile(r"-[a-zA-Z]*w(%.*)?|--write-out|-S|--server-response")


def main(folder: str, program: str, *arguments: str) -> None:
    """`folder` is the probe's."""
    key = digest(program, arguments)
    stores = json.loads(Path(folder, probe.SETTINGS).read_bytes())["downloads"]
    # A script that asks again may be waiting for a change.
    with contextlib.suppress(FileExistsError):
        Path(folder, key).touch(exist_ok=False)
        for store in stores:
            with contextlib.suppress(OSError):
                file = Path(json.loads(Path(store, f"{key}.json").read_bytes())["file"])
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(Path(store, f"{key}.body"), file)
                return
    before = _named_files(arguments)
    code = subprocess.call([program, *arguments], close_fds=False)
    saved = _named_files(arguments).items() - before.items()
    prints_too = any(map(_WRITE_OUT.fullmatch, arguments))
    if not code and len(saved) == 1 and not prints_too:
        [(name, _)] = saved
        note = {"key": key, "size": os.path.getsize(name), "sha256": file_digest(Path(name))}
        note["ports"] = [*map(int, re.findall(r"://[^/ ]+:(\d+)", " ".join(arguments)))]
        with open(probe.output_path(folder, probe.DOWNLOADS), "a") as notes:
            print(json.dumps(note | {"about": {"file": name}}), file=notes)
    sys.exit(code if code >= 0 else 128 - code)


def _named_files(arguments: tuple[str, ...]) -> dict[str, int]:
    """The files that a call may save, and when each last changed. A URL names one by its last part."""
    words = {part for word in arguments for part in (word, word.partition("=")[2]) if part}
    names = {os.path.basename(word.partition("?")[0]) for word in words if "://" in word}
    paths = words | names | {os.path.join(folder, name) for folder in words for name in names}
    return {path: os.stat(path).st_ctime_ns for path in map(os.path.normpath, paths) if os.path.isfile(path)}
