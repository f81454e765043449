"""The table that turns the finding on an obligation into an outcome."""

from collections.abc import Iterable
from typing import assert_never

from samestep.judge.comparisons import AnyFinding, RunFinding
from samestep.judge.obligations import Obligation, obligations
from samestep.verify.baselines import Waiver
from samestep.verify.models import Finding
from samestep.verify.outcome import Outcome, worst
from samestep.verify.speed.models import SpeedFinding


def outcome(obligation: Obligation, finding: AnyFinding, waivers: Iterable[Waiver] = ()) -> Outcome:
    """`waivers` are those of the baseline that the run matches."""
    match finding:
        case None:
            return "inconclusive"
        case Finding():
            return "pass" if waiver_for(obligation, finding, waivers) else _of_numbers(obligation, finding)
        case SpeedFinding():
            return _of_speed(obligation, finding)
        case _:
            return _of_run(obligation, finding)


def waiver_for(obligation: Obligation, finding: Finding, waivers: Iterable[Waiver]) -> Waiver | None:
    """The waiver that the finding needs in order to pass, if there is one."""
    # A run that cannot be compared with a revision may be next time. An old baseline never changes.
    waivable = ("fail", "inconclusive") if obligation.kind == "base" else ("fail",)
    if _of_numbers(obligation, finding) not in waivable:
        return None
    return next((waiver for waiver in waivers if waiver.from_digest == obligation.revision), None)


def _of_numbers(obligation: Obligation, finding: Finding) -> Outcome:
    match finding.verdict:
        case "identical":
            return "pass"
        case "equivalent":
            return "fail" if obligation.demand == "identical" and not finding.other_fingerprint else "pass"
        case "diverged":
            return "fail"
        case "inconclusive":
            fails = {
                "baseline_damaged": True,
                "steps_differ": True,
                "run_failed": obligation.case.must_run,
                # Running out of memory misses any gate on speed or memory.
                "no_room": obligation.kind != "baseline" and obligation.side.speed is not None,
            }
            return "fail" if fails.get(finding.reason) else "inconclusive"
        case other:
            assert_never(other)


def _of_speed(obligation: Obligation, finding: SpeedFinding) -> Outcome:
    if finding.failed_side and obligation.case.must_run:
        return "fail"
    own: Outcome = "pass" if finding.reason == "measured" else "inconclusive"
    return worst([own, *(gate.outcome for gate in finding.gates)])


def _of_run(obligation: Obligation, finding: RunFinding) -> Outcome:
    match finding:
        case "ran":
            # A reference has no check of its own. It has done its part if something is checked against it.
            is_reference = obligation.side is obligation.case.sides[0]
            is_used = any(each.kind in ("reference", "speed") for each in obligations(obligation.case))
            return "pass" if is_reference and is_used else "measured"
        case "ends_sweep":
            return "measured"
        case "skipped" | "disturbed":
            return "inconclusive"
        case "failed":
            return "fail" if obligation.case.must_run else "inconclusive"
        case other:
            assert_never(other)
