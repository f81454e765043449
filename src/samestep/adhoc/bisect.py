"""Judges commits against a good one, each in a checkout of its own."""

import dataclasses
import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from samestep.adhoc.comparison import compare
from samestep.adhoc.runner import Runner
from samestep.common import git
from samestep.common.errors import UserError
from samestep.common.stored import Stored
from samestep.config.cases import Speed
from samestep.run.checkouts import at_revision
from samestep.run.job import Job, StepKind
from samestep.verify.bisection import narrow
from samestep.verify.models import Check
from samestep.verify.outcome import Outcome
from samestep.verify.speed.models import SpeedCheck

Standing = Literal["good", "bad", "skipped"]
_STANDINGS: dict[Outcome, Standing] = {"pass": "good", "fail": "bad", "inconclusive": "skipped"}


class Commit(Stored):
    commit: str
    subject: str
    is_merge: bool


class Trial(Commit):
    standing: Standing
    check: Check | SpeedCheck


class Bisection(Stored):
    """What `samestep bisect --json` prints."""

    format_version: Literal[1] = 1
    first_bad: Commit | None
    suspects: list[Commit]
    """One if it was found, several if skipped commits hide it, and none if BAD was not shown to be bad."""
    at_least: float | None
    """A commit with a lower relative speed than this counted as bad."""
    trials: list[Trial]


def commits_between(root: Path, good: str, bad: str) -> tuple[str, list[Commit]]:
    """The good commit, and those after it along the first parents."""
    first, last = git.require_commit(root, good, "GOOD"), git.require_commit(root, bad, "BAD")
    if first == last or git.ask(root, "merge-base", first, last) != first:
        raise UserError(f"GOOD must be an ancestor of BAD, and {good} is not one of {bad}.")
    # Only its descendants: a commit that lacks GOOD's changes would differ from it for that reason.
    later = set(git.text(root, "rev-list", "--ancestry-path", f"{first}..{last}").split())
    flags = ["--first-parent", "--reverse", "--no-show-signature", "--format=%H%x00%P%x00%s"]
    log = git.text(root, "log", *flags, f"{first}..{last}")
    lines = (line.split("\0") for line in log.split("\n"))
    commits = [Commit(commit=name, subject=text, is_merge=" " in parents) for name, parents, text in lines]
    return first, [each for each in commits if each.commit in later]


@dataclasses.dataclass
class Bisector:
    root: Path
    scratch: Path
    job: Job
    speed: Speed | None
    """None for numerics. With no `at_least`, one is taken from how slow BAD is."""
    step_is: StepKind | None
    may_adapt: bool
    follow_seconds: float
    on_trial: Callable[[Trial], None]

    def run(self, good: str, commits: list[Commit]) -> Bisection:
        self._reference = at_revision(self.job, self.root, good, self.scratch)
        self._runner = Runner(self.root, self.scratch / "logs")
        self._trials: list[Trial] = []
        suspects = []
        if self._is_bad(commits[-1]):
            indexes = narrow(len(commits), lambda i: self._judge(commits[i], self.speed))
            suspects = [commits[i] for i in indexes]
        first_bad = suspects[0] if len(suspects) == 1 else None
        at_least = (self.speed.at_least or None) if self.speed else None
        return Bisection(first_bad=first_bad, suspects=suspects, at_least=at_least, trials=self._trials)

    def _is_bad(self, bad: Commit) -> bool:
        if not self.speed or self.speed.at_least:
            return self._judge(bad, self.speed) == "fail"
        if self._judge(bad, dataclasses.replace(self.speed, at_least=1)) != "fail":
            return False
        # A threshold half-way between GOOD's speed and BAD's needs the fewest pairs for each verdict.
        check = self._trials[-1].check
        assert isinstance(check, SpeedCheck)
        self.speed = dataclasses.replace(self.speed, at_least=round(math.sqrt(check.relative or 1), 3))
        return True

    def _judge(self, commit: Commit, speed: Speed | None) -> Outcome:
        job = at_revision(self.job, self.root, commit.commit, self.scratch)
        jobs = [self._reference, job]
        [check] = compare(
            jobs, self._runner, not speed, speed, self.step_is, self.may_adapt, self.follow_seconds
        ).checks()
        self._trials.append(Trial(**commit.model_dump(), standing=_STANDINGS[check.outcome], check=check))
        self.on_trial(self._trials[-1])
        shutil.rmtree(self.scratch / commit.commit, ignore_errors=True)
        return check.outcome
