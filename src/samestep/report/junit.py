"""junit.xml: a test suite for each suite, and a test case for each run."""

from xml.etree import ElementTree

from samestep.common.text import spelt
from samestep.judge.report import Report, is_error
from samestep.report import names, story
from samestep.verify.models import CaseVerdict, SideVerdict

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(report: Report) -> str:
    top, suites = ElementTree.Element("testsuites", name="samestep"), dict[str, ElementTree.Element]()
    for case in report.cases:
        if case.suite not in suites:
            suites[case.suite] = ElementTree.SubElement(top, "testsuite", name=case.suite)
        suites[case.suite].extend([_test(case, side, report.strict) for side in case.sides])
    for group in (top, *suites.values()):
        for name, tag in _COUNTED.items():
            group.set(name, str(len(group.findall(f".//{tag}"))))
    ElementTree.indent(top)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(top, encoding="unicode")}\n'


def _test(case: CaseVerdict, side: SideVerdict, strict: bool) -> ElementTree.Element:
    name = spelt(f"{side.name} [{names.variables(case)}]" if case.variables else side.name)
    test = ElementTree.Element("testcase", classname=case.suite, name=name)
    if side.outcome != "pass":
        # JUnit has no other outcome. What is inconclusive or only measured is skipped, and not passed.
        tag = "failure" if is_error(side.outcome, strict) else "skipped"
        found = story.side_notices(case.run_id(side), side, side.outcome)
        message = f"{side.outcome}: {'; '.join(each.summary for each in found) or 'nothing was checked'}"
        lines = [line for each in found for line in (each.summary, *each.details, *(each.log_tail or []))]
        ElementTree.SubElement(test, tag, message=spelt(message)).text = "\n".join(map(spelt, lines))
    return test
