import json
import math
import xml.etree.ElementTree as ET

import jsonschema
from hypothesis import given
from hypothesis import strategies as st
from jobs import REPOSITORY
from markdown_it import MarkdownIt
from records import record, report, stored, verdict

from samestep.report import overview, render, story, terminal
from samestep.report.junit import to_junit
from samestep.report.markdown import template
from samestep.report.sections import Section
from samestep.report.tables import runs

NAN = record([3.0, math.nan], status="nonfinite", cause="the loss is nan at step 2", log_tail=["last line"])
MIXED = report(verdict(record(), record([3.0, 2.5, 1.0]), stored(record())), verdict(record(), NAN))
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_the_terminal_tells_the_failures_then_the_suites_and_the_reports_path():
    assert terminal.summary(report(verdict(record(), record([3.0, 2.5, 1.0])))) == (
        "FAIL  s / new diverged from the reference at step 2\n"
        "      Loss is 2.5, not 2.0 (off by 2.0e-01).\n"
        "      Repeat: snakemake --cores 8 report --config suite=s\n"
        "      If that is intended, make it the reference or give it a tolerance in config.yaml.\n"
        "\n"
        "FAIL  s  Against the reference: new diverged.\n"
        "\n"
        "FAIL: of 2 runs, 1 failed, 0 inconclusive, 1 only served as a reference.\n"
        "Report: results/report.html and results/report.md\n"
    )


def test_the_terminal_stays_short_however_many_cases_there_are():
    good = verdict(record(), record())
    bad = [verdict(record(), record([3.0, 2.5 + i, 1.0])) for i in range(25)]
    cases = [(bad[i] if i < 25 else good).model_copy(update={"name": f"n-{i}"}) for i in range(500)]
    assert len(terminal.summary(report(*cases[25:])).splitlines()) == 5
    text = terminal.summary(report(*cases))
    assert "FAIL  15 more, which the report lists" in text
    assert "500 cases. Against the reference: new diverged in 25 cases, new identical in 475 cases." in text


def test_one_fault_against_an_older_revision_and_the_baseline_is_told_once():
    case = verdict(record(revision="b" * 40), record([3.0, 2.5, 1.0]), stored(record()))
    side, own = (
        case.sides[1],
        {"details": ["fc.weight is off"], "remedy": "accept-it", "repeat": "cd checkout"},
    )
    checks = {
        name: getattr(side, name).model_copy(update=own) for name in ("against_reference", "against_baseline")
    }
    case = case.model_copy(update={"sides": [case.sides[0], side.model_copy(update=checks)]})
    [[notice]] = [chapter.notices for chapter in story.chapters(report(case))]
    assert notice.details == ["fc.weight is off", "It also diverged from its baseline at step 2."]
    assert notice.command == "snakemake --cores 8 report --config suite=s"


def test_the_command_that_repeats_a_case_keeps_the_options():
    case = verdict(record()).model_copy(update={"name": "size-1+kind-a"})
    made = report(case, command="snakemake report --configfile 'a b.yaml' --config threads=2")
    assert story.repeat_command(made, case) == f"{made.command} suite=s case=size-1+kind-a"


def test_markdown_has_the_verdict_first_and_failures_next():
    text = render.files(MIXED)["report.md"].decode()
    headings = [line for line in text.splitlines() if line.startswith(("# ", "## "))]
    assert headings[0].startswith("# ❌ FAIL")
    assert headings[1:] == ["## Failed", "## Suites", "## Runs", "## Coverage", "## Losses", "## Provenance"]
    assert "last line" in text


def test_json_is_strict_and_meets_the_published_schema():
    files = render.files(MIXED)
    stored = json.loads(files["report.json"], parse_constant=int)
    jsonschema.validate(stored, json.loads((REPOSITORY / "docs/report.schema.json").read_text()))
    assert stored["cases"][1]["sides"][1]["record"]["losses"] == [3.0, "nan"]
    assert "new against baseline" in "".join(ET.fromstring(files["plots/losses.2.svg"]).itertext())


def markdown_with(text):
    crashed = record(status="crashed", cause=f"a{text}a", log_tail=[text], command=f"a{text}")
    made = report(verdict(record(), crashed).model_copy(update={"name": f"v=a{text}a"}))
    tokens = PARSER.parse(
        template("report.md.jinja").render(
            report=made,
            chapters=story.chapters(made),
            suites=overview.suites(made),
            sections=[Section("Runs", [runs(made)])],
        )
    )
    return [child for token in tokens for child in [token, *(token.children or [])]]


@given(st.lists(st.sampled_from([*"|`*_[]()<>\\#&~! \n", "```", "<b>", "&amp;", "![a](b)"])).map("".join))
def test_a_users_text_changes_no_markup(text):
    tokens = markdown_with(text)
    assert [token.type for token in tokens] == [token.type for token in markdown_with("plain")]
    assert f"s / v=a{text}a / new".replace("\n", "\\n") in [
        token.content for token in tokens if token.type == "text"
    ]


def test_a_users_text_cannot_act_on_the_terminal():
    summary = terminal.summary(report(verdict(record(status="crashed", command="a\x1b[2J\rb"))))
    assert "a\\x1b[2J\\rb" in summary


def test_junit_counts_nothing_inconclusive_as_passed():
    cases = [verdict(record(), NAN), verdict(record(), baselines=stored())]
    for strict, failures, skipped in ((False, "1", "1"), (True, "2", "0")):
        top = ET.fromstring(to_junit(report(*cases, strict=strict)))
        assert [top.get(name) for name in ("tests", "failures", "skipped")] == ["3", failures, skipped]
        assert "the loss is nan at step 2" in top.find(".//failure").get("message")


@given(st.text(max_size=12))
def test_junit_stays_well_formed_whatever_a_log_holds(text):
    crashed = record(status="crashed", cause=text, log_tail=[f"]]></failure>{text}"])
    [failure] = ET.fromstring(to_junit(report(verdict(crashed, variables={"v": text})))).iter("failure")
    assert "]]></failure>" in failure.text


def test_a_run_that_was_only_measured_is_nowhere_called_a_pass():
    alone = report(verdict(record()))
    texts = {name: content.decode() for name, content in render.files(alone).items()}
    for text in (terminal.summary(alone), texts["report.md"], texts["comment.md"]):
        assert "MEASURED: 1 run measured. Nothing was checked." in text
        assert "pass" not in text.lower()
    assert "≈ measured</span> 1 run measured. Nothing was checked." in texts["report.html"]
    assert (
        ET.fromstring(texts["junit.xml"]).find(".//skipped").get("message") == "measured: nothing was checked"
    )
    mixed = report(verdict(record()), verdict(record(), record()))
    assert "PASS: 2 of 2 runs passed. 1 more was only measured." in terminal.summary(mixed)
