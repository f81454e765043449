"""Keeps host names, user names and secrets out of the text that reports and baselines quote."""

import os
import re
import shlex
import socket
from collections.abc import Mapping
from pathlib import Path

from samestep.run import checkouts
from samestep.run.environment import SHIMS, interpreter, user_name
from samestep.run.job import Job

_SECRET_NAME = re.compile(
    r"(^|[_.-])(token|secret|password|passwd|pass|key|apikey|credentials?|auth)($|[_.-])", re.IGNORECASE
)
_URL_LOGIN = r"(?<=://)[^/\s@]+(?=@)"
HIDDEN = "<hidden>"
# Shorter values, such as "1" or "true", are settings. Hiding them everywhere would wreck the text.
_SHORTEST_SECRET = 6


class Scrubber:
    def __init__(self, job: Job, root: Path, env: Mapping[str, str]) -> None:
        self._job, self._root = job, root
        arguments = [tuple(word.split("=", 1)) for word in job.argv if "=" in word]
        arguments += [pair for pair in zip(job.argv, job.argv[1:], strict=False) if pair[0].startswith("-")]
        secrets = {
            value
            for name, value in [*env.items(), *arguments]
            if _SECRET_NAME.search(name.partition("=")[0])
            and len(value) >= _SHORTEST_SECRET
            and not value.startswith("--")
        }
        # Each rule is a pattern, what replaces it in text, and what replaces it in a command.
        rules = [(re.escape(secret), HIDDEN, HIDDEN) for secret in sorted(secrets, key=len, reverse=True)]
        cwd = (root / job.cwd).resolve()
        # From a folder outside the project, the way back would spell out the folders above the project.
        way_back = os.path.relpath(root, cwd) if cwd.is_relative_to(root) else str(root)
        for folder, *names in ((str(root), ".", way_back), (os.path.expanduser("~"), "~", "\0HOME\0")):
            if folder != "/":
                rules.append((rf"(?<![\w.~]){re.escape(folder)}(?![\w.-])", names[0], names[1]))
        rules.append((rf"(?<=[/_-]){re.escape(user_name())}(?=/)", "<user>", "\0USER\0"))
        host = socket.gethostname()
        for name in dict.fromkeys([host, host.partition(".")[0]]):
            rules.append((rf"(?<![\w./-]){re.escape(name)}(?![\w/-]|\.\w)", "<host>", "<host>"))
        self._rules = [*rules, (_URL_LOGIN, HIDDEN, HIDDEN)]

    def text(self, text: str) -> str:
        for pattern, replacement, _ in self._rules:
            text = re.sub(pattern, replacement, text)
        return text

    def command(self) -> str:
        """The job as a line that runs in a shell in the project's folder."""
        job, argv = self._job, self._job.argv
        words = [f"{name}={self._shell_word(value)}" for name, value in job.env.items()]
        if job.python and argv[0] in SHIMS:
            argv = [interpreter(job.python, self._root), *SHIMS[argv[0]], *argv[1:]]
        words += map(self._shell_word, argv)
        if job.topology:
            words.insert(0, f"PET_NNODES={job.nodes} PET_NPROC_PER_NODE={job.topology.processes}")
        cwd = self._shell_word(checkouts.relative(job.cwd, self._root))
        return " ".join(words) if cwd == "." else f"(cd {cwd} && {' '.join(words)})"

    def _shell_word(self, word: str) -> str:
        for pattern, _, replacement in self._rules:
            word = re.sub(pattern, replacement.replace("\\", r"\\"), word)
        # Every second part is the name of a variable, which the shell must expand.
        parts = enumerate(word.split("\0"))
        return "".join(f'"${part}"' if i % 2 else part and shlex.quote(part) for i, part in parts) or "''"
