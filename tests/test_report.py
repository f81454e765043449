import json
import math
import xml.etree.ElementTree as ET

import jsonschema
from hypothesis import given
from hypothesis import strategies as st
from jobs import REPOSITORY
from markdown_it import MarkdownIt
from records import record, report, shelf, verdict

from samestep.report import terminal
from samestep.report.markdown import to_markdown
from samestep.report.render import render

NAN = record([3.0, math.nan], status="nonfinite", cause="the loss is nan at step 2", log_tail=["last line"])
MIXED = report(verdict(record(), record([3.0, 2.5, 1.0]), shelf(record())), verdict(record(), NAN))
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_the_terminal_ends_with_the_failures_and_the_reports_path():
    assert terminal.summary(report(verdict(record(), record([3.0, 2.5, 1.0])))) == (
        "                     against reference   against baseline  ms/step\n"
        "PASS  s / reference  -                   -                 -\n"
        "FAIL  s / new        diverged at step 2  -                 -\n"
        "\n"
        "FAIL  s / new diverged from the reference at step 2\n"
        "      Loss is 2.5, not 2.0 (off by 2.0e-01).\n"
        "      Whether that is rounding is not known. It cannot be judged: the reference was made up.\n"
        "      Command: python train.py\n"
        "\n"
        "FAIL: of 2 runs, 1 failed, 0 inconclusive, 1 passed.\n"
        "Report: results/report.md\n"
    )


def test_markdown_has_the_verdict_first_and_failures_next():
    text = to_markdown(MIXED, {"s": "plots/s.svg"}, {})
    headings = [line for line in text.splitlines() if line.startswith(("# ", "## "))]
    assert headings[0].startswith("# ❌ FAIL")
    assert headings[1:] == ["## Failures", "## Numbers", "## Losses", "## Provenance"]
    assert "last line" in text


def test_json_is_strict_and_meets_the_published_schema(tmp_path):
    render(MIXED, tmp_path)
    stored = json.loads((tmp_path / "results/report.json").read_text(), parse_constant=int)
    jsonschema.validate(stored, json.loads((REPOSITORY / "docs/report.schema.json").read_text()))
    assert stored["cases"][1]["sides"][1]["record"]["losses"] == [3.0, "nan"]
    assert "new against baseline" in "".join(ET.parse(tmp_path / "results/plots/s.svg").getroot().itertext())


def markdown_with(text):
    crashed = record(status="crashed", cause=f"a{text}a", log_tail=[text], command=f"a{text}")
    tokens = PARSER.parse(
        to_markdown(report(verdict(record(), crashed, variables={"v": f"a{text}a"})), {}, {})
    )
    return [child for token in tokens for child in [token, *(token.children or [])]]


@given(st.lists(st.sampled_from([*"|`*_[]()<>\\#&~! \n", "```", "<b>", "&amp;", "![a](b)"])).map("".join))
def test_a_users_text_changes_no_markup(text):
    tokens = markdown_with(text)
    assert [token.type for token in tokens] == [token.type for token in markdown_with("plain")]
    assert f"v=a{text}a".replace("\n", "\\n") in [token.content for token in tokens if token.type == "text"]


def test_a_users_text_cannot_act_on_the_terminal():
    summary = terminal.summary(report(verdict(record(status="crashed", command="a\x1b[2J\rb"))))
    assert "a\\x1b[2J\\rb" in summary
