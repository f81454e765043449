import json

import jsonschema
from hypothesis import given
from hypothesis import strategies as st
from jobs import REPOSITORY
from markdown_it import MarkdownIt
from records import record, report, stored, timed, verdict

from samestep import read_log
from samestep.report import comment, metrics, render, terminal
from samestep.report.comment import to_comment

FASTER = [1.25, 1.24, 1.26, 1.25, 1.25]


def case(relatives=FASTER, candidate=None, size="16", **gates):
    return timed(verdict(record(), candidate or record(), variables={"size": size}), relatives, **gates)


def test_the_comment_tells_failures_first_and_folds_the_arithmetic():
    text = to_comment(report(case(at_least=1), case(size="8", at_least=1.2, budget_ms=30)))
    assert text == (
        "### ❌ FAIL: of 4 runs, 1 failed, 0 inconclusive, 3 passed.\n\n"
        "#### Failed\n\n"
        "❌ **s (size=8) / new** misses its budget_ms gate, at 1.250x (1.229 to 1.271)\n\n"
        "- 40.00 ms a step against 50.00, over 50 steps in 5 pairs of processes. Confidence 95%, margin 2%.\n"
        "- at_least: 1.2 is met, with 1.25 measured.\n"
        "- budget_ms: 30 is missed, with 40.001 measured.\n\n"
        "```text\n# Repeat\nsnakemake --cores 8 report --config suite=s\n```\n\n"
        "#### Suites\n\n"
        "- ❌ **s** 2 cases. Against the reference: new identical in 2 cases. "
        "Speed: new faster in 2 cases, from 1.25x to 1.25x; 1 failed. "
        "Covered the first 3 steps, as asked.\n\n"
        "<details><summary>The timings</summary>\n\n"
        "```text\n"
        "Speed stats:\n"
        "CPU Name: Some CPU\n\n"
        "❌ s new time: 40.00ms (= 2000.1ms / 50, size=8), budget 30ms\n"
        "s reference time: 50.00ms (= 2500.0ms / 50, size=8)\n"
        "✔️ Relative speed: 1.250 (= 50.00ms / 40.00ms), 95% interval 1.229 to 1.271, faster, "
        "meets its minimum of 1.2x\n"
        "✔️ Numerics against the reference: identical\n\n"
        "s new time: 40.00ms (= 2000.1ms / 50, size=16)\n"
        "s reference time: 50.00ms (= 2500.0ms / 50, size=16)\n"
        "✔️ Relative speed: 1.250 (= 50.00ms / 40.00ms), 95% interval 1.229 to 1.271, faster\n"
        "✔️ Numerics against the reference: identical\n"
        "```\n\n"
        "</details>\n"
    )


def test_a_divergence_comes_before_speed_with_its_evidence_and_how_to_accept_it():
    slow, changed = case([0.5] * 5, at_least=1), verdict(record([3.0, 2.5, 1.0]), baselines=stored(record()))
    made = report(slow, changed.model_copy(update={"suite": "t"}))
    for text in (to_comment(made), terminal.summary(made)):
        told = ["diverged from its baseline", "Loss is 2.5, not 2.0", "accept-it", "is slower"]
        assert sorted(told, key=text.index) == told


def test_the_comment_is_still_read_as_speed_stats(tmp_path):
    (tmp_path / "comment.md").write_text(to_comment(report(case(at_least=1), case(size="8", at_least=2))))
    table = read_log(tmp_path / "comment.md")
    assert table[["case", "speed_mark"]].to_numpy().tolist() == [["size=8", "fail"], ["size=16", "pass"]]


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
    text = to_comment(report(crashed))
    assert ("❌ **s / new** crashed: exit code 1" in text, "Speed stats" in text) == (True, False)


def test_a_huge_report_fits_and_keeps_its_failures():
    text = to_comment(report(*[case(size="é`" * 300, at_least=1)] * 200, case(size="last", at_least=2)))
    assert comment.LIMIT - 5000 < len(text.encode()) <= comment.LIMIT
    assert text.index("size=last") < text.index("size=é")
    assert f"There are {201 - text.count('Relative speed')} more in" in text


@given(st.lists(st.sampled_from([*"|`*@<>#\n\r-", "```", "\n```\n", "<b>", "[a](b)"])).map("".join))
def test_a_users_text_changes_no_markup(text):
    def markup(size):
        crashed = record(status="crashed", cause=f"a{size}", log_tail=[size], command=f"a{size}")
        tokens = MarkdownIt().parse(to_comment(report(case(size=size, at_least=2), verdict(crashed))))
        return [child.type for token in tokens for child in [token, *(token.children or [])]]

    assert markup(text) == markup("plain")


def test_speed_meets_the_published_schema():
    files = render.files(report(case(at_least=1), case([1.0], at_least=1), case([])))
    written = json.loads(files["report.json"], parse_constant=int)
    jsonschema.validate(written, json.loads((REPOSITORY / "docs/report.schema.json").read_text()))
    assert [each["sides"][1]["speed"]["reason"] for each in written["cases"]] == [
        "measured",
        "too_few_pairs",
        "run_failed",
    ]


def test_what_was_covered_is_not_said_of_a_side_that_diverged():
    good, bad = verdict(record(), record()), verdict(record(), record([3.0, 2.5, 1.0]))
    assert "Where the numbers agree" not in to_comment(report(good))
    assert "Where the numbers agree: Covered the first 3 steps" in to_comment(report(good, bad))


def test_one_fault_in_many_runs_is_told_once():
    bad = verdict(record(), record([3.0, 2.5, 1.0]))
    cases = [bad.model_copy(update={"name": f"n-{i}"}) for i in range(4)]
    assert to_comment(report(*cases[:3])).count("Loss is 2.5") == 3
    text = to_comment(report(*cases))
    assert (text.count("Loss is 2.5"), "each of 4 runs in s" in text) == (1, True)
    assert "# Repeat (s / n-0 / new)" in text


def test_the_advice_knows_of_a_tolerance():
    text = to_comment(report(verdict(record(), record([3.0, 2.5, 1.0]), tolerance=0.01)))
    assert "widen its tolerance" in text
