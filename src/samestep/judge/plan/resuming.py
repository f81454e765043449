"""Finds a checkpoint, and has the run that resumes from it compared with the run that went through."""

import re
from dataclasses import replace

from samestep.judge.plan.later_steps import require_end, require_sound
from samestep.judge.plan.traces import Source, Traces, course_of, replay
from samestep.records.course import Course
from samestep.run.spec import MOST_STEPS, Plan, Spec
from samestep.verify.models import Finding, unknown
from samestep.verify.whole_run.resume import compare_resumed

_AFTER_RESUMING = 10
_LADDER = [Spec(), Spec(wide=True), Spec(wide=True, damped=True)]


def judge_resuming(traces: Traces, resumed: Source, commands: tuple[list[str], list[str]]) -> Finding:
    """`traces` has the side that goes through."""
    [whole] = traces.followed(Spec())
    require_sound(traces, scout := course_of(whole), "it")
    if not (step := checkpoint_to_resume(scout, *commands)):
        why = "before its last step" if scout.end == "finished" else f"in its first {scout.steps:,} steps"
        return unknown(
            "not_resumed", f"could not be resumed: it wrote no checkpoint, outside the writable paths, {why}"
        )
    for spec in _LADDER:
        through, own = _runs(traces, resumed, spec, replay(scout), step)
        if through.steps > step and (written := last_written(through, own, step)) < step:
            through, own = _runs(traces, resumed, spec, replay(scout), step := written)
        found, may_be_rounding = compare_resumed(through, own, step, replace(spec, width=traces.width))
        if not may_be_rounding:
            break
    if found.agrees:
        require_end(traces, traces.live, whole, "resumes as the run that went through goes on, but that")
    return found


def _runs(traces: Traces, resumed: Source, spec: Spec, plan: Plan, step: int) -> tuple[Course, Course]:
    near = range(step, step + _AFTER_RESUMING + 1)
    plan = replace(plan.also_computing(near), last=max(plan.last, near.stop))
    # The run that resumes counts its steps anew, so nothing may depend on their numbers.
    plan = replace(plan, stands_still=True, single_steps=MOST_STEPS)
    through = course_of(
        traces.one(traces.live, replace(spec, compiled=False, plan=replace(plan, keep_after=step)))
    )
    later = Plan(
        last=plan.last - step,
        leading=plan.leading - step,
        chosen=tuple(each - step for each in plan.chosen if each > step),
        validations=tuple((each - step, calls) for each, calls in plan.validations if each > step),
        stands_still=True,
        single_steps=MOST_STEPS,
        resumes=True,
    )
    return through, course_of(traces.one(resumed, replace(spec, compiled=False, plan=later)))


def checkpoint_to_resume(scout: Course, first: list[str], second: list[str]) -> int | None:
    """The step by which each kind of file is written, of those whose paths the second command names best."""
    before, now = (set(re.split(r"[\s=/'\"]+", " ".join(argv))) for argv in (first, second))
    written = {step: files for step, files in (scout.restart.files if scout.restart else {}).items() if step}
    files = sorted((step, file) for step, own in written.items() for file in own)
    named = {file: len((now - before).intersection(file.split("/")[1:])) for _, file in files}
    most = max(named.values(), default=0)
    kinds = {re.sub(r"\d+", "", file): step for step, file in files[::-1] if named[file] == most}
    return max(kinds.values(), default=min(written, default=None))


def last_written(through: Course, resumed: Course, step: int) -> int:
    """The step of what the resumed run loaded. That is earlier, if another kind of file was waited for."""
    assert through.restart
    assert resumed.restart
    files, loaded = through.restart.files, resumed.restart.loaded.keys()
    return max((each for each in files if 0 < each <= step and loaded & files[each]), default=step)
