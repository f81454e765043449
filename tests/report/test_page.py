"""report.html, in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from records import record, report, stored, timed, verdict

from samestep.common.files import write_together
from samestep.report import render
from samestep.verify.history import History, Version, drift, figures, machine

CHROMIUM = os.environ.get("SAMESTEP_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on PATH, and SAMESTEP_CHROMIUM is not set")

MARKUP = "</pre></script></text></svg><img src=x onerror=\"document.title='run'\">&amp;<b>$x$"
PIXELS = """(all) => all.map((each) =>
  parseFloat(getComputedStyle(each).fontSize) * Math.hypot(each.getScreenCTM().a, each.getScreenCTM().b))"""
CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, part, i) => sum + part * [0.2126, 0.7152, 0.0722][i], 0.05);
  const paper = light(getComputedStyle(document.body).backgroundColor);
  const inks = [...document.querySelectorAll("h1, .mark, a, td, th, .note, svg text")].map((each) =>
    light(getComputedStyle(each)[each.tagName === "text" ? "fill" : "color"]));
  return [paper, Math.min(...inks.map((ink) => Math.max(ink / paper, paper / ink)))];
}"""


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def show(browser, tmp_path):
    def show(made, **settings):
        write_together({tmp_path / "report.html": render.files(made)["report.html"]})
        page = browser.new_page(**settings)
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on(
            "request", lambda request: request.url.endswith((".html", ".log")) or trouble.append(request.url)
        )
        page.goto((tmp_path / "report.html").as_uri())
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


def mixed(text="plain"):
    crashed = record(status="crashed", cause=text, log_tail=[text], command=text)
    return report(
        named(
            timed(verdict(record(log_tail=["the last line"]), record()), [1.2, 1.3] * 3, at_least=0.9), "good"
        ),
        named(verdict(record(), crashed, stored()), text.replace("/", "_"), size=text),
        history=[history(text)],
    )


def test_verdicts_come_first_and_a_number_leads_to_its_command_and_log(show, tmp_path):
    (tmp_path / "logs/s/good").mkdir(parents=True)
    (tmp_path / "logs/s/good/reference.log").write_text("the whole log")
    page = show(mixed())
    assert page.locator("h1").inner_text().startswith("✕ FAIL")
    assert page.locator("h2").all_inner_texts()[:4] == ["Failures", "Inconclusive", "Speed", "Runs"]
    assert set(page.locator("#runs .mark").all_inner_texts()) == {"✓ pass", "✕ fail", "? inconclusive"}
    assert not page.locator("aside:visible").count()
    page.locator("#runs td.figure a").first.click()
    assert page.locator("aside:visible pre").all_inner_texts() == ["python train.py\n", "the last line\n"]
    assert (tmp_path / page.locator("aside:visible p a").get_attribute("href")).read_text() == "the whole log"
    page.keyboard.press("Escape")
    page.wait_for_selector("aside:visible", state="hidden")
    assert page.evaluate(
        "[...document.links].every((a) => !/^#run/.test(a.hash) || document.getElementById(a.hash.slice(1)))"
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_readable_on_a_phone_in_either_scheme(show, scheme):
    page = show(mixed("long" * 60), color_scheme=scheme, viewport={"width": 360, "height": 700})
    paper, contrast = page.evaluate(CONTRAST)
    assert (paper > 0.5, contrast > 4.5) == (scheme == "light", True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert min(page.locator("svg text").evaluate_all(PIXELS)) >= 7


def test_markup_stays_text(show):
    plain, page = show(mixed()), show(mixed(MARKUP))
    tags = "[...document.querySelectorAll('body *:not(svg *)')].map((each) => each.tagName)"
    assert (page.evaluate(tags), page.title()) == (plain.evaluate(tags), plain.title())
    assert all(MARKUP in page.locator(part).inner_text() for part in ("#failures", "#history"))
    assert "<img" in page.locator("#losses").text_content()


def test_a_thousand_cases_can_be_filtered(show):
    good, bad = verdict(record(), record()), verdict(record(), record([3.0, 2.5, 1.0]))
    page = show(report(*(named(bad if i % 10 == 0 else good, f"n-{i}", n=f"<{i}>") for i in range(1000))))
    page.select_option("select", "fail")
    assert page.locator("output").inner_text() == "100 of 2000"
    page.fill("input", "DIVERGED n=<990>")
    assert page.locator("#runs tbody tr:not([hidden]) td").nth(1).inner_text() == "s / n-990 / new"
    assert (page.locator("output").inner_text(), page.locator("svg").count() < 30) == ("1 of 2000", True)
