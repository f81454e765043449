"""report.html, in Chromium."""

import itertools

import pytest
from pages import CHROMIUM, FAULTS, FLAGS, UNFOLD
from playwright.sync_api import sync_playwright
from records import record, report, stored, timed, verdict

from samestep.common.files import write_together
from samestep.report.page import to_page
from samestep.report.sections import sections
from samestep.verify.history import History, Version, drift, figures, machine

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH, and SAMESTEP_CHROMIUM is not set")

MARKUP = "</pre></script></text></svg><img src=x onerror=\"document.title='run'\">&amp;<b>$x$"
PIXELS = """(all) => all.map((each) =>
  parseFloat(getComputedStyle(each).fontSize) * Math.hypot(each.getScreenCTM().a, each.getScreenCTM().b))"""
CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, i) => sum + part * [0.2126, 0.7152, 0.0722][i], 0.05);
  const paper = light(getComputedStyle(document.body).backgroundColor);
  const inks = [...document.querySelectorAll("h1, .mark, a, td, th, .note, ins, del, svg text")].map((each) =>
    light(getComputedStyle(each)[each.tagName === "text" ? "fill" : "color"]));
  return [paper, Math.min(...inks.map((ink) => Math.max(ink / paper, paper / ink)))];
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    def show(made, fragment="", is_plotted=True, **settings):
        parts = sections(made) if is_plotted else []
        write_together({tmp_path / "report.html": to_page(made, parts)})
        page = browser.new_page(**settings)
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on(
            "request", lambda request: request.url.endswith((".html", ".log")) or trouble.append(request.url)
        )
        page.goto((tmp_path / "report.html").as_uri() + fragment)
        return page

    trouble = []
    yield show
    assert not trouble


def named(case, name, **variables):
    return case.model_copy(update={"name": name, "variables": variables})


def history(text):
    runs = [record([3, 2, last]) for last in (1, 2)]
    versions = [
        Version(
            commit="a" * 40,
            accepted_by=text,
            date="2026-01-02",
            reason=text,
            current=run is runs[-1],
            fingerprint="cpu",
            machine=machine(run),
            steps=run.steps,
            figures=figures(run),
            drift=drift(run, runs[:i]),
        )
        for i, run in enumerate(runs)
    ]
    return History(run="s/good/new", versions=versions, against_oldest=None, gaps=[])


def accepted(case, reason):
    check = case.sides[1].against_reference
    check = check.model_copy(update={"reason": "accepted", "outcome": "pass", "summary": reason})
    sides = [case.sides[0], case.sides[1].model_copy(update={"against_reference": check, "outcome": "pass"})]
    return case.model_copy(update={"suite": "tuned", "sides": sides, "outcome": "pass"})


def mixed(text="plain"):
    crashed = record(status="crashed", cause=text, log_tail=[text], command=text)
    changed = record(command=f"python train.py --fast {text}", torch=text)
    good = timed(verdict(record(log_tail=["the last line"]), changed), [1.2, 1.3] * 3, at_least=0.9)
    return report(
        named(good, "good"),
        named(verdict(record(), crashed, stored()), text.replace("/", "_"), size=text),
        accepted(verdict(record(), record([3.0, 2.5, 1.0])), text),
        history=[history(text)],
    )


def matrix(*sizes):
    """Every tenth case fails."""
    good, bad = verdict(record(), record()), verdict(record(), record([3.0, 2.5, 1.0]))
    cells = itertools.product(*([*map(str, range(1, size + 1))] for size in sizes))
    axes = ("batch_size", "level", "scale")
    return report(
        *(
            named(bad if i % 10 == 0 else good, f"n-{i}", **dict(zip(axes, cell, strict=False)))
            for i, cell in enumerate(cells)
        )
    )


def faults(page):
    """At both widths, as the page opens and with everything unfolded."""
    found = []
    for is_unfolded, width in itertools.product((False, True), (400, 1300)):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate(UNFOLD if is_unfolded else "0", 30)
        found += [f"{width}: {each}" for each in page.evaluate(FAULTS)]
    return found


def test_the_answer_comes_first_and_leads_to_its_case(show, tmp_path):
    (tmp_path / "logs/s/good").mkdir(parents=True)
    (tmp_path / "logs/s/good/reference.log").write_text("the whole log")
    page = show(mixed())
    assert page.locator("h1").inner_text().startswith("✕ FAIL")
    assert page.locator("h2").all_inner_texts()[:4] == ["Failed", "Not decided", "Accepted", "Suites"]
    assert not page.locator(".case:visible, table:visible").count()
    page.click("#fail a")
    assert page.locator(".case:visible h3").all_inner_texts() == ["s (size=plain)"]

    page.locator(".grid a").first.click()
    case = page.locator(".case:visible")
    assert (page.url.rpartition("#")[2], case.locator("h3").inner_text()) == ("case/s/good", "s / good")
    assert "Covered the first 3 steps" in case.inner_text()
    assert "snakemake --cores 8 report --config suite=s case=good" in case.inner_text()
    assert case.locator("ins, del").all_inner_texts() == ["--fast plain", "2.14.1", "plain"]
    plots = case.locator("figure").evaluate_all("(all) => all.map((each) => each.ariaLabel)")
    assert plots == ["s / good / new: relative speed", "s / good: loss"]
    case.locator("summary").last.click()
    assert case.locator("pre:visible").all_inner_texts() == ["python train.py\n", "the last line\n"]
    log = case.get_by_text("The whole log").last.get_attribute("href")
    assert (tmp_path / log).read_text() == "the whole log"

    page.click("#speed summary")
    page.wait_for_selector("#speed th")
    heads = page.locator("#speed th").all_inner_texts()
    assert (heads[2:4], len(set(heads))) == (["Verdict", "Gate"], len(heads))
    page.fill("input", "tuned")
    page.click("#speed td a")
    page.wait_for_selector("[id='run/s/good/new']")
    assert page.input_value("input") == ""


@pytest.mark.parametrize("fragment", ["#case/s/n-3", "#run/s/n-3/new"])
def test_a_link_opens_its_case(show, fragment):
    made = report(*matrix(2, 2).cases, verdict(record()).model_copy(update={"suite": "other"}))
    page = show(made, fragment, is_plotted=False)
    assert page.locator(".case:visible h3").all_inner_texts() == ["s (batch_size=2, level=2)"]


def test_without_scripts_a_link_still_opens_its_case(show):
    page = show(matrix(2, 2), "#run/s/n-3/new", is_plotted=False, java_script_enabled=False)
    assert page.locator(".case:visible h3").all_inner_texts() == ["s (batch_size=2, level=2)"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_long_names_stay_readable_in_either_scheme(show, scheme):
    page = show(mixed("long" * 60), color_scheme=scheme)
    assert faults(page) == []
    paper, contrast = page.evaluate(CONTRAST)
    assert (paper > 0.5, contrast > 4.5) == (scheme == "light", True)
    page.set_viewport_size({"width": 400, "height": 700})
    assert min(page.locator("svg text").evaluate_all(PIXELS)) >= 7


def test_the_measure_of_faults_sees_each_kind(show):
    page = show(report(verdict(record(), record())), is_plotted=False)
    assert faults(page) == []
    page.add_style_tag(
        content="h2 { margin: -2.5rem 0; width: 60rem; text-align: right } h4 { line-height: 0 }"
    )
    page.add_style_tag(content="#suites h2 { text-align: left }")
    found = " ".join(faults(page))
    assert all(kind in found for kind in ("overlap", "cut off", "scrolls sideways"))


def test_markup_stays_text(show):
    plain, page = show(mixed()), show(mixed(MARKUP))
    for each in (plain, page):
        each.evaluate(UNFOLD, 30)
    tags = "[...new Set([...document.querySelectorAll('body *:not(svg *)')].map((each) => each.tagName))]"
    assert (page.evaluate(tags), page.title()) == (plain.evaluate(tags), plain.title())
    assert page.locator("b, script").count() == plain.locator("b, script").count()
    assert all(MARKUP in page.locator(part).text_content() for part in ("#fail", "#accepted", "#history"))
    assert "<img" in "".join(page.locator("svg").all_text_contents())
    lost = """[...document.links].filter((each) => each.hash)
      .filter((each) => !document.getElementById(decodeURIComponent(each.hash.slice(1)))).length"""
    assert page.evaluate(lost) == 0


def test_a_thousand_cases_can_be_filtered(show):
    page = show(matrix(10, 10, 10))
    assert page.locator("svg").count() < 50
    page.select_option("select", "fail")
    assert page.locator("output").inner_text() == "100 of 1000 cases"
    page.fill("input", "DIVERGED batch_size=1 level=2")
    assert page.locator("output").inner_text() == "1 of 1000 cases"
    shown = page.locator("article:not([hidden]) h3 a")
    assert shown.all_inner_texts() == ["each of 100 runs in s"]
    assert page.locator(".case:visible h3").all_inner_texts() == ["s (batch_size=1, level=2, scale=1)"]
    assert (
        page.locator(".grid tbody tr:not([hidden]) a:not(.unmatched)").get_attribute("href") == "#case/s/n-10"
    )


def test_the_filter_takes_the_pages_own_words(show):
    page = show(mixed(), is_plotted=False)
    for words, count in {"s (size=plain) / new": 1, "failed": 1, "passed": 2, "not decided": 0}.items():
        page.fill("input", words)
        assert page.locator("output").inner_text() == f"{count} of 3 cases", words
    page.fill("input", "")
    page.select_option("select", "accepted")
    assert page.locator(".case:visible h3").all_inner_texts() == ["tuned"]


def test_commands_with_a_hidden_value_are_not_called_the_same(show):
    old, new = (record([3.0, each, 1.0], command="python train.py --key '<hidden>'") for each in (2.0, 2.5))
    made = report(verdict(old, new), command="samestep compare '<hidden>'")
    text = show(made, is_plotted=False).locator("main").inner_text()
    assert "The same, unless a hidden value differs." in text
    assert "Repeat, once you fill in <hidden>" in text
    assert "Repeat this case, once you fill in <hidden>" in text


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(1,), (3, 3, 3), (27,), (10, 10, 10), (1000,)], ids=str)
def test_nothing_overlaps_or_scrolls_sideways(show, sizes):
    assert faults(show(matrix(*sizes))) == []
