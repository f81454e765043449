"""Sides that run a git revision."""

from pathlib import Path

from samestep.common import git, paths
from samestep.config.models import Candidate, Suite
from samestep.config.template import TemplateError
from samestep.run.checkouts import at_revision
from samestep.run.job import Job

WORKING_TREE = "current"


def with_working_tree(suite: Suite) -> Suite:
    """A revision with nothing to compare it with is compared with the working tree."""
    if not suite.reference.rev or suite.candidates:
        return suite
    candidate = Candidate.model_validate(suite.reference.model_dump(exclude={"rev"}, exclude_unset=True))
    return suite.model_copy(update={"candidates": {WORKING_TREE: candidate}})


def apply(job: Job, rev: str | None, root: Path, case_id: str, base: str | None) -> tuple[Job, str]:
    """The job in a checkout of the revision, and why it must be skipped, if it must."""
    if not rev:
        return job, ""
    if rev == "baseline":
        if not (commit := _of_baseline(root, case_id, base or "HEAD") or base):
            return job, "it runs the commit of the baseline, and none is committed yet"
    elif not (commit := git.commit_of(root, rev)):
        raise TemplateError(git.unknown(rev))
    return at_revision(job, root, commit, root / paths.CHECKOUTS), ""


def _of_baseline(root: Path, case_id: str, tip: str) -> str | None:
    """The last commit that changed the case's baselines. Their fingerprints name the one before it."""
    folder = f"{paths.BASELINES}/{case_id}"
    found = (git.ask(root, "log", "-1", "--format=%H %P", tip, "--", folder) or "").split()
    # The first commit of a shallow clone seems to add every file.
    if len(found) == 1 and git.is_shallow(root):
        raise TemplateError("needs the history, and this clone is shallow. Run `git fetch --unshallow`.")
    return found[0] if found else None
