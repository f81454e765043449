"""Keeps host names, user names and secrets out of the text that reports and baselines quote."""

import getpass
import os
import re
import shlex
import socket
from collections.abc import Mapping
from pathlib import Path

from samestep.run.job import Job

_SECRET_NAME = re.compile(
    r"(^|[_.-])(token|secret|password|passwd|pass|key|apikey|credentials?|auth)($|[_.-])", re.IGNORECASE
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_HIDDEN = "<hidden>"
# Shorter values, such as "1" or "true", are settings. Hiding them everywhere would wreck the text.
_SHORTEST_SECRET = 6


class Scrubber:
    def __init__(self, job: Job, root: Path, env: Mapping[str, str]) -> None:
        self._job = job
        arguments = [tuple(word.split("=", 1)) for word in job.argv if "=" in word]
        arguments += [pair for pair in zip(job.argv, job.argv[1:], strict=False) if pair[0].startswith("-")]
        secrets = {
            value
            for name, value in [*env.items(), *arguments]
            if _SECRET_NAME.search(name.partition("=")[0])
            and len(value) >= _SHORTEST_SECRET
            and not value.startswith("--")
        }
        self._rules = [(re.escape(secret), _HIDDEN) for secret in sorted(secrets, key=len, reverse=True)]
        for folder, name in ((str(root), "."), (os.path.expanduser("~"), "~")):
            if folder != "/":
                self._rules.append((rf"(?<![\w.~]){re.escape(folder)}(?![\w.-])", name))
        if user := _user():
            self._rules.append((rf"(?<=[/_-]){re.escape(user)}(?=/)", "<user>"))
        host = socket.gethostname()
        for name in dict.fromkeys([host, host.partition(".")[0]]):
            self._rules.append((rf"(?<![\w./-]){re.escape(name)}(?![\w/-]|\.\w)", "<host>"))

    def text(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = re.sub(pattern, replacement, text)
        return _URL_LOGIN.sub(_HIDDEN, text)

    def command(self) -> str:
        """The job as a line for a shell in the project's folder."""
        job = self._job
        words = [f"{name}={shlex.quote(self.text(value))}" for name, value in job.env.items()]
        program = job.python if job.python and job.argv[0] in ("python", "python3") else job.argv[0]
        words += [shlex.quote(self.text(word)) for word in (program, *job.argv[1:])]
        if job.topology:
            words.insert(0, f"PET_NNODES={job.nodes} PET_NPROC_PER_NODE={job.topology.processes}")
        return ("" if job.cwd == "." else f"cd {shlex.quote(self.text(job.cwd))} && ") + " ".join(words)


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return None
