import json

import jsonschema
from hypothesis import given
from hypothesis import strategies as st
from jobs import REPOSITORY
from markdown_it import MarkdownIt
from records import record, report, timed, verdict

from samestep.report import comment, metrics, render, terminal
from samestep.report.comment import to_comment

FASTER = [1.25, 1.24, 1.26, 1.25, 1.25]


def case(relatives=FASTER, candidate=None, size="16", **gates):
    return timed(verdict(record(), candidate or record(), variables={"size": size}), relatives, **gates)


def test_the_comment_shows_its_arithmetic_and_puts_failures_first():
    text = to_comment(report(case(at_least=1), case(size="8", at_least=1.2, budget_ms=30)))
    assert text == (
        "### ❌ FAIL: of 4 runs, 1 failed, 0 inconclusive, 3 passed.\n\n"
        "```text\n"
        "Speed stats:\n"
        "CPU Name: Some CPU\n\n"
        "❌ s new time: 40.00ms (= 2000.1ms / 50, size=8), budget 30ms\n"
        "s reference time: 50.00ms (= 2500.0ms / 50, size=8)\n"
        "✔️ Relative speed: 1.250 (= 50.00ms / 40.00ms), 95% interval 1.229 to 1.271, faster, at least 1.2\n"
        "✔️ Numerics against the reference: identical\n"
        "Covered the first 3 steps. Never reached: the later steps, because the sides were not followed.\n\n"
        "s new time: 40.00ms (= 2000.1ms / 50, size=16)\n"
        "s reference time: 50.00ms (= 2500.0ms / 50, size=16)\n"
        "✔️ Relative speed: 1.250 (= 50.00ms / 40.00ms), 95% interval 1.229 to 1.271, faster\n"
        "✔️ Numerics against the reference: identical\n"
        "Covered the first 3 steps. Never reached: the later steps, because the sides were not followed.\n"
        "```\n"
    )


def test_a_speed_up_with_diverged_numerics_is_nowhere_a_win():
    diverged = report(case(candidate=record([3.0, 2.5, 1.0]), at_least=1, budget_ms=100))
    assert diverged.cases[0].sides[1].speed.outcome != "pass"
    speed_table = (
        render.files(diverged)["report.md"].decode().partition("## Speed")[2].partition("## Runs")[0]
    )
    for text in (to_comment(diverged), speed_table, terminal.summary(diverged)):
        assert "does not count" in text
        assert not any(win in text for win in ("✔️", "✅", "faster"))
    assert "relative_speed" not in str(metrics.summary(diverged))


def test_a_failure_without_a_speed_check_is_in_the_comment():
    crashed = verdict(record(), record(status="crashed", cause="exit code 1"))
    assert "❌ s new: crashed: exit code 1" in to_comment(report(case(), crashed))


def test_a_huge_report_fits_and_keeps_its_failures():
    text = to_comment(report(*[case(size="é`" * 300, at_least=1)] * 200, case(size="last", at_least=2)))
    assert comment.LIMIT - 4000 < len(text.encode()) <= comment.LIMIT
    assert text.index("size=last") < text.index("size=é")
    assert f"Left out for lack of room: {201 - text.count('Relative speed')} ✔️." in text


@given(st.lists(st.sampled_from([*"|`*@<>#\n\r", "```", "\n```\n", "<b>"])).map("".join))
def test_a_users_text_stays_inside_the_fence(text):
    tokens = MarkdownIt().parse(to_comment(report(case(size=text))))
    assert [token.type for token in tokens] == ["heading_open", "inline", "heading_close", "fence"]


def test_speed_meets_the_published_schema():
    files = render.files(report(case(at_least=1), case([1.0], at_least=1), case([])))
    stored = json.loads(files["report.json"], parse_constant=int)
    jsonschema.validate(stored, json.loads((REPOSITORY / "docs/report.schema.json").read_text()))
    assert [each["sides"][1]["speed"]["reason"] for each in stored["cases"]] == [
        "measured",
        "too_few_pairs",
        "run_failed",
    ]
