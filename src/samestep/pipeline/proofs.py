"""Decides which verdicts, and whether the report, must be worked out again.

A proof holds a digest of all that went into some files, and their own digests.
"""

import dataclasses
import functools
import glob
import json
import os
from pathlib import Path

import samestep
from samestep.common import git, paths
from samestep.common.files import digest, file_digest, to_json, write_atomically
from samestep.config.cases import Case
from samestep.pipeline.plan import Plan


def keep(root: Path, inputs: str, files: list[str]) -> None:
    """The proof is named after the first of the files."""
    proof = {"inputs": inputs, "outputs": {path: _state(root / path) for path in files}}
    write_atomically(root / paths.PROOF.format(output=files[0]), to_json(proof))


def holds(root: Path, inputs: str, output: str) -> bool:
    recorded, files = _read(root, output)
    return recorded == inputs and all(_state(root / path) == state for path, state in files.items())


def outputs(root: Path, output: str) -> set[str]:
    return set(_read(root, output)[1])


def of_verdict(root: Path, plan: Plan, case: Case) -> str:
    files = []
    for side in case.sides:
        files.append(root / paths.RUN.format(run=case.run_id(side)))
        if side.log:
            pattern = os.path.expanduser(side.log.files or paths.RUN_LOG.format(run=case.run_id(side)))
            files += [
                root / name for name in (pattern, *sorted(glob.glob(pattern, root_dir=root, recursive=True)))
            ]
    files += sorted((root / plan.baselines_from / paths.BASELINES / case.id).glob("*"))
    states = [(os.path.relpath(file, root), _state(file)) for file in files]
    return digest(_code(), _settings(case), dataclasses.asdict(plan.remedies), states, _store(root))


def of_timed_verdict(root: Path, case: Case) -> str:
    return digest(_code(), _settings(case), _state(root / paths.VERDICT.format(case=case.id)))


def of_report(root: Path, plan: Plan) -> str:
    verdicts = [(path, _state(root / path)) for path in map(plan.final_verdict, plan.cases.values())]
    history = git.ask(root, "log", "-1", "--format=%H", "--", paths.BASELINES), git.is_shallow(root)
    return digest(
        _code(), plan.config_file, plan.strict, plan.options.model_dump(exclude={"name"}), verdicts, history
    )


def _settings(case: Case) -> str:
    """The same before and after the plan is stored, which turns a whole number of seconds into a float."""
    return json.dumps(json.loads(json.dumps(dataclasses.asdict(case)), parse_int=float))


def _read(root: Path, output: str) -> tuple[str | None, dict[str, str]]:
    try:
        proof = json.loads((root / paths.PROOF.format(output=output)).read_bytes())
        return proof["inputs"], dict(proof["outputs"])
    except (OSError, ValueError, LookupError, TypeError):
        return None, {}


def _state(file: Path) -> str:
    try:
        return file_digest(file)
    except OSError:
        return "missing"


@functools.cache
def _store(root: Path) -> str:
    """Any write to a stored copy changes its ctime, which cannot be set back."""
    files = [*(root / paths.BASELINES / ".store").rglob("*"), *(root / ".dvc").glob("config*")]
    return digest(sorted((file.name, file.stat().st_ctime_ns) for file in files if file.is_file()))


@functools.cache
def _code() -> str:
    files = Path(samestep.__file__).parent.rglob("*")
    return digest(
        [file_digest(file) for file in sorted(files) if file.suffix in (".py", ".jinja", ".css", ".js")]
    )
